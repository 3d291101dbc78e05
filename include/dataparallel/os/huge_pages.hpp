#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

namespace dataparallel::detail::os {

/// Cuts buffers from memory in huge pages, end to end, so that one that is smaller than such a page wastes nothing.
/// A disk fills them with far fewer pieces, and they fault less. Each is freed by itself, and may outlive the cutter.
class huge_page_cutter {
public:
    huge_page_cutter() = default;
    huge_page_cutter(huge_page_cutter const&) = delete;
    huge_page_cutter& operator=(huge_page_cutter const&) = delete;
    ~huge_page_cutter() { free_rest(); }

    void* cut(std::size_t bytes) {
        bytes = in_whole_pages(bytes);
        if (bytes > left_) map(std::max(bytes, 32 * huge_page));
        left_ -= bytes;
        return std::exchange(next_, next_ + bytes);
    }

    static void free(void* buffer, std::size_t bytes) { ::munmap(buffer, in_whole_pages(bytes)); }

    /// Frees what has not been cut.
    void free_rest() {
        if (left_ != 0) ::munmap(next_, std::exchange(left_, 0));
    }

private:
    static constexpr std::size_t huge_page = std::size_t{2} << 20;

    static std::size_t in_whole_pages(std::size_t bytes) {
        return round_up(bytes, static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)));
    }

    void map(std::size_t bytes) {
        free_rest();
        bytes += huge_page;
        void* const start = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) throw std::bad_alloc();
        ::madvise(start, bytes, MADV_HUGEPAGE); // Only a hint, so it may fail.
        std::size_t const lead = (huge_page - reinterpret_cast<std::uintptr_t>(start) % huge_page) % huge_page;
        if (lead != 0) ::munmap(start, lead);
        next_ = static_cast<std::byte*>(start) + lead;
        left_ = bytes - lead;
    }

    std::byte* next_ = nullptr;
    std::size_t left_ = 0;
};

} // namespace dataparallel::detail::os
