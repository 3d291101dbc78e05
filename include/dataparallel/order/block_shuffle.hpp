#pragma once

#include <dataparallel/order/detail/block_layout.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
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

struct block_shuffle_options {
    count seed = 0;
    count epoch = 0;
    /// Consecutive samples in a block. Set this or `block_sizes`.
    count block_size = 0;
    /// The most blocks in a lane's buffer. It must be set.
    count buffer_blocks = 0;
    /// Each lane has its own blocks and buffer. With several, `batch` must have this as its `batches_per_step`.
    count lanes = 1;
    /// The positions that a lane gives in its turn, which `batch` must have as its `size`. Several lanes need it.
    count batch_size = 0;
    block_choice choice = block_choice::stratified;
    /// The samples in each block, where blocks differ, as files do.
    std::optional<column> block_sizes{};
};

namespace detail {

/// Cuts the layout of blocks into lanes, and each lane into buffers, whose samples it permutes.
class block_shuffle_source final : public buffered_source {
public:
    block_shuffle_source(order base, block_shuffle_options const& options)
        : buffered_source(base.size()),
          base_(std::move(base)),
          buffer_blocks_(require_positive(options.buffer_blocks, "block_shuffle: buffer_blocks")),
          shape_(checked_shape(options)),
          key_(digest_of("block_shuffle", options.seed, options.epoch, size())) {
        if (options.block_sizes.has_value() == (options.block_size != 0))
            fail<config_error>("block_shuffle: block_size is ", options.block_size, " and block_sizes is ",
                               options.block_sizes ? "set too" : "not set", "; set one of them");
        detail::digest all;
        all.add(key_).add(options.block_size).add(buffer_blocks_).add(shape_.lanes).add(shape_.run);
        all.add(static_cast<std::uint64_t>(options.choice));
        std::vector<index> starts;
        if (options.block_sizes) starts = starts_of(*options.block_sizes);
        for (index const start : starts) all.add(start);
        digest_ = all.value();
        if (size() == 0) return;

        std::uint64_t longest_block = std::min(options.block_size.value(), size());
        std::uint64_t const blocks = starts.empty() ? ceil_div(size(), longest_block) : starts.size() - 1;
        for (std::size_t k = 1; k < starts.size(); ++k)
            longest_block = std::max(longest_block, starts[k] - starts[k - 1]);
        std::uint64_t const lane_blocks = ceil_div(blocks, shape_.lanes);
        std::uint64_t const even_buffer = ceil_div(lane_blocks, ceil_div(lane_blocks, buffer_blocks_));
        block_sequence sequence(blocks, options.choice == block_choice::stratified ? even_buffer : 1, key_);
        layout_ = starts.empty() ? block_layout(std::move(sequence), size(), longest_block)
                                 : block_layout(std::move(sequence), std::move(starts));
        first_lane_ = cut_lane(0);
        auto const longest_buffer = std::min<uint128>(uint128{buffer_blocks_} * longest_block, lane_start(1));
        small_ = permutation_family(static_cast<std::uint64_t>(std::min<uint128>(longest_buffer, max_small_size)),
                                    digest_of(key_, "buffers"));
    }

    index at(index position) const override {
        piece const in = piece_at(position);
        index offset = 0;
        permute(in, {&offset, 1});
        return base_.source().at(layout_.sample_at(in.buffer.first + offset));
    }

    void gather(std::span<index> positions) const override {
        for (index& position : positions) position = at(position);
    }

    void fill(index first, std::span<index> out) const override {
        constexpr std::uint64_t most_at_once = 8 * block_values; // Stays in the first-level cache between the passes.
        for (std::size_t done = 0; done < out.size();) {
            piece const in = piece_at(first + done);
            auto const part = out.subspan(done, std::min({in.positions, out.size() - done, most_at_once}));
            permute(in, part);
            layout_.gather(in.buffer, part);
            base_.source().gather(part);
            done += part.size();
        }
    }

    void find_buffers(interval positions, std::vector<interval>& buffers) const override {
        while (positions.first < positions.end) {
            piece const in = piece_at(positions.first);
            buffers.push_back(in.buffer);
            positions.first += in.positions;
        }
    }

    void find_samples(interval buffer, std::vector<interval>& runs) const override {
        std::vector<index> samples;
        for (index slot = layout_.slot_at(buffer.first); buffer.first < buffer.end; ++slot) {
            index const end = std::min(buffer.end, layout_.place_of(slot + 1));
            interval const block{buffer.first + layout_.shift_of(slot), end + layout_.shift_of(slot)};
            buffer.first = end;
            if (base_.source().is_identity()) {
                runs.push_back(block);
                continue;
            }
            samples.resize(block.size());
            base_.source().fill(block.first, samples);
            for (index const sample : samples) {
                if (runs.empty() || runs.back().end != sample) runs.push_back({sample, sample});
                ++runs.back().end;
            }
        }
    }

    std::uint64_t index_limit() const override { return base_.source().index_limit(); }
    std::uint64_t digest() const override { return digest_of(digest_, base_.source().digest()); }
    bool is_permutation() const override { return base_.source().is_permutation(); }
    lane_shape lanes() const override { return shape_; }

private:
    static constexpr std::uint64_t max_small_size = permutation::max_table_size;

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
        if (require_positive(options.lanes, "block_shuffle: lanes") == 1) return {};
        if (options.batch_size == 0)
            fail<config_error>("block_shuffle: lanes is ", options.lanes,
                               " but batch_size is not set; set it to the size that batch gets");
        if (uint128{options.lanes.value()} * options.batch_size.value() > max_order_size)
            fail<config_error>("block_shuffle: ", options.lanes, " lanes times a batch_size of ", options.batch_size,
                               " are past the limit of ", max_order_size);
        return {options.lanes, options.batch_size};
    }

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

    /// Each lane takes as much of the layout as it has positions, so two lanes may share a block, each its own part.
    index lane_start(std::uint64_t lane) const {
        if (shape_.lanes == 1) return lane * size();
        std::uint64_t const step = shape_.lanes * shape_.run;
        return size() / step * shape_.run * lane + std::min(size() % step, lane * shape_.run);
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

    /// Writes the offsets in the buffer that the piece's first draws yield.
    void permute(piece const& in, std::span<index> out) const {
        std::uint64_t const key = digest_of(key_, in.buffer.first);
        std::uint64_t const samples = in.buffer.size();
        index draw = in.draw;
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

    order base_;
    std::uint64_t buffer_blocks_;
    lane_shape shape_;
    std::uint64_t key_;
    std::uint64_t digest_ = 0;
    block_layout layout_;
    lane_cut first_lane_;
    permutation_family small_;
};

} // namespace detail

/// `order | block_shuffle(...)`: CorgiPile's two levels. Blocks of consecutive positions come in a random sequence, and
/// the samples of a few blocks at a time are shuffled together. It is a permutation with random access.
inline auto block_shuffle(block_shuffle_options const& options) {
    return detail::pipe_from_order(
        [options](order const& base) { return detail::order_of<detail::block_shuffle_source>(base.kept(), options); });
}

} // namespace dataparallel
