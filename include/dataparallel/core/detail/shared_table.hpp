#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Bytes from a cache. Each page is compared with its checksum when it is first used, so opening costs no pass.
/// Any thread may call it.
class stored_bytes {
public:
    static constexpr std::size_t page_bytes = 4096;

    explicit stored_bytes(std::span<std::byte const> bytes)
        : bytes_(bytes), good_pages_(bytes.size() / page_bytes / 64 + 1) {}
    stored_bytes(stored_bytes const&) = delete;
    stored_bytes& operator=(stored_bytes const&) = delete;
    virtual ~stored_bytes() = default;

    std::span<std::byte const> unchecked() const { return bytes_; }

    /// Throws a `cache_error` if any of these bytes lies in a damaged page.
    void check(std::size_t first, std::size_t size) const {
        if (size == 0) return;
        for (std::size_t page = first / page_bytes; page * page_bytes < first + size; ++page) {
            auto& flags = good_pages_[page / 64];
            std::uint64_t const flag = std::uint64_t{1} << (page % 64);
            if ((flags.load(std::memory_order_relaxed) & flag) != 0) [[likely]]
                continue;
            check_page(page);
            flags.fetch_or(flag, std::memory_order_relaxed);
        }
    }

    /// Stands for all of the bytes, and reads none of them.
    virtual std::uint64_t digest() const = 0;

private:
    virtual void check_page(std::size_t page) const = 0;

    std::span<std::byte const> bytes_;
    mutable std::vector<std::atomic<std::uint64_t>> good_pages_;
};

/// Numbers that never change, in memory or mapped from a cache. Copies share them. Callers keep within `size()`.
template <class T>
class shared_table {
public:
    shared_table() = default;

    explicit shared_table(std::vector<T> values) {
        auto held = std::make_shared<std::vector<T> const>(std::move(values));
        values_ = *held;
        owner_ = std::move(held);
    }

    explicit shared_table(std::shared_ptr<stored_bytes const> stored)
        : values_(reinterpret_cast<T const*>(stored->unchecked().data()), stored->unchecked().size() / sizeof(T)),
          stored_(stored.get()),
          owner_(std::move(stored)) {}

    /// Values that have no checksums, and that `owner` keeps alive.
    shared_table(std::span<T const> values, std::shared_ptr<void const> owner)
        : values_(values), owner_(std::move(owner)) {}

    /// The bytes of a table from a cache, as values of another type.
    template <class Other>
    shared_table<Other> as() const {
        return shared_table<Other>(std::shared_ptr<stored_bytes const>(owner_, stored_));
    }

    std::size_t size() const { return values_.size(); }
    bool empty() const { return values_.empty(); }

    /// Null for a table in memory.
    stored_bytes const* stored() const { return stored_; }

    std::span<T const> checked(std::size_t first, std::size_t size) const {
        if (stored_ != nullptr) stored_->check(first * sizeof(T), size * sizeof(T));
        return values_.subspan(first, size);
    }
    std::span<T const> checked() const { return checked(0, size()); }
    T operator[](std::size_t k) const { return checked(k, 1)[0]; }

    /// For a guess that is checked afterwards.
    std::span<T const> unchecked() const { return values_; }

private:
    std::span<T const> values_;
    stored_bytes const* stored_ = nullptr;
    std::shared_ptr<void const> owner_;
};

} // namespace dataparallel::detail
