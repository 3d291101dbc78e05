#pragma once

// The heap returns large buffers to the system, which then faults each page in again, zeroed. This keeps them.

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <memory_resource>
#include <new>
#include <utility>

namespace dataparallel::detail::os {

/// Memory that is used again as it was left, the latest first. It keeps freed buffers only while a `user` lives.
/// Any thread may call it, and so may a forked child, since it never waits for its lock.
class recycled_memory final : public std::pmr::memory_resource {
public:
    /// It is never destroyed, since a buffer may outlive `main`.
    static recycled_memory* get() {
        static auto* const one = new recycled_memory;
        return one;
    }

    class user {
    public:
        user() { ++memory_->users_; }
        user(user const&) = delete;
        user& operator=(user const&) = delete;
        ~user() {
            if (--memory_->users_ == 0) memory_->release();
        }

    private:
        recycled_memory* memory_ = get();
    };

private:
    static constexpr std::size_t least_bytes = 4096;
    static constexpr std::size_t most_kept_bytes = std::size_t{512} << 20;
    static constexpr std::align_val_t alignment{64};

    struct free_buffer {
        free_buffer* next;
    };

    /// There are eight sizes between powers of two.
    struct size_class {
        explicit size_class(std::size_t wanted) {
            auto const shift = static_cast<std::size_t>(std::bit_width(wanted - 1)) - 4;
            std::size_t const steps = ((wanted - 1) >> shift) + 1;
            number = 8 * shift + steps - 9;
            bytes = steps << shift;
        }
        std::size_t number;
        std::size_t bytes;
    };

    recycled_memory() = default;

    static bool is_recycled(std::size_t bytes, std::size_t aligned_to) {
        return bytes >= least_bytes && bytes <= most_kept_bytes && aligned_to <= static_cast<std::size_t>(alignment);
    }

    void* do_allocate(std::size_t bytes, std::size_t aligned_to) override {
        if (!is_recycled(bytes, aligned_to)) return std::pmr::new_delete_resource()->allocate(bytes, aligned_to);
        size_class const size(bytes);
        free_buffer* found = nullptr;
        if (try_lock()) {
            found = kept_[size.number];
            if (found != nullptr) kept_[size.number] = found->next, kept_bytes_ -= size.bytes;
            unlock();
        }
        return found != nullptr ? found : ::operator new(size.bytes, alignment);
    }

    void do_deallocate(void* buffer, std::size_t bytes, std::size_t aligned_to) override {
        if (!is_recycled(bytes, aligned_to))
            return std::pmr::new_delete_resource()->deallocate(buffer, bytes, aligned_to);
        size_class const size(bytes);
        bool keeps = false;
        if (try_lock()) {
            keeps = users_ != 0 && kept_bytes_ + size.bytes <= most_kept_bytes;
            if (keeps) kept_[size.number] = new (buffer) free_buffer{kept_[size.number]}, kept_bytes_ += size.bytes;
            unlock();
        }
        if (!keeps) ::operator delete(buffer, alignment);
    }

    bool do_is_equal(std::pmr::memory_resource const& other) const noexcept override { return this == &other; }

    void release() {
        if (!try_lock()) return;
        auto const lists = std::exchange(kept_, {});
        kept_bytes_ = 0;
        unlock();
        for (free_buffer* buffer : lists)
            while (buffer != nullptr) ::operator delete(std::exchange(buffer, buffer->next), alignment);
    }

    bool try_lock() {
        for (int tries = 0; tries < 100; ++tries)
            if (!is_locked_.exchange(true, std::memory_order_acquire)) return true;
        return false;
    }
    void unlock() { is_locked_.store(false, std::memory_order_release); }

    std::atomic<std::size_t> users_ = 0;
    std::atomic<bool> is_locked_ = false;
    std::array<free_buffer*, 8 * std::bit_width(most_kept_bytes)> kept_{};
    std::size_t kept_bytes_ = 0;
};

} // namespace dataparallel::detail::os
