#pragma once

#include <dataparallel/order/detail/block_layout.hpp>
#include <dataparallel/order/detail/buffer_shuffle.hpp>
#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// How a buffer's blocks are chosen.
enum class block_choice {
    /// One at random from each of as many even ranges of the data as the buffer has blocks.
    stratified,
    /// At random from all, as in the CorgiPile paper.
    random
};

/// The blocks, buffers and lanes of `block_shuffle`.
struct block_shuffle_options {
    /// The same on all ranks and in all epochs.
    count seed = 0;
    /// Each epoch gives another result from one seed.
    count epoch = 0;
    /// Consecutive samples in a block. Set this or `block_sizes`.
    count block_size = 0;
    /// The most blocks in a lane's buffer. It must be set.
    count buffer_blocks = 0;
    /// Each lane has its own blocks and buffer. A plan's `batches_per_step` must be a multiple of it.
    count lanes = 1;
    /// If set, lanes give this many positions in turn, and `batch` must have it as its `size` and `lanes` as its
    /// `batches_per_step`. Other planners ignore it. Leave it out, so that blends, rows and splits keep the lanes.
    count batch_size = 0;
    /// How the blocks of a buffer are picked.
    block_choice choice = block_choice::stratified;
    /// The samples in each block, where blocks differ, as files do.
    std::optional<column> block_sizes{};
};

namespace detail {

/// An order's blocks in an epoch's sequence, each as it is.
class block_source final : public order_source {
public:
    block_source(order base, block_shuffle_options const& options)
        : order_source(base.size()),
          base_(std::move(base)),
          key_(digest_of("block_shuffle", options.seed, options.epoch, size())) {
        std::uint64_t const buffer_blocks = require_positive(options.buffer_blocks, "block_shuffle: buffer_blocks");
        std::uint64_t const lanes = require_positive(options.lanes, "block_shuffle: lanes");
        if (options.block_sizes.has_value() == (options.block_size != 0))
            fail<config_error>("block_shuffle: block_size is ", options.block_size, " and block_sizes is ",
                               options.block_sizes ? "set too" : "not set", "; set one of them");
        detail::digest all;
        all.add(key_).add(options.block_size).add(buffer_blocks).add(lanes);
        all.add(lanes == 1 ? 0 : options.batch_size.value()).add(static_cast<std::uint64_t>(options.choice));
        std::vector<index> starts;
        if (options.block_sizes) starts = starts_of(*options.block_sizes);
        for (index const start : starts) all.add(start);
        digest_ = all.value();
        if (size() == 0) return;

        longest_block_ = std::min(options.block_size.value(), size());
        std::uint64_t const blocks = starts.empty() ? ceil_div(size(), longest_block_) : starts.size() - 1;
        for (std::size_t k = 1; k < starts.size(); ++k)
            longest_block_ = std::max(longest_block_, starts[k] - starts[k - 1]);
        std::uint64_t const usual_block = starts.empty() ? longest_block_ : ceil_div(size(), blocks);
        usual_buffer_ = static_cast<std::uint64_t>(std::min<uint128>(uint128{usual_block} * buffer_blocks, size()));
        std::uint64_t const lane_blocks = ceil_div(blocks, lanes);
        std::uint64_t const even_buffer = ceil_div(lane_blocks, ceil_div(lane_blocks, buffer_blocks));
        block_sequence sequence(blocks, options.choice == block_choice::stratified ? even_buffer : 1, key_);
        blocks_ = starts.empty() ? block_layout(std::move(sequence), size(), longest_block_)
                                 : block_layout(std::move(sequence), std::move(starts));
    }

    order_source const& base() const { return base_.source(); }
    block_layout const& blocks() const { return blocks_; }
    std::uint64_t key() const { return key_; }
    std::uint64_t longest_block() const { return longest_block_; }
    std::uint64_t usual_buffer() const { return usual_buffer_; }

