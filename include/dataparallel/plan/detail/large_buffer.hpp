#pragma once

#include <cstddef>
#include <new>
#include <utility>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace dataparallel::detail {

/// Uninitialised bytes. Many ask for huge pages: planning reads and writes such arrays at random, and would otherwise
/// spend half of its time on page faults and address translation.
class large_buffer {
public:
    large_buffer() = default;

    explicit large_buffer(std::size_t bytes)
        : alignment_{bytes < huge_page ? alignof(std::max_align_t) : huge_page},
          data_(::operator new(bytes, alignment_)) {
#if defined(__linux__)
        if (bytes >= huge_page) ::madvise(data_, bytes, MADV_HUGEPAGE); // Only a hint, so it may fail.
#endif
    }

    large_buffer(large_buffer&& other) noexcept : alignment_(other.alignment_), data_(other.data_) {
        other.data_ = nullptr;
    }
    large_buffer& operator=(large_buffer&& other) noexcept {
        std::swap(alignment_, other.alignment_);
        std::swap(data_, other.data_);
        return *this;
    }
    ~large_buffer() { ::operator delete(data_, alignment_); }

    /// Null if there are no bytes.
    template <class T>
    T* as() const {
        return static_cast<T*>(data_);
    }

private:
    static constexpr std::size_t huge_page = std::size_t{2} << 20;

    std::align_val_t alignment_{alignof(std::max_align_t)};
    void* data_ = nullptr;
};

} // namespace dataparallel::detail
