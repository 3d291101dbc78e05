#pragma once

#include <cstddef>
#include <limits>
#include <memory_resource>
#include <new>
#include <type_traits>

namespace dataparallel {

/// An allocator for arrays that are about to be written: `resize` leaves new numbers unset, where the standard
/// allocators zero them. Its memory comes from a resource, such as a loader's, and starts on a cache line.
/// A container that is moved takes its resource along; a copy uses the default resource.
template <class T = std::byte>
class batch_allocator {
public:
    using value_type = T;
    using propagate_on_container_move_assignment = std::true_type;
    using propagate_on_container_swap = std::true_type;

    batch_allocator() = default;
    /// `memory` must not be null, and must outlive what is allocated.
    batch_allocator(std::pmr::memory_resource* memory) noexcept : memory_(memory) {}
    template <class Other>
    batch_allocator(batch_allocator<Other> const& other) noexcept : memory_(other.resource()) {}

    [[nodiscard]] T* allocate(std::size_t size) {
        if (size > std::numeric_limits<std::size_t>::max() / sizeof(T)) throw std::bad_array_new_length();
        return static_cast<T*>(memory_->allocate(size * sizeof(T), alignment));
    }
    void deallocate(T* values, std::size_t size) noexcept { memory_->deallocate(values, size * sizeof(T), alignment); }

    template <class Value>
    void construct(Value* place) noexcept(std::is_nothrow_default_constructible_v<Value>) {
        ::new (static_cast<void*>(place)) Value;
    }

    batch_allocator select_on_container_copy_construction() const { return {}; }
    std::pmr::memory_resource* resource() const noexcept { return memory_; }

    template <class Other>
    bool operator==(batch_allocator<Other> const& other) const noexcept {
        return *memory_ == *other.resource();
    }

private:
    static constexpr std::size_t alignment = alignof(T) > 64 ? alignof(T) : 64;

    std::pmr::memory_resource* memory_ = std::pmr::get_default_resource();
};

} // namespace dataparallel
