#pragma once

#include <dataparallel/plan/detail/length_rules.hpp>
#include <dataparallel/plan/detail/slot_batches.hpp>

#include <algorithm>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Takes the batches that a user's planner returns for a window, checks them, and counts what they leave out.
class returned_batches {
public:
    /// Without lengths every sample has length 0.
    returned_batches(order const& window, std::optional<column> lengths)
        : lengths_(std::move(lengths)), samples_(window.size()), order_digest_(window.source().digest()) {
        fill(window, 0, samples_);
        std::ranges::sort(samples_);
    }

    template <integer Sample>
    void add(Sample sample) {
        if (is_negative(sample)) fail<data_error>("make_planner: a batch holds ", +sample, "; indices are 0 or more");
        add(piece{count(sample), 0, length_of_known(count(sample))});
    }

    void add(piece const& part) {
        std::uint64_t const length = length_of_known(part.sample);
        check_length_limit(part.sample, length, "make_planner");
        if (part.offset > length || part.length > length - part.offset || (part.length == 0 && length != 0))
            fail<data_error>("make_planner: a batch holds ", part.length, " tokens from offset ", part.offset,
                             " of sample ", part.sample, ", which has ", length,
                             "; give pieces that lie within their samples and are not empty");
        check_piece_limit(pieces_.size() + 1, "make_planner");
        pieces_.push_back(part);
    }

    void end_batch() {
        if (pieces_.size() == batched_) fail<data_error>("make_planner: a batch is empty; leave it out");
        runs_.push_back({1, static_cast<std::uint32_t>(pieces_.size() - batched_)});
        batched_ = pieces_.size();
    }

    std::shared_ptr<batch_list const> finish(bool allow_loss) && {
        slot_store store;
        digest contents;
        index highest = 0;
        std::uint64_t longest = 0;
        for (batch_run const& run : runs_) contents.add(run.size);
        for (piece const& part : pieces_) {
            contents.add(part.sample).add(part.offset).add(part.length);
            highest = std::max(highest, part.sample);
            longest = std::max(longest, part.length);
            if (part.offset != 0) store.offsets.resize(pieces_.size());
        }
        store.slots = pair_array(pieces_.size(), slot_shape(highest, longest, "make_planner"));
        for (std::size_t k = 0; k < pieces_.size(); ++k) {
            store.slots.pairs().set(k, pieces_[k].sample, pieces_[k].length);
            if (pieces_[k].offset != 0) store.offsets[k] = static_cast<std::uint32_t>(pieces_[k].offset);
        }
        std::ranges::sort(pieces_, {}, &piece::sample);
        auto next = pieces_.begin();
        for (auto first = samples_.begin(), end = first; first != samples_.end(); first = end) {
            auto const own = next;
            while (end != samples_.end() && *end == *first) ++end;
            while (next != pieces_.end() && next->sample == *first) ++next;
            store.lost += losses_of(*first, static_cast<std::uint64_t>(end - first), {own, next}, allow_loss);
        }
        store.digests = {samples_.size(), order_digest_, contents.value()};
        return std::make_shared<slot_batches>(std::move(store), runs_, std::nullopt);
    }

private:
    std::uint64_t length_of(index sample) const { return lengths_ ? lengths_->at(sample, "lengths") : 0; }

    std::uint64_t length_of_known(index sample) const {
        if (!std::ranges::binary_search(samples_, sample))
            fail<data_error>("make_planner: a batch holds sample ", sample,
                             ", which is not in its window; return the window's values, not positions in it");
        return length_of(sample);
    }

    /// The fewest and the most pieces that hold any one token of a sample.
    static std::pair<std::uint64_t, std::uint64_t> coverage(std::span<piece const> pieces, std::uint64_t length) {
        if (std::ranges::all_of(pieces, [length](piece const& part) { return part.length == length; }))
            return {pieces.size(), pieces.size()};
        std::vector<std::pair<std::uint64_t, bool>> edges; // An offset, and whether a piece starts there.
        for (piece const& part : pieces) {
            edges.emplace_back(part.offset, true);
            edges.emplace_back(part.offset + part.length, false);
        }
        std::ranges::sort(edges);
        std::uint64_t fewest = edges.back().first < length ? 0 : pieces.size();
        std::uint64_t most = 0;
        std::uint64_t open = 0;
        std::uint64_t reached = 0;
        for (auto const& [offset, starts] : edges) {
            if (offset > reached) fewest = std::min(fewest, open);
            reached = offset;
            open = starts ? open + 1 : open - 1;
            most = std::max(most, open);
        }
        return {fewest, most};
    }

    /// The window holds the sample `copies` times.
    losses losses_of(index sample, std::uint64_t copies, std::span<piece const> pieces, bool allow_loss) const {
        std::uint64_t const length = length_of(sample);
        auto const [whole, begun] = coverage(pieces, length);
        if (begun > copies)
            fail<data_error>("make_planner: sample ", sample, ", or some of its tokens, is in the batches ", begun,
                             " times but in the window ", copies, " times; deliver each position once");
        if (whole < copies && !allow_loss)
            fail<data_error>("make_planner: sample ", sample, ", or some of its tokens, is in no batch; ",
                             "deliver it, or set allow_loss");
        std::uint64_t cut_off = begun * length;
        for (piece const& part : pieces) cut_off -= part.length;
        return {copies - begun, checked_multiply(copies - begun, length, "the sum of skipped tokens"), begun - whole,
                cut_off, std::min<std::uint64_t>(begun, pieces.size() - begun)};
    }

    std::optional<column> lengths_;
    std::vector<index> samples_; // Sorted.
    std::uint64_t order_digest_;
    std::vector<piece> pieces_;
    std::vector<batch_run> runs_;
    std::size_t batched_ = 0;
};

} // namespace dataparallel::detail
