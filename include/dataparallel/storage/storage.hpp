#pragma once

#include <dataparallel/core/error.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel {

/// A file as a storage lists it.
struct file_info {
    std::string name = {};     ///< Relative to the storage's root, with `/`.
    std::uint64_t size = 0;    ///< In bytes.
    std::int64_t modified = 0; ///< Nanoseconds since 1970, as finely as the storage keeps them.

    friend bool operator==(file_info const&, file_info const&) = default;
    friend void serialize(auto& archive, std::same_as<file_info> auto& value) {
        archive(value.name, value.size, value.modified);
    }
};

/// The whole of what a storage must supply. Any thread may call it. Names are relative, with `/`.
/// `list` gives every file below a folder, at any depth and in any order; the root is "".
/// `read` fills all of `out`, or throws.
template <class S>
concept storage = requires(S const& s, std::string_view name, std::uint64_t offset, std::span<std::byte> out) {
    { s.list(name) } -> std::same_as<std::vector<file_info>>;
    { s.stat(name) } -> std::same_as<file_info>;
    s.read(name, offset, out);
};

} // namespace dataparallel
