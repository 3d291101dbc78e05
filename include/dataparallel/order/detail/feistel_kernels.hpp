#pragma once

// The narrow Feistel network in vector registers. Both x86 kernels share one body, written with the compilers' vector
// extensions: <immintrin.h> would cost each user's translation unit about a second.

#include <dataparallel/core/detail/unroll.hpp>
#include <dataparallel/order/detail/feistel.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace dataparallel::detail {

/// Tells a kernel to read its positions from `values`, rather than count them up from `first`.
inline constexpr std::uint64_t positions_given = ~std::uint64_t{0};

using feistel_kernel = void (*)(narrow_feistel const& network, std::uint64_t first, std::uint64_t* values,
                                std::size_t number);

inline void permute_plain(narrow_feistel const& network, std::uint64_t first, std::uint64_t* values,
                          std::size_t number) {
    if (first != positions_given)
        for (std::size_t k = 0; k < number; ++k) values[k] = first + k;
    network.permute(values, number);
}

/// `Isa` gives vectors of one width, `u16`, `u32` and `u64`, and the two operations that the extensions lack.
/// Vectors are passed by reference only, since their calling convention depends on the target.
template <class Isa>
class vector_feistel {
public:
    [[gnu::always_inline]] static void permute(narrow_feistel const& network, std::uint64_t first,
                                               std::uint64_t* values, std::size_t number) {
        std::uint64_t const counting = first == positions_given ? 0 : 1;
        std::size_t done = 0;
        if (number >= lanes) {
            vector_feistel const kernel(network);
            for (; done + 4 * lanes <= number; done += 4 * lanes)
                if (kernel.encrypt<4>(first + counting * done, values + done))
                    network.walk_inside(values + done, 4 * lanes);
            for (; done + lanes <= number; done += lanes)
                if (kernel.encrypt<1>(first + counting * done, values + done))
                    network.walk_inside(values + done, lanes);
        }
        permute_plain(network, first + counting * done, values + done, number - done);
    }

private:
    using u16 = typename Isa::u16;
    using u32 = typename Isa::u32;
    using u64 = typename Isa::u64;
    static constexpr std::size_t words = sizeof(u64) / 8;
    static constexpr std::size_t lanes = 4 * words;

    [[gnu::always_inline]] explicit vector_feistel(narrow_feistel const& network)
        : low_bits_(network.low_bits), rounds_(network.rounds) {
        for (std::size_t round = 0; round < narrow_feistel::max_rounds; ++round)
            Isa::broadcast(keys_[round], network.keys[round]);
        Isa::broadcast(multipliers_[0], narrow_feistel::multipliers[0]);
        Isa::broadcast(multipliers_[1], narrow_feistel::multipliers[1]);
        Isa::broadcast(low_mask_, network.low_mask);
        Isa::broadcast(rows_, network.rows);
        Isa::broadcast(last_row_, static_cast<std::uint16_t>(network.rows - 1));
        static constexpr auto steps = [] {
            std::array<std::uint16_t, 4 * lanes> all{};
            for (std::size_t k = 0; k < all.size(); ++k)
                all[k] = static_cast<std::uint16_t>(k - k % lanes + k % 4 * words + k % lanes / 4);
            return all;
        }();
        std::memcpy(steps_, steps.data(), sizeof steps_);
    }

    // Four vectors of 64-bit values become the four 16-bit fields of each word, which needs no shuffle.
    [[gnu::always_inline]] void load(std::uint64_t const* values, u16& high, u16& low) const {
        u64 in[4];
        DATAPARALLEL_UNROLL(4)
        for (std::size_t w = 0; w < 4; ++w) std::memcpy(&in[w], values + w * words, sizeof(u64));
        auto const even = u32(in[0] | in[2] << 32);
        auto const odd = u32(in[1] | in[3] << 32);
        low = u16((even & 0xffff) | odd << 16) & low_mask_;
        high = u16(even >> low_bits_ | odd >> low_bits_ << 16);
    }

    [[gnu::always_inline]] void store(u16 const& high, u16 const& low, std::uint64_t* values) const {
        auto const bottom = u32(high << low_bits_ | low);
        auto const top = u32(high >> (16 - low_bits_));
        auto const even = u64((bottom & 0xffff) | top << 16);
        auto const odd = u64(bottom >> 16 | (top & 0xffff0000));
        u64 const out[4] = {even & 0xffffffff, odd & 0xffffffff, even >> 32, odd >> 32};
        DATAPARALLEL_UNROLL(4)
        for (std::size_t w = 0; w < 4; ++w) std::memcpy(values + w * words, &out[w], sizeof(u64));
    }

    [[gnu::always_inline]] void scramble(std::size_t round, u16 const& part, u16& out) const {
        u16 const keyed = part ^ keys_[round];
        Isa::multiply_high(out, keyed, multipliers_[round % 2]);
        out ^= keyed * multipliers_[round % 2];
    }

