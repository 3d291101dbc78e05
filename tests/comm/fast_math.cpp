// Built with -ffast-math: a NaN must still win a minimum and a maximum.

#include <dataparallel/comm/detail/combine.hpp>

#include <array>
#include <cstdint>

namespace dp = dataparallel;

namespace {

/// On bits, so that the test itself never holds a NaN as a number.
template <class T, class Bits>
bool keeps_nan(Bits nan) {
    auto const low = std::bit_cast<Bits>(T{-3});
    auto const middle = std::bit_cast<Bits>(T{-2});
    auto const high = std::bit_cast<Bits>(T{5});
    bool kept = true;
    for (auto const how : {dp::op::min, dp::op::max}) {
        std::array left{nan, high, low, high};
        std::array const right{low, nan, middle, middle};
        auto* const out = reinterpret_cast<std::byte*>(left.data());
        auto* const volatile combine = dp::detail::reduction_of<T>(how).combine;
        combine(out, out, reinterpret_cast<std::byte const*>(right.data()), sizeof left);
        kept &= left == (how == dp::op::min ? std::array{nan, nan, low, middle} : std::array{nan, nan, middle, high});
    }
    return kept;
}

} // namespace

int main() {
    bool const kept = keeps_nan<float, std::uint32_t>(0x7fc0'0000) && keeps_nan<float, std::uint32_t>(0xffc0'0000) &&
                      keeps_nan<double, std::uint64_t>(0x7ff8'0000'0000'0000) &&
                      keeps_nan<double, std::uint64_t>(0xfff8'0000'0000'0000);
    return kept ? 0 : 1;
}
