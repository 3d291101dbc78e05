#pragma once

#include <dataparallel/os/process_bound.hpp>

#include <range/v3/iterator/default_sentinel.hpp>

#include <cstddef>
#include <iterator>
#include <utility>

namespace dataparallel::detail {

/// Makes a single-pass range of a class whose `next()` returns a `std::optional<Item>`. An item is taken only when it
/// is looked at, so a second loop goes on where a `break` or a `views::take` left off, and so does a checkpoint.
template <class Source, class Item>
class next_range {
    class iterator {
    public:
        using iterator_category = std::input_iterator_tag;
        using value_type = Item;
        using reference = Item&;
        using pointer = Item*;
        using difference_type = std::ptrdiff_t;

        iterator() = default;
        explicit iterator(next_range* range) : range_(range) {}

        Item& operator*() const { return *range_->current(); }
        Item* operator->() const { return range_->current(); }
        iterator& operator++() {
            range_->current();
            range_->is_due_ = true;
            return *this;
        }
        void operator++(int) { ++*this; }
        bool operator==(::ranges::default_sentinel_t /*end*/) const { return range_->current() == nullptr; }

    private:
        next_range* range_ = nullptr;
    };

public:
    auto begin() {
        is_due_ = true;
        return iterator(this);
    }
    static ::ranges::default_sentinel_t end() { return {}; }

private:
    next_range() = default;
    friend Source;

    Item* current() {
        if (is_due_) {
            item_.reset();
            if (auto item = static_cast<Source&>(*this).next()) item_.reset(new Item(std::move(*item)));
            is_due_ = false;
        }
        return item_.get();
    }

    os::process_bound<Item> item_;
    bool is_due_ = false;
};

} // namespace dataparallel::detail