    template <std::size_t Vectors>
    [[gnu::always_inline]] void run_rounds(u16 (&high)[Vectors], u16 (&low)[Vectors]) const {
        DATAPARALLEL_UNROLL(4)
        for (std::size_t round = 0; round < narrow_feistel::max_rounds; round += 2) {
            if (round == 6 && rounds_ == 6) return;
            u16 scrambled;
            DATAPARALLEL_UNROLL(4)
            for (std::size_t v = 0; v < Vectors; ++v) {
                scramble(round, high[v], scrambled);
                low[v] ^= scrambled & low_mask_;
            }
            DATAPARALLEL_UNROLL(4)
            for (std::size_t v = 0; v < Vectors; ++v) {
                scramble(round + 1, low[v], scrambled);
                Isa::multiply_high(scrambled, scrambled, rows_);
                u16 const sum = high[v] + scrambled;
                u16 const wrapped = sum - rows_;
                high[v] = sum < wrapped ? sum : wrapped;
            }
        }
    }

    /// Sends `Vectors * lanes` values through the network together. Returns whether any is now in the last row, where
    /// it may be outside the range.
    template <std::size_t Vectors>
    [[gnu::always_inline]] bool encrypt(std::uint64_t first, std::uint64_t* values) const {
        u16 high[Vectors];
        u16 low[Vectors];
        if (first == positions_given) {
            DATAPARALLEL_UNROLL(4)
            for (std::size_t v = 0; v < Vectors; ++v) load(values + v * lanes, high[v], low[v]);
        } else {
            u16 first_high;
            u16 first_low;
            Isa::broadcast(first_high, static_cast<std::uint16_t>(first >> low_bits_));
            Isa::broadcast(first_low, static_cast<std::uint16_t>(first));
            DATAPARALLEL_UNROLL(4)
            for (std::size_t v = 0; v < Vectors; ++v) {
                u16 const sum = (first_low & low_mask_) + steps_[v];
                low[v] = sum & low_mask_;
                high[v] = (sum >> low_bits_) + first_high;
            }
        }
        run_rounds(high, low);
        u16 highest = high[0];
        DATAPARALLEL_UNROLL(4)
        for (std::size_t v = 0; v < Vectors; ++v) {
            highest = highest > high[v] ? highest : high[v];
            store(high[v], low[v], values + v * lanes);
        }
        auto const in_last_row = u64(highest == last_row_);
        std::uint64_t any = 0;
        DATAPARALLEL_UNROLL(8)
        for (std::size_t word = 0; word < words; ++word) any |= in_last_row[word];
        return any != 0;
    }

    u16 keys_[narrow_feistel::max_rounds];
    u16 multipliers_[2];
    u16 low_mask_;
    u16 rows_;
    u16 last_row_;
    /// Each lane's distance from the first position.
    u16 steps_[4];
    unsigned low_bits_;
    std::size_t rounds_;
};

#if defined(__x86_64__)

struct avx2 {
    using u16 [[gnu::vector_size(32)]] = std::uint16_t;
    using u32 [[gnu::vector_size(32)]] = std::uint32_t;
    using u64 [[gnu::vector_size(32)]] = std::uint64_t;

    [[gnu::target("avx2")]] static void multiply_high(u16& out, u16 const& left, u16 const& right) {
        asm("vpmulhuw {%2, %1, %0|%0, %1, %2}" : "=x"(out) : "x"(left), "x"(right));
    }
    /// It hides the value, or the compiler would turn a multiplication by it into a longer chain of shifts.
    [[gnu::target("avx2")]] static void broadcast(u16& out, std::uint16_t value) {
        out = u16{} + value;
        asm("" : "+x"(out));
    }
};

struct avx512 {
    using u16 [[gnu::vector_size(64)]] = std::uint16_t;
    using u32 [[gnu::vector_size(64)]] = std::uint32_t;
    using u64 [[gnu::vector_size(64)]] = std::uint64_t;

    [[gnu::target("avx512f,avx512bw")]] static void multiply_high(u16& out, u16 const& left, u16 const& right) {
        asm("vpmulhuw {%2, %1, %0|%0, %1, %2}" : "=v"(out) : "v"(left), "v"(right));
    }
    [[gnu::target("avx512f,avx512bw")]] static void broadcast(u16& out, std::uint16_t value) {
        out = u16{} + value;
        asm("" : "+v"(out));
    }
};

[[gnu::target("avx2"), gnu::flatten]] inline void permute_avx2(narrow_feistel const& network, std::uint64_t first,
                                                               std::uint64_t* values, std::size_t number) {
    vector_feistel<avx2>::permute(network, first, values, number);
}

[[gnu::target("avx512f,avx512bw"), gnu::flatten]] inline void
permute_avx512(narrow_feistel const& network, std::uint64_t first, std::uint64_t* values, std::size_t number) {
    vector_feistel<avx512>::permute(network, first, values, number);
}

/// The kernel, or null on a CPU that cannot run it.
inline feistel_kernel avx2_kernel() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") ? permute_avx2 : nullptr;
}

inline feistel_kernel avx512_kernel() {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") ? permute_avx512 : nullptr;
}

#else

inline feistel_kernel avx2_kernel() { return nullptr; }
inline feistel_kernel avx512_kernel() { return nullptr; }

#endif

inline feistel_kernel fastest_kernel() {
    // A static with a guard would stay locked in a child that is forked while another thread initialises it.
    static constinit std::atomic<feistel_kernel> known = nullptr;
    feistel_kernel chosen = known.load(std::memory_order_relaxed);
    if (chosen != nullptr) return chosen;
    chosen = avx512_kernel() ? avx512_kernel() : avx2_kernel() ? avx2_kernel() : permute_plain;
    known.store(chosen, std::memory_order_relaxed);
    return chosen;
}

} // namespace dataparallel::detail