    index at(index place) const override { return base().at(blocks_.sample_at(place)); }

    void gather(std::span<index> places) const override {
        if (places.empty()) return;
        auto const [lowest, highest] = std::ranges::minmax(places);
        for (index& place : places) place -= lowest;
        blocks_.gather({lowest, highest + 1}, places);
        base().gather(places);
    }

    void fill(index first, std::span<index> out) const override {
        while (!out.empty()) {
            index const slot = blocks_.slot_at(first);
            auto const part = out.first(std::min<std::uint64_t>(out.size(), blocks_.place_of(slot + 1) - first));
            base().fill(first + blocks_.shift_of(slot), part);
            first += part.size();
            out = out.subspan(part.size());
        }
    }

    std::uint64_t index_limit() const override { return base().index_limit(); }
    std::uint64_t digest() const override { return digest_of(digest_, base().digest()); }
    bool is_permutation() const override { return base().is_permutation(); }

private:
    /// Leaves out empty blocks.
    std::vector<index> starts_of(column const& sizes) const {
        std::vector<index> starts(sizes.size() + 1);
        sizes.fill(0, std::span(starts).subspan(1), "block_sizes");
        std::partial_sum(starts.begin(), starts.end(), starts.begin(),
                         [](index sum, index more) { return checked_add(sum, more, "the sum of block_sizes"); });
        if (starts.back() != size())
            fail<config_error>("block_shuffle: block_sizes sum to ", starts.back(), " but the order has ", size(),
                               " samples; give sizes that cover it exactly");
        starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
        return starts;
    }

    order base_;
    std::uint64_t key_;
    std::uint64_t digest_ = 0;
    std::uint64_t longest_block_ = 0;
    std::uint64_t usual_buffer_ = 1;
    block_layout blocks_;
};

inline lane_layout layout_of_blocks(std::shared_ptr<block_source const> const& blocks, std::uint64_t lanes) {
    return {order(blocks), lanes, blocks->usual_buffer(), blocks->key()};
}

/// One lane, or several with a `batch_size`: cuts each lane into buffers of whole blocks, whose samples it permutes.
class block_shuffle_source final : public order_source {
public:
    block_shuffle_source(std::shared_ptr<block_source const> blocks, block_shuffle_options const& options)
        : order_source(blocks->size()),
          source_(std::move(blocks)),
          layout_(source_->blocks()),
          buffer_blocks_(options.buffer_blocks),
          shape_(checked_shape(options)) {
        if (size() == 0) return;
        first_lane_ = cut_lane(0);
        shape_.buffer = static_cast<std::uint64_t>(
            std::min<uint128>(uint128{buffer_blocks_} * source_->longest_block(), lane_start(1)));
        shuffle_ = {shape_.buffer, source_->key()};
    }

    index at(index position) const override {
        piece const in = piece_at(position);
        index offset = 0;
        shuffle_.fill(in.buffer, in.draw, {&offset, 1});
        return source_->base().at(layout_.sample_at(in.buffer.first + offset));
    }

    void gather(std::span<index> positions) const override {
        for (index& position : positions) position = at(position);
    }

    void fill(index first, std::span<index> out) const override {
        constexpr std::uint64_t most_at_once = 8 * block_values; // Stays in the first-level cache between the passes.
        for (std::size_t done = 0; done < out.size();) {
            piece const in = piece_at(first + done);
            auto const part = out.subspan(done, std::min({in.positions, out.size() - done, most_at_once}));
            shuffle_.fill(in.buffer, in.draw, part);
            layout_.gather(in.buffer, part);
            source_->base().gather(part);
            done += part.size();
        }
    }

    std::uint64_t index_limit() const override { return source_->base().index_limit(); }
    std::uint64_t digest() const override { return source_->digest(); }
    bool is_permutation() const override { return source_->base().is_permutation(); }
    lane_shape lanes() const override { return shape_; }

