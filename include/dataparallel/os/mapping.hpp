#pragma once

#include <dataparallel/os/file.hpp>

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace dataparallel::detail::os {

/// A file or a part of one in memory, in pages that processes share. Copies share one mapping, and need no open file.
class mapping {
public:
    enum class access { read, write };

    mapping() = default;

    explicit mapping(file const& whole, access wanted = access::read) : mapping(whole, whole.status(), wanted) {}

    /// Maps as many bytes as the file had at `status`.
    mapping(file const& whole, file::status_type const& status, access wanted = access::read)
        : mapping(whole, 0, size_to_map(whole, status), wanted) {}

    /// Maps a part that the file has. `offset` is a multiple of the page size.
    mapping(file const& whole, std::uint64_t offset, std::size_t size, access wanted) : size_(size) {
        if (size_ == 0) return;
        int const rights = wanted == access::read ? PROT_READ : PROT_READ | PROT_WRITE;
        void* const start = ::mmap(nullptr, size_, rights, MAP_SHARED, whole.number(), static_cast<off_t>(offset));
        if (start == MAP_FAILED) whole.refuse("map");
        start_.reset(static_cast<std::byte*>(start), [size = size_](std::byte* first) { ::munmap(first, size); });
    }

    /// Writing to them needs `access::write`.
    std::span<std::byte> bytes() const { return {start_.get(), start_ ? size_ : 0}; }

    /// Starts to fetch a part of the file, and does not wait.
    void will_need(std::size_t offset, std::size_t size) const {
        static auto const page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
        ::madvise(start_.get() + offset - offset % page, size + offset % page, MADV_WILLNEED);
    }

private:
    static std::size_t size_to_map(file const& whole, file::status_type const& status) {
        if (S_ISDIR(status.st_mode)) whole.refuse("map", EISDIR);
        return static_cast<std::size_t>(status.st_size);
    }

    std::shared_ptr<std::byte> start_;
    std::size_t size_ = 0;
};

} // namespace dataparallel::detail::os
