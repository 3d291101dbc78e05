#pragma once

#include <compare>
#include <cstddef>
#include <iterator>

namespace dataparallel::detail {

/// Walks an array of pointers, and gives what they point to.
template <class T>
class indirect_iterator {
public:
    using iterator_category = std::random_access_iterator_tag;
    using value_type = T;
    using reference = T const&;
    using pointer = T const*;
    using difference_type = std::ptrdiff_t;

    indirect_iterator() = default;
    explicit indirect_iterator(pointer const* at) : at_(at) {}

    reference operator*() const { return **at_; }
    pointer operator->() const { return *at_; }
    reference operator[](difference_type distance) const { return *at_[distance]; }

    indirect_iterator& operator+=(difference_type distance) {
        at_ += distance;
        return *this;
    }
    indirect_iterator& operator-=(difference_type distance) { return *this += -distance; }
    indirect_iterator& operator++() { return *this += 1; }
    indirect_iterator& operator--() { return *this -= 1; }
    indirect_iterator operator++(int) { return indirect_iterator(at_++); }
    indirect_iterator operator--(int) { return indirect_iterator(at_--); }

    friend indirect_iterator operator+(indirect_iterator at, difference_type distance) { return at += distance; }
    friend indirect_iterator operator+(difference_type distance, indirect_iterator at) { return at += distance; }
    friend indirect_iterator operator-(indirect_iterator at, difference_type distance) { return at -= distance; }
    friend difference_type operator-(indirect_iterator left, indirect_iterator right) { return left.at_ - right.at_; }
    friend bool operator==(indirect_iterator left, indirect_iterator right) { return left.at_ == right.at_; }
    friend std::strong_ordering operator<=>(indirect_iterator left, indirect_iterator right) {
        return left.at_ <=> right.at_;
    }

private:
    pointer const* at_ = nullptr;
};

} // namespace dataparallel::detail
