#pragma once

#include <dataparallel/order/detail/blend_order.hpp>
#include <dataparallel/order/detail/lanes.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace dataparallel::detail {

/// Works out the lanes of a blend from those of its sources. The blend's layout interleaves the sources' layouts, so
/// any stretch of it holds one stretch of each.
class blend_lanes {
public:
    blend_lanes(std::vector<order> const& sources, bool shuffle, std::uint64_t key) : key_(key), shuffles_(shuffle) {
        for (order const& items : sources) {
            auto const layout = layout_of(items);
            buffers_.push_back(layout ? layout->buffer : 0);
            if (!layout) continue;
            lanes_ = layout->lanes;
            shuffles_ = shuffles_ || layout->key.has_value();
            key_ = digest_of(key_, layout->key.value_or(0));
        }
        for (std::size_t k = 0; k < sources.size() && lanes_ > 1; ++k) {
            auto const layout = layout_of(sources[k]);
            if (!sources[k].empty() && (!layout || layout->lanes != lanes_))
                fail<config_error>("blend: source ", k, " lacks the ", lanes_, " lanes that another has; ",
                                   "give each a block_shuffle with .lanes = ", lanes_, " and no batch_size");
        }
    }

    /// What the passes are keyed by.
    std::uint64_t key() const { return key_; }

    pass_sequence passes() const {
        if (!shuffles_) return pass_sequence::as_given;
        return lanes_ > 1 ? pass_sequence::rotated : pass_sequence::shuffled;
    }

    /// The blend's buffer is the longest in which no source has more than its own.
    void add_phase(std::vector<std::uint64_t> const& weights) {
        uint128 const total = total_weight(weights);
        for (std::size_t k = 0; k < weights.size(); ++k)
            if (weights[k] != 0)
                buffer_ = static_cast<std::uint64_t>(std::min<uint128>(buffer_, total * buffers_[k] / weights[k]));
    }

    /// Without its samples. None if there are no lanes.
    std::optional<lane_layout> layout() const {
        if (lanes_ == 1) return std::nullopt;
        return lane_layout{order(), lanes_, buffer_, shuffles_ ? std::optional(key_) : std::nullopt};
    }

private:
    std::uint64_t key_;
    bool shuffles_;
    std::uint64_t lanes_ = 1;
    std::vector<std::uint64_t> buffers_;
    std::uint64_t buffer_ = max_order_size;
};

} // namespace dataparallel::detail
