#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/order/shuffle.hpp>

#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

class torch_shuffle_source final : public order_source {
public:
    static constexpr std::uint64_t max_size = 0xffffffff;

    torch_shuffle_source(order base, std::uint32_t seed)
        : order_source(base.size()), base_(std::move(base)), seed_(seed) {
        if (size() > max_size)
            fail<config_error>("torch_shuffle: ", size(), " samples are past the limit of ", max_size, "; use shuffle");
        table_.resize(size());
        std::iota(table_.begin(), table_.end(), 0U);
        std::mt19937 engine(seed);
        auto const random = [&engine] { return static_cast<std::uint32_t>(engine()); };
        auto const total = static_cast<std::uint32_t>(size());
        // From a twentieth of the 32-bit range on, PyTorch takes 64-bit draws and shuffles inside out.
        if (total < 0xffffffff / 20) {
            for (std::uint32_t k = 0; k + 1 < total; ++k) std::swap(table_[k], table_[k + random() % (total - k)]);
        } else {
            for (std::uint64_t k = 0; k < total; ++k) {
                std::uint64_t const high = random();
                std::swap(table_[k], table_[(high << 32 | random()) % (k + 1)]);
            }
        }
    }

    void gather(std::span<index> positions) const override {
        for (index& position : positions) position = table_[position];
        base_.source().gather(positions);
    }
    std::uint64_t index_limit() const override { return base_.source().index_limit(); }
    std::uint64_t digest() const override { return digest_of("torch_shuffle", seed_, base_.source().digest()); }
    bool is_permutation() const override { return base_.source().is_permutation(); }

private:
    order base_;
    std::uint32_t seed_;
    std::vector<std::uint32_t> table_;
};

} // namespace detail

/// `order | torch_shuffle(...)`: the permutation of PyTorch's `DistributedSampler`, index for index, at 4 bytes a
/// sample. As there, only the low 32 bits of seed + epoch count.
inline auto torch_shuffle(shuffle_options const& options = {}) {
    return detail::pipe_from_order([options](order const& base) {
        detail::refuse_lanes(base, "torch_shuffle");
        auto const seed = static_cast<std::uint32_t>(options.seed + options.epoch);
        return detail::order_of<detail::torch_shuffle_source>(base.kept(), seed);
    });
}

} // namespace dataparallel
