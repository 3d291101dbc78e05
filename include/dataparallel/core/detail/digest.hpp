#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace dataparallel::detail {

inline constexpr std::uint64_t golden_gamma = 0x9e3779b97f4a7c15;

/// A bijection in which every input bit reaches every output bit (the constants are Stafford's variant 13).
constexpr std::uint64_t mix(std::uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
}

/// A portable 64-bit digest of integers and strings. It detects accidents, not attacks.
/// Orders and checkpoints depend on its values, so they never change.
class digest {
public:
    constexpr digest& add(std::uint64_t value) {
        state_ = mix((state_ ^ value) + golden_gamma);
        return *this;
    }

    constexpr digest& add(std::string_view text) {
        add(text.size());
        for (char const letter : text) add(static_cast<unsigned char>(letter));
        return *this;
    }

    constexpr std::uint64_t value() const { return state_; }

private:
    std::uint64_t state_ = golden_gamma;
};

template <class... Parts>
constexpr std::uint64_t digest_of(Parts const&... parts) {
    digest all;
    (all.add(parts), ...);
    return all.value();
}

/// Sixteen lower-case digits.
inline std::string to_hex(std::uint64_t value) {
    std::string text(16, '0');
    for (std::size_t digit = 16; value != 0; value >>= 4) text[--digit] = "0123456789abcdef"[value & 15];
    return text;
}

} // namespace dataparallel::detail
