#pragma once

#include <range/v3/iterator/basic_iterator.hpp>
#include <range/v3/range_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <ranges>

namespace dataparallel::detail {

/// Reads `(*view)[position]`. The view must outlive it.
template <class View>
class position_cursor {
public:
    position_cursor() = default;
    position_cursor(View const* view, std::uint64_t position) : view_(view), position_(position) {}

    auto read() const { return (*view_)[position_]; }
    bool equal(position_cursor const& other) const { return position_ == other.position_; }
    void next() { ++position_; }
    void prev() { --position_; }
    void advance(std::ptrdiff_t distance) { position_ += static_cast<std::uint64_t>(distance); }
    std::ptrdiff_t distance_to(position_cursor const& other) const {
        return static_cast<std::ptrdiff_t>(other.position_ - position_);
    }

private:
    View const* view_ = nullptr;
    std::uint64_t position_ = 0;
};

/// Makes a random-access view, for the standard adaptors and range-v3's, of a class with `size` and `operator[]`.
template <class View>
class indexed_view : public std::ranges::view_interface<View>, public ::ranges::view_base {
public:
    auto begin() const { return at_position(0); }
    auto end() const { return at_position(self().size()); }
    bool empty() const { return self().size() == 0; }

private:
    indexed_view() = default;
    friend View;

    View const& self() const { return static_cast<View const&>(*this); }
    auto at_position(std::uint64_t position) const {
        return ::ranges::basic_iterator<position_cursor<View>>(position_cursor<View>(&self(), position));
    }
};

} // namespace dataparallel::detail
