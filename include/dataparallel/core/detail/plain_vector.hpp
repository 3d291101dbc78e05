#pragma once

#include <cstddef>
#include <cstring>
#include <initializer_list>
#include <new>
#include <type_traits>

namespace dataparallel::detail {

/// The memory of a `plain_vector`, whatever its type.
class plain_bytes {
public:
    plain_bytes() = default;
    plain_bytes(plain_bytes const& other) {
        if (other.end_ == other.begin_) return;
        reallocate(other.used(), 1);
        std::memcpy(begin_, other.begin_, other.used());
        end_ = limit_;
    }
    plain_bytes(plain_bytes&& other) noexcept { swap(other); }
    plain_bytes& operator=(plain_bytes other) noexcept {
        swap(other);
        return *this;
    }
    ~plain_bytes() { ::operator delete(begin_); }

    bool empty() const { return end_ == begin_; }
    void clear() { end_ = begin_; }

protected:
    std::size_t used() const { return static_cast<std::size_t>(end_ - begin_); }

    /// At least doubles the room if it grows.
    void make_room(std::size_t items, std::size_t item_size) {
        auto const room = static_cast<std::size_t>(limit_ - begin_) / item_size;
        if (items > room) reallocate(items > 2 * room ? items : 2 * room, item_size);
    }

    std::byte* begin_ = nullptr;
    std::byte* end_ = nullptr;
    std::byte* limit_ = nullptr;

private:
    [[gnu::noinline]] void reallocate(std::size_t items, std::size_t item_size) {
        std::ptrdiff_t bytes = 0;
        if (__builtin_mul_overflow(items, item_size, &bytes)) throw std::bad_array_new_length();
        auto* const moved = static_cast<std::byte*>(::operator new(static_cast<std::size_t>(bytes)));
        std::size_t const kept = used();
        if (kept != 0) std::memcpy(moved, begin_, kept);
        ::operator delete(begin_);
        begin_ = moved;
        end_ = moved + kept;
        limit_ = moved + bytes;
    }

    void swap(plain_bytes& other) noexcept {
        for (auto const member : {&plain_bytes::begin_, &plain_bytes::end_, &plain_bytes::limit_}) {
            std::byte* const mine = this->*member;
            this->*member = other.*member;
            other.*member = mine;
        }
    }
};

/// As much of `std::vector` as the planners need, for types that are copied as bytes. It is here for compile time:
/// each type of `std::vector` puts a hundred functions into a user's file, and `pack` alone has a dozen types.
template <class T>
class plain_vector : public plain_bytes {
public:
    plain_vector() = default;
    explicit plain_vector(std::size_t items, T value = {}) { resize(items, value); }

    std::size_t size() const { return used() / sizeof(T); }

    T* data() { return reinterpret_cast<T*>(begin_); }
    T const* data() const { return reinterpret_cast<T const*>(begin_); }
    T* begin() { return reinterpret_cast<T*>(begin_); }
    T const* begin() const { return reinterpret_cast<T const*>(begin_); }
    T* end() { return reinterpret_cast<T*>(end_); }
    T const* end() const { return reinterpret_cast<T const*>(end_); }
    T& operator[](std::size_t k) { return reinterpret_cast<T*>(begin_)[k]; }
    T const& operator[](std::size_t k) const { return reinterpret_cast<T const*>(begin_)[k]; }
    T& back() { return reinterpret_cast<T*>(end_)[-1]; }
    T const& back() const { return reinterpret_cast<T const*>(end_)[-1]; }

    void reserve(std::size_t items) { make_room(items, sizeof(T)); }

    void resize(std::size_t items, T value = {}) {
        make_room(items, sizeof(T));
        T* const all = reinterpret_cast<T*>(begin_);
        for (std::size_t k = used() / sizeof(T); k < items; ++k) all[k] = value;
        end_ = begin_ + items * sizeof(T);
    }

    void push_back(T value) {
        if (end_ == limit_) make_room(used() / sizeof(T) + 1, sizeof(T));
        *reinterpret_cast<T*>(end_) = value;
        end_ += sizeof(T);
    }

    void pop_back() { end_ -= sizeof(T); }

private:
    static_assert(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t));
};

} // namespace dataparallel::detail
