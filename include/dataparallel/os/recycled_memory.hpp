#pragma once

// The heap returns large buffers to the system, which then faults each page in again, zeroed. This keeps them.

#include <dataparallel/os/huge_pages.hpp>

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <memory_resource>
#include <mutex>
#include <new>
#include <utility>

namespace dataparallel::detail::os {

/// Memory that is used again as it was left, the latest first. It keeps freed buffers only while a `user` lives.
/// Any thread may call it, and so may a forked child, since it never waits for its lock.
class recycled_memory final : public std::pmr::memory_resource {
public:
    /// It is never destroyed, since a buffer may outlive `main`.
    static recycled_memory* get() {
        static auto* const one = new recycled_memory(false);
        return one;
    }

    /// Another, for direct reads. Other buffers gain nothing from huge pages, which are slow to get.
    static recycled_memory* in_huge_pages() {
        static auto* const one = new recycled_memory(true);
        return one;
    }

    class user {
    public:
        user() {
            for (recycled_memory* const memory : all_) ++memory->users_;
        }
        user(user const&) = delete;
        user& operator=(user const&) = delete;
        ~user() {
            for (recycled_memory* const memory : all_)
                if (--memory->users_ == 0) memory->release();
        }

    private:
        std::array<recycled_memory*, 2> all_{get(), in_huge_pages()};
    };

private:
    static constexpr std::size_t least_bytes = 4096;
    static constexpr std::size_t most_kept_bytes = std::size_t{512} << 20;
    static constexpr std::align_val_t alignment{64};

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

    /// Lies before each buffer.
    struct alignas(static_cast<std::size_t>(alignment)) header {
        size_class size;
        bool is_cut = false;    // From huge pages, and not from the heap.
        header* next = nullptr; // While it is kept.
    };

    explicit recycled_memory(bool wants_huge_pages) : wants_huge_pages_(wants_huge_pages) {}

    static bool is_recycled(std::size_t bytes, std::size_t aligned_to) {
        return bytes >= least_bytes && bytes <= most_kept_bytes && aligned_to <= static_cast<std::size_t>(alignment);
    }

    void* do_allocate(std::size_t bytes, std::size_t aligned_to) override {
        if (!is_recycled(bytes, aligned_to)) return std::pmr::new_delete_resource()->allocate(bytes, aligned_to);
        size_class const size(bytes);
        header* found = nullptr;
        if (try_lock()) {
            // One of up to twice the size will do. Otherwise each size would keep as many as it has ever needed at
            // once.
            for (std::size_t number = size.number; found == nullptr && number <= size.number + 8; ++number)
                found = kept_[number];
            if (found != nullptr) kept_[found->size.number] = found->next, kept_bytes_ -= found->size.bytes;
            unlock();
        }
        return (found != nullptr ? found : make(size)) + 1;
    }

    /// Huge pages pay only while buffers are used again.
    header* make(size_class size) {
        std::size_t const bytes = sizeof(header) + size.bytes;
        if (wants_huge_pages_ && users_ != 0)
            if (std::unique_lock const lock(pages_lock_, std::try_to_lock); lock)
                return new (pages_.cut(bytes)) header{size, true};
        return new (::operator new(bytes, alignment)) header{size};
    }

    static void destroy(header* buffer) {
        if (buffer->is_cut)
            huge_page_cutter::free(buffer, sizeof(header) + buffer->size.bytes);
        else
            ::operator delete(buffer, alignment);
    }

    void do_deallocate(void* buffer, std::size_t bytes, std::size_t aligned_to) override {
        if (!is_recycled(bytes, aligned_to))
            return std::pmr::new_delete_resource()->deallocate(buffer, bytes, aligned_to);
        header* const freed = static_cast<header*>(buffer) - 1;
        size_class const size = freed->size;
        bool keeps = false;
        if (try_lock()) {
            keeps = users_ != 0 && kept_bytes_ + size.bytes <= most_kept_bytes;
            if (keeps) freed->next = std::exchange(kept_[size.number], freed), kept_bytes_ += size.bytes;
            unlock();
        }
        if (!keeps) destroy(freed);
    }

    bool do_is_equal(std::pmr::memory_resource const& other) const noexcept override { return this == &other; }

    void release() {
        if (!try_lock()) return;
        auto const lists = std::exchange(kept_, {});
        kept_bytes_ = 0;
        unlock();
        for (header* buffer : lists)
            while (buffer != nullptr) destroy(std::exchange(buffer, buffer->next));
        if (std::unique_lock const lock(pages_lock_, std::try_to_lock); lock) pages_.free_rest();
    }

    bool try_lock() {
        for (int tries = 0; tries < 100; ++tries)
            if (!is_locked_.exchange(true, std::memory_order_acquire)) return true;
        return false;
    }
    void unlock() { is_locked_.store(false, std::memory_order_release); }

    bool wants_huge_pages_;
    std::atomic<std::size_t> users_ = 0;
    std::atomic<bool> is_locked_ = false;
    std::array<header*, 8 * std::bit_width(most_kept_bytes)> kept_{};
    std::size_t kept_bytes_ = 0;
    std::mutex pages_lock_; // It is only ever tried.
    huge_page_cutter pages_;
};

} // namespace dataparallel::detail::os
