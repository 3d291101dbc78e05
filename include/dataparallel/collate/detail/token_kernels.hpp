#pragma once

// The inner loops of collation. All arrays are filled in one pass, since sequences are short and the end of each loop
// is a mispredicted branch. Vectors are passed by reference only, since their calling convention depends on the target.

#include <dataparallel/core/detail/unroll.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

namespace dataparallel::detail {

template <class Token, class Int>
inline constexpr bool narrows = std::cmp_greater(std::numeric_limits<Token>::max(), std::numeric_limits<Int>::max());

/// The start of each array; null for one that is not wanted, but never `tokens`.
template <class Int>
struct slot_arrays {
    Int* tokens;
    Int* labels;
    Int* positions;
    Int* segments;
    std::size_t slots;

    bool is_pair() const { return labels != nullptr && positions == nullptr && segments == nullptr; }
};

/// `size` slots from `first` on, to be filled from `size + 1` tokens, with positions from 0.
template <class Token, class Int>
struct token_run {
    Token const* from;
    std::size_t size;
    std::size_t first;
    Int segment;
    /// What will be read next. It is fetched into the cache at the pace of the run.
    std::span<Token const> next;
};

/// Returns the bitwise or of the labels where that `narrows`, and otherwise 0.
template <class Token, class Int>
using run_kernel = Token (*)(token_run<Token, Int> const& run, slot_arrays<Int> const& to);

template <class Token, class Int>
Token write_run_plain(token_run<Token, Int> const& run, slot_arrays<Int> const& to) {
    auto const [from, size, first, segment, next] = run;
    Token seen = 0;
    for (std::size_t k = 0; k < size; ++k) {
        if constexpr (narrows<Token, Int>) seen |= from[k + 1];
        to.tokens[first + k] = static_cast<Int>(from[k]);
        if (to.labels != nullptr) to.labels[first + k] = static_cast<Int>(from[k + 1]);
        if (to.positions != nullptr) to.positions[first + k] = static_cast<Int>(k);
        if (to.segments != nullptr) to.segments[first + k] = segment;
    }
    return seen;
}

template <class T, std::size_t Lanes>
struct lanes_of {
    using type [[gnu::vector_size(Lanes * sizeof(T))]] = T;
};

/// The vectors that every 64-bit CPU has.
struct baseline_tokens {
    static constexpr std::size_t bytes = 16;

    template <class Wide, class Token>
    static void load(Wide& out, Token const* from) {
        typename lanes_of<Token, sizeof out / sizeof out[0]>::type narrow;
        std::memcpy(&narrow, from, sizeof narrow);
        out = __builtin_convertvector(narrow, Wide);
    }
};

inline constexpr std::size_t prefetched_bytes = 64; // A cache line.
inline constexpr std::size_t long_token_run = 512;

/// Two that will be written.
template <class Int>
[[gnu::always_inline]] inline void prefetch_lines(Int const* first) {
    __builtin_prefetch(first, 1);
    __builtin_prefetch(first + prefetched_bytes / sizeof(Int), 1);
}

/// `IsPair` says that just tokens and labels are wanted, which leaves the loop without branches.
template <class Isa, bool IsPair, class Token, class Int>
Token write_run_in_vectors(token_run<Token, Int> const& run, slot_arrays<Int> const& arrays) {
    constexpr std::size_t lanes = Isa::bytes / sizeof(Int);
    using wide = typename lanes_of<Int, lanes>::type;
    if (run.size < lanes) return write_run_plain(run, arrays);

    // Copies cannot alias what is stored.
    slot_arrays<Int> const to = arrays;
    Token const* const from = run.from;
    std::size_t const size = run.size;
    std::size_t const first = run.first;
    std::span<Token const> const next = run.next;

    wide const segments = wide{} + run.segment;
    wide steps{};
    for (std::size_t lane = 0; lane < lanes; ++lane) steps[lane] = static_cast<Int>(lane);
    typename lanes_of<Token, lanes>::type seen{};
    auto const write = [&](std::size_t at, wide const& positions) {
        wide values;
        Isa::load(values, from + at);
        std::memcpy(to.tokens + first + at, &values, sizeof values);
        Isa::load(values, from + at + 1);
        if (IsPair || to.labels != nullptr) std::memcpy(to.labels + first + at, &values, sizeof values);
        if (!IsPair && to.positions != nullptr) std::memcpy(to.positions + first + at, &positions, sizeof positions);
        if (!IsPair && to.segments != nullptr) std::memcpy(to.segments + first + at, &segments, sizeof segments);
        if constexpr (narrows<Token, Int>) {
            decltype(seen) labels;
            std::memcpy(&labels, from + at + 1, sizeof labels);
            seen |= labels;
        }
    };
    // The first and the last vector overlap their neighbours, so that those between are aligned and none is partial.
    write(0, steps);
    std::size_t at = lanes - reinterpret_cast<std::uintptr_t>(to.tokens + first) / sizeof(Int) % lanes;
    wide positions = steps + static_cast<Int>(at);
    // A long run goes two cache lines at a time, and asks for those that it will read and write later. For a short one,
    // the end of a second loop would cost more than that gains.
    if (size >= (IsPair ? long_token_run / 8 : long_token_run)) {
        constexpr std::size_t line = prefetched_bytes / sizeof(Int);
        auto const write_vectors = [&]<std::size_t... K>(std::index_sequence<K...> /*each*/) {
            (write(at + K * lanes, positions + Int{K * lanes}), ...);
        };
        for (; at + 2 * line < size; at += 2 * line, positions += Int{2 * line}) {
            __builtin_prefetch(next.data() + std::min(at, next.size()));
            std::size_t const ahead = std::min(first + at + 16 * line, to.slots - 2 * line);
            prefetch_lines(to.tokens + ahead);
            if (IsPair || to.labels != nullptr) prefetch_lines(to.labels + ahead);
            write_vectors(std::make_index_sequence<2 * line / lanes>());
        }
    }
    for (; at + lanes < size; at += lanes, positions += Int{lanes}) write(at, positions);
    write(size - lanes, steps + static_cast<Int>(size - lanes));

    Token all = 0;
    if constexpr (narrows<Token, Int>)
        for (std::size_t lane = 0; lane < lanes; ++lane) all |= seen[lane];
    return all;
}

template <bool IsPair, class Token, class Int>
[[gnu::flatten]] Token write_run_baseline(token_run<Token, Int> const& run, slot_arrays<Int> const& to) {
    return write_run_in_vectors<baseline_tokens, IsPair>(run, to);
}

#if defined(__x86_64__)

struct avx2_tokens {
    static constexpr std::size_t bytes = 32;

