#pragma once

// Needs xxHash's header, and no library. Not in the umbrella header.

// Inline mode gives xxHash's functions internal linkage and names of their own, so a program may also link the library.
// Its forced inlining does not compile with g++ -Og, so `flatten` below does that job.
#pragma push_macro("XXH_INLINE_ALL")
#pragma push_macro("XXH_NO_INLINE_HINTS")
#undef XXH_INLINE_ALL
#undef XXH_NO_INLINE_HINTS
#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1
#include <xxhash.h>
#pragma pop_macro("XXH_NO_INLINE_HINTS")
#pragma pop_macro("XXH_INLINE_ALL")

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

static_assert(XXH_VERSION_NUMBER >= 800, "dataparallel needs xxHash 0.8 or later, whose XXH3 values are final");

namespace dataparallel::detail {

/// XXH3, 64 bits, seed 0. It detects accidents, not attacks. Stored formats depend on its values.
[[gnu::flatten]] inline std::uint64_t checksum_of(std::span<std::byte const> bytes) {
    return XXH3_64bits(bytes.data(), bytes.size());
}
inline std::uint64_t checksum_of(std::string_view text) { return checksum_of(std::as_bytes(std::span(text))); }

/// `checksum_of` for bytes that arrive in pieces.
class checksum {
public:
    checksum() { XXH3_64bits_reset(&state_); }

    [[gnu::flatten]] checksum& add(std::span<std::byte const> bytes) {
        if (!bytes.empty()) XXH3_64bits_update(&state_, bytes.data(), bytes.size());
        return *this;
    }
    checksum& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }

    std::uint64_t value() const { return XXH3_64bits_digest(&state_); }

private:
    XXH3_state_t state_{};
};

} // namespace dataparallel::detail
