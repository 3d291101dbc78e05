#pragma once

#include <dataparallel/core/detail/unroll.hpp>

#include <cstddef>

namespace dataparallel::detail {

/// `for (k = 0; k < size; ++k) store(k, load(k))`, with several loads before their stores. Many virtual machines let no
/// load pass a store whose address is unknown, which makes a plain counting or scattering loop one long chain.
template <class Load, class Store>
[[gnu::always_inline]] inline void staged_loop(std::size_t size, Load const load, Store const store) {
    constexpr std::size_t stage = 8;
    std::size_t k = 0;
    for (; k + stage <= size; k += stage) {
        decltype(load(k)) loaded[stage];
        DATAPARALLEL_UNROLL(8)
        for (std::size_t j = 0; j < stage; ++j) loaded[j] = load(k + j);
        DATAPARALLEL_UNROLL(8)
        for (std::size_t j = 0; j < stage; ++j) store(k + j, loaded[j]);
    }
    for (; k < size; ++k) store(k, load(k));
}

} // namespace dataparallel::detail
