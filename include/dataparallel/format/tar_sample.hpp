#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/format/detail/names_text.hpp>

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>

namespace dataparallel {

/// One file of a sample.
struct tar_member {
    std::string_view name = {};            ///< What follows the key's dot, in lower case: "jpg" or "seg.png".
    std::span<std::byte const> bytes = {}; ///< They start at a multiple of 16.
};

/// A record of `tar_records`. Its views are valid while its block is.
struct tar_sample {
    std::string_view key = {};                ///< The members' path up to the first dot of their names.
    std::span<tar_member const> members = {}; ///< In the shard's order.

    /// Whether it has a member of that name.
    bool contains(std::string_view name) const { return find(name) != members.end(); }

    /// A member's bytes. Throws `data_error` if there is none of that name, which makes the record bad in a loader.
    std::span<std::byte const> operator[](std::string_view name) const {
        if (auto const found = find(name); found != members.end()) return found->bytes;
        detail::fail<data_error>("tar_records: the sample '", key, "' has no member '", name, "'; it has ",
                                 detail::names_text(members, &tar_member::name));
    }

    /// The same bytes as text.
    std::string_view text(std::string_view name) const { return detail::as_text((*this)[name]); }

private:
    std::span<tar_member const>::iterator find(std::string_view name) const {
        return std::ranges::find(members, name, &tar_member::name);
    }
};

} // namespace dataparallel
