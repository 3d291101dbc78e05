#pragma once

#include <dataparallel/os/recycled_memory.hpp>

#include <cstddef>
#include <memory>
#include <memory_resource>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What a block's records point into: recycled buffers, and whatever else must live as long as they do.
class block_memory {
public:
    /// Not zeroed, and aligned for any number.
    std::byte* allocate(std::size_t bytes, std::pmr::memory_resource* from = os::recycled_memory::get()) {
        buffer made(static_cast<std::byte*>(from->allocate(bytes)), give_back{from, bytes});
        return (buffer_ ? more_buffers_.emplace_back(std::move(made)) : buffer_ = std::move(made)).get();
    }

    void keep(std::shared_ptr<void const> owner) {
        if (owner_) more_owners_.push_back(std::move(owner_));
        owner_ = std::move(owner);
    }

private:
    struct give_back {
        std::pmr::memory_resource* to;
        std::size_t bytes;

        void operator()(std::byte* start) const { to->deallocate(start, bytes); }
    };
    using buffer = std::unique_ptr<std::byte, give_back>;

    // Most blocks need only the first of either.
    buffer buffer_{nullptr, give_back{}};
    std::shared_ptr<void const> owner_;
    std::vector<buffer> more_buffers_;
    std::vector<std::shared_ptr<void const>> more_owners_;
};

} // namespace dataparallel::detail
