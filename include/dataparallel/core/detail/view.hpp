#pragma once

#include <range/v3/range_fwd.hpp>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <ranges>
#include <type_traits>
#include <utility>

namespace dataparallel::detail {

/// Reads `(*view)[position]`. The view must outlive it. It is not range-v3's `basic_iterator`, which nvcc refuses.
template <class View>
class position_iterator {
public:
    using iterator_category = std::random_access_iterator_tag;
    using value_type = std::remove_cvref_t<decltype(std::declval<View const&>()[0])>;
    using reference = value_type;
    using difference_type = std::ptrdiff_t;

    position_iterator() = default;
    position_iterator(View const* view, std::uint64_t position) : view_(view), position_(position) {}

    value_type operator*() const { return (*view_)[position_]; }
    value_type operator[](difference_type distance) const { return *(*this + distance); }

    position_iterator& operator+=(difference_type distance) {
        position_ += static_cast<std::uint64_t>(distance);
        return *this;
    }
    position_iterator& operator-=(difference_type distance) { return *this += -distance; }
    position_iterator& operator++() { return *this += 1; }
    position_iterator& operator--() { return *this -= 1; }
    position_iterator operator++(int) { return std::exchange(*this, *this + 1); }
    position_iterator operator--(int) { return std::exchange(*this, *this - 1); }

    friend position_iterator operator+(position_iterator at, difference_type distance) { return at += distance; }
    friend position_iterator operator+(difference_type distance, position_iterator at) { return at += distance; }
    friend position_iterator operator-(position_iterator at, difference_type distance) { return at -= distance; }
    friend difference_type operator-(position_iterator left, position_iterator right) {
        return static_cast<difference_type>(left.position_ - right.position_);
    }
    friend bool operator==(position_iterator left, position_iterator right) {
        return left.position_ == right.position_;
    }
    friend std::strong_ordering operator<=>(position_iterator left, position_iterator right) {
        return left.position_ <=> right.position_;
    }

private:
    View const* view_ = nullptr;
    std::uint64_t position_ = 0;
};

/// Makes a random-access view, for the standard adaptors and range-v3's, of a class with `size` and `operator[]`.
template <class View>
class indexed_view : public std::ranges::view_interface<View>, public ::ranges::view_base {
public:
    auto begin() const { return position_iterator<View>(&self(), 0); }
    auto end() const { return position_iterator<View>(&self(), self().size()); }
    bool empty() const { return self().size() == 0; }

private:
    indexed_view() = default;
    friend View;

    View const& self() const { return static_cast<View const&>(*this); }
};

} // namespace dataparallel::detail
