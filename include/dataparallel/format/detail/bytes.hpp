#pragma once

#include <dataparallel/core/error.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace dataparallel::detail {

/// An array that is not zeroed, since a read is about to fill it.
template <class T>
class read_buffer {
public:
    explicit read_buffer(std::size_t size) : items_(std::make_unique_for_overwrite<T[]>(size)), size_(size) {}

    std::span<T> all() const { return {items_.get(), size_}; }

private:
    std::unique_ptr<T[]> items_;
    std::size_t size_;
};

inline std::string_view as_text(std::span<std::byte const> bytes) {
    return {reinterpret_cast<char const*>(bytes.data()), bytes.size()};
}

inline constexpr std::uint64_t default_max_record_bytes = std::uint64_t{1} << 30;

inline std::string over_limit(std::uint64_t bytes, std::uint64_t limit, std::string_view option = "max_record_bytes") {
    return message("its ", bytes, " bytes are over the limit of ", limit, "; raise ", option, " if that is right");
}

} // namespace dataparallel::detail
