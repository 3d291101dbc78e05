#pragma once

#include <dataparallel/order/detail/permutation_family.hpp>
#include <dataparallel/order/detail/source.hpp>

#include <algorithm>
#include <cstdint>
#include <span>

namespace dataparallel::detail {

/// A permutation for each buffer of an order, with random access in constant memory.
class buffer_shuffle {
public:
    buffer_shuffle() = default;

    /// No buffer is longer than `longest`.
    buffer_shuffle(uint128 longest, std::uint64_t key)
        : key_(key),
          small_(static_cast<std::uint64_t>(std::min<uint128>(longest, max_small_size)), digest_of(key, "buffers")) {}

    /// Writes the offsets in `buffer` that its draws from `draw` on yield.
    void fill(interval buffer, index draw, std::span<index> out) const {
        std::uint64_t const key = digest_of(key_, buffer.first);
        std::uint64_t const samples = buffer.size();
        if (samples > max_small_size) {
            permutation const large(samples, key);
            if (out.size() == 1)
                out[0] = large(draw);
            else
                large.fill(draw, out);
            return;
        }
        random_stream random(key);
        auto const member = small_.draw(random);
        for (index& offset : out) {
            index value = draw++;
            do value = small_(member, value); // Walking on past values outside leaves a permutation of those inside.
            while (value >= samples);
            offset = value;
        }
    }

private:
    static constexpr std::uint64_t max_small_size = permutation::max_table_size;

    std::uint64_t key_ = 0;
    permutation_family small_;
};

} // namespace dataparallel::detail