    std::shared_ptr<lane_layout const> layout() const override {
        return shape_.lanes == 1 ? nullptr : std::make_shared<lane_layout>(layout_of_blocks(source_, shape_.lanes));
    }

private:
    /// From some position on, `positions` consecutive ones take the buffer's consecutive draws from `draw` on.
    struct piece {
        interval buffer;
        index draw;
        std::uint64_t positions;
    };

    /// The first `in_larger` slots form buffers of `width + 1` blocks, and the rest buffers of `width`.
    struct lane_cut {
        interval places;
        index first_slot = 0;
        std::uint64_t width = 0;
        std::uint64_t in_larger = 0;
    };

    static lane_shape checked_shape(block_shuffle_options const& options) {
        if (options.lanes == 1) return {};
        if (uint128{options.lanes.value()} * options.batch_size.value() > max_order_size)
            fail<config_error>("block_shuffle: ", options.lanes, " lanes times a batch_size of ", options.batch_size,
                               " are past the limit of ", max_order_size);
        return {options.lanes, options.batch_size, true};
    }

    /// Each lane takes as much of the layout as it has positions, so two lanes may share a block, each its own part.
    index lane_start(std::uint64_t lane) const {
        return shape_.lanes == 1 ? lane * size() : positions_before(shape_, lane, size());
    }

    piece piece_at(index position) const {
        if (shape_.lanes == 1) return piece_in(first_lane_, position);
        std::uint64_t const run = position / shape_.run;
        std::uint64_t const in_run = position % shape_.run;
        std::uint64_t const lane = run % shape_.lanes;
        piece found = piece_in(cut_lane(lane), run / shape_.lanes * shape_.run + in_run);
        found.positions = std::min(found.positions, shape_.run - in_run);
        return found;
    }

    /// A lane's buffers differ by at most one block, since a small last one would end the epoch on a few blocks.
    lane_cut cut_lane(std::uint64_t lane) const {
        interval const places{lane_start(lane), lane_start(lane + 1)};
        index const first_slot = layout_.slot_at(places.first);
        std::uint64_t const slots = layout_.slot_at(places.end - 1) + 1 - first_slot;
        std::uint64_t const buffers = ceil_div(slots, buffer_blocks_);
        return {places, first_slot, slots / buffers, slots % buffers * (slots / buffers + 1)};
    }

    piece piece_in(lane_cut const& lane, index position) const {
        index const place = lane.places.first + position;
        index const slot = layout_.slot_at(place) - lane.first_slot;
        bool const is_larger = slot < lane.in_larger;
        std::uint64_t const width = lane.width + (is_larger ? 1 : 0);
        index const start = lane.first_slot + slot - (is_larger ? slot : slot - lane.in_larger) % width;
        interval const buffer{std::max(lane.places.first, layout_.place_of(start)),
                              std::min(lane.places.end, layout_.place_of(start + width))};
        return {buffer, place - buffer.first, buffer.end - place};
    }

    std::shared_ptr<block_source const> source_;
    block_layout const& layout_;
    std::uint64_t buffer_blocks_;
    lane_shape shape_;
    lane_cut first_lane_;
    buffer_shuffle shuffle_;
};

} // namespace detail

/// `order | block_shuffle(...)`: CorgiPile's two levels. Blocks of consecutive positions come in a random sequence, and
/// the samples of a few blocks at a time are shuffled together. It is a permutation with random access.
inline auto block_shuffle(block_shuffle_options const& options) {
    return detail::pipe_from_order([options](order const& base) {
        auto const blocks = std::make_shared<detail::block_source const>(detail::laid_out(base).kept(), options);
        if (options.lanes > 1 && options.batch_size == 0)
            return detail::laned(detail::layout_of_blocks(blocks, options.lanes));
        return detail::order_of<detail::block_shuffle_source>(blocks, options);
    });
}

} // namespace dataparallel
