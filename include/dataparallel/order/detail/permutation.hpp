#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/random.hpp>
#include <dataparallel/order/detail/feistel.hpp>
#include <dataparallel/order/detail/feistel_kernels.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// A keyed permutation of [0, size) with random access, in at most 8 KiB. Callers keep positions below `size`.
class permutation {
public:
    /// A Feistel network needs very many rounds to be uniform on few values, so up to here a table holds a
    /// Fisher-Yates shuffle. Making one takes time in proportion to its size.
    static constexpr std::uint64_t max_table_size = 4096;

    permutation() = default;

    /// `key` should come from `digest_of`.
    permutation(std::uint64_t size, std::uint64_t key) : size_(size) {
        if (size > max_narrow_size) {
            wide_ = wide_feistel(size, key);
        } else if (size > max_table_size) {
            narrow_ = narrow_feistel(size, key);
        } else {
            table_.resize(size);
            random_stream random(key);
            for (std::uint64_t next = 1; next < size; ++next) {
                std::uint64_t const place = random.below(next + 1);
                table_[next] = table_[place];
                table_[place] = static_cast<std::uint16_t>(next);
            }
        }
    }

    std::uint64_t size() const { return size_; }

    index operator()(index position) const {
        if (size_ <= max_table_size) return table_[position];
        return size_ <= max_narrow_size ? image(narrow_, position) : image(wide_, position);
    }

    /// Replaces each position by its image.
    void gather(std::span<index> positions) const {
        if (size_ <= max_table_size)
            for (index& position : positions) position = table_[position];
        else if (size_ <= max_narrow_size)
            fastest_kernel()(narrow_, positions_given, positions.data(), positions.size());
        else
            wide_.permute(positions.data(), positions.size());
    }

    void fill(index first, std::span<index> out) const {
        if (size_ > max_table_size && size_ <= max_narrow_size) {
            fastest_kernel()(narrow_, first, out.data(), out.size());
        } else {
            for (index& position : out) position = first++;
            gather(out);
        }
    }

private:
    template <class Half>
    static index image(feistel<Half> const& network, index value) {
        do network.template encrypt<1>(&value);
        while (value >= network.size);
        return value;
    }

    std::uint64_t size_ = 0;
    std::vector<std::uint16_t> table_;
    narrow_feistel narrow_;
    wide_feistel wide_;
};

} // namespace dataparallel::detail