    /// g++ 12 spends up to ten instructions on a widening that takes one.
    template <class Wide, class Token>
    [[gnu::target("avx2")]] static void load(Wide& out, Token const* from) {
        constexpr std::size_t lanes = sizeof out / sizeof out[0];
        [[maybe_unused]] auto const* const in = reinterpret_cast<Token const(*)[lanes]>(from);
        if constexpr (std::is_same_v<Token, std::uint16_t> && lanes == 8)
            asm("vpmovzxwd {%1, %0|%0, %1}" : "=x"(out) : "m"(*in));
        else if constexpr (std::is_same_v<Token, std::uint16_t>)
            asm("vpmovzxwq {%1, %0|%0, %1}" : "=x"(out) : "m"(*in));
        else if constexpr (std::is_same_v<Token, std::uint32_t> && lanes == 4)
            asm("vpmovzxdq {%1, %0|%0, %1}" : "=x"(out) : "m"(*in));
        else if constexpr (std::is_same_v<Token, std::int32_t> && lanes == 4)
            asm("vpmovsxdq {%1, %0|%0, %1}" : "=x"(out) : "m"(*in));
        else
            baseline_tokens::load(out, from);
    }
};

template <bool IsPair, class Token, class Int>
[[gnu::target("avx2"), gnu::flatten]] Token write_run_avx2(token_run<Token, Int> const& run,
                                                           slot_arrays<Int> const& to) {
    return write_run_in_vectors<avx2_tokens, IsPair>(run, to);
}

#endif

template <class Token, class Int>
run_kernel<Token, Int> fastest_run_kernel(slot_arrays<Int> const& to) {
    bool const is_pair = to.is_pair();
#if defined(__x86_64__)
    static bool const has_avx2 = (__builtin_cpu_init(), __builtin_cpu_supports("avx2"));
    if (has_avx2) return is_pair ? write_run_avx2<true, Token, Int> : write_run_avx2<false, Token, Int>;
#endif
    return is_pair ? write_run_baseline<true, Token, Int> : write_run_baseline<false, Token, Int>;
}

/// Sequences of a shuffled corpus are too short for the CPU to notice and fetch ahead by itself.
template <class Token>
[[gnu::always_inline]] inline void prefetch_start(std::span<Token const> tokens) {
    std::size_t const stride = std::min(prefetched_bytes / sizeof(Token), tokens.size() / 8);
    DATAPARALLEL_UNROLL(8)
    for (std::size_t k = 0; k < 8; ++k) __builtin_prefetch(tokens.data() + k * stride);
}

// Blocks of a fixed size are what g++ vectorises at -O2.

template <class T>
void fill_slots(T* to, std::size_t size, T value) {
    constexpr std::size_t block = 32 / sizeof(T);
    constexpr std::size_t blocks = 8;
    if (size < block) return void(std::fill_n(to, size, value));
    // Blocks past the end are moved back onto it, which costs less than a loop whose end is mispredicted.
    for (std::size_t at = 0; at < size; at += blocks * block) {
        DATAPARALLEL_UNROLL(8)
        for (std::size_t k = 0; k < blocks; ++k) std::fill_n(to + std::min(at + k * block, size - block), block, value);
    }
}

/// The place of the first `wanted` in [at, end), or `end`.
template <class Token>
std::size_t find_token(Token const* tokens, std::size_t at, std::size_t end, Token wanted) {
    constexpr std::size_t block = 32;
    for (; at + block <= end; at += block) {
        Token hits = 0;
        DATAPARALLEL_UNROLL(8)
        for (std::size_t k = 0; k < block; ++k) hits |= static_cast<Token>(tokens[at + k] == wanted);
        if (hits != 0) break;
    }
    while (at < end && tokens[at] != wanted) ++at;
    return at;
}

} // namespace dataparallel::detail
