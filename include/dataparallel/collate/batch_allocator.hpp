#pragma once

#include <cstddef>
#include <memory_resource>
#include <new>

namespace dataparallel {

/// Takes memory from a resource, such as a `load_context`'s, and leaves new numbers in a vector unset.
/// It saves zeroing a buffer that is about to be written: `token_batch<std::int32_t, batch_allocator<>>`.
template <class T = std::byte>
class batch_allocator {
public:
    using value_type = T;

    batch_allocator() = default;
    batch_allocator(std::pmr::memory_resource* memory) : memory_(memory) {}
    template <class Other>
    batch_allocator(batch_allocator<Other> const& other) : memory_(other.resource()) {}

    T* allocate(std::size_t items) { return std::pmr::polymorphic_allocator<T>(memory_).allocate(items); }
    void deallocate(T* buffer, std::size_t items) { memory_->deallocate(buffer, items * sizeof(T), alignof(T)); }

    /// With arguments, `std::allocator_traits` constructs as usual.
    template <class Item>
    void construct(Item* place) {
        ::new (static_cast<void*>(place)) Item;
    }

    std::pmr::memory_resource* resource() const { return memory_; }

    template <class Other>
    bool operator==(batch_allocator<Other> const& other) const {
        return *memory_ == *other.resource();
    }

private:
    std::pmr::memory_resource* memory_ = std::pmr::get_default_resource();
};

} // namespace dataparallel
