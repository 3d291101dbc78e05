#pragma once

#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/comm/collectives.hpp>
#include <dataparallel/comm/reduce.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace dp = dataparallel;

/// Token 0 stands for whatever is not a letter, and 1 to 26 for a to z.
inline constexpr std::size_t alphabet = 27;
using row = std::array<double, alphabet>;

inline void add(row& to, row const& from, double factor = 1) {
    for (std::size_t token = 0; token < alphabet; ++token) to[token] += factor * from[token];
}

/// For each slot of a slice, the sum of `values` up to it in its sequence, or with `backwards` from it on. The rest of
/// the sequence lies on the other ranks of `group`, so this is where they must talk, as they do in attention.
inline std::vector<row> running_sums(dp::any_communicator const& group, std::span<std::int32_t const> offsets,
                                     std::vector<row> values, bool backwards) {
    std::vector<row> whole(dp::count(offsets.back()));
    int rank = 0;
    for (auto const& slice : dp::all_gather(group, values))
        dp::cp_unslice(slice, offsets, whole, {rank++, group.size()});
    auto const plus = [](row sum, row const& next) { return add(sum, next), sum; };
    for (std::size_t k = 1; k < offsets.size(); ++k) {
        auto const one = std::span(whole).subspan(dp::count(offsets[k - 1]), dp::count(offsets[k] - offsets[k - 1]));
        if (backwards)
            std::partial_sum(one.rbegin(), one.rend(), one.rbegin(), plus);
        else
            std::partial_sum(one.begin(), one.end(), one.begin(), plus);
    }
    dp::cp_slice(whole, offsets, values, {group.rank(), group.size()});
    return values;
}

/// Predicts the next letter. Its logits are a row for the last token, plus the mean of a row for each token so far.
/// Every rank holds all weights.
class context_model {
public:
    row const& context_of(std::int64_t token) const { return weights_[alphabet + dp::count(token)]; }

    /// `context` is the sum of `context_of` the `length` tokens so far, of which `last` is one.
    row probabilities(std::int64_t last, row const& context, std::int64_t length) const {
        row odds = weights_[dp::count(last)];
        add(odds, context, 1 / static_cast<double>(length));
        for (double& value : odds) value = std::exp(value);
        row shares{};
        add(shares, odds, 1 / std::accumulate(odds.begin(), odds.end(), 0.0));
        return shares;
    }

    /// Collective in the batch's CP group. Returns each sequence's summed cross-entropy on this slice of a packed
    /// batch, and adds `factors[sequence]` times that to the step's loss and gradient.
    template <class Slice>
    std::vector<double> backward(dp::any_communicator const& group, Slice const& slice,
                                 std::vector<double> const& factors) {
        std::size_t const slots = slice.tokens.size();
        std::vector<row> contexts(slots);
        for (std::size_t slot = 0; slot < slots; ++slot) contexts[slot] = context_of(slice.tokens[slot]);
        contexts = running_sums(group, slice.padded_offsets, std::move(contexts), false);

        std::vector<double> losses(factors.size());
        std::vector<row> slopes(slots); // of the loss, by `contexts`
        for (std::size_t slot = 0; slot < slots; ++slot) {
            if (slice.labels[slot] < 0) continue;
            std::size_t const sequence = dp::count(slice.segments[slot] - 1);
            std::int64_t const length = slice.positions[slot] + 1;
            row error = probabilities(slice.tokens[slot], contexts[slot], length);
            losses[sequence] -= std::log(error[dp::count(slice.labels[slot])]--);
            add(gradient_[dp::count(slice.tokens[slot])], error, factors[sequence]);
            add(slopes[slot], error, factors[sequence] / static_cast<double>(length));
        }
        slopes = running_sums(group, slice.padded_offsets, std::move(slopes), true);
        for (std::size_t slot = 0; slot < slots; ++slot)
            add(gradient_[alphabet + dp::count(slice.tokens[slot])], slopes[slot]);
        loss_ += std::inner_product(losses.begin(), losses.end(), factors.begin(), 0.0);
        return losses;
    }

    /// Collective. Averages the step's gradient over all ranks and descends it. Returns it, followed by the loss.
    std::vector<double> update(dp::any_communicator const& comm, double rate) {
        std::vector<double> mean = joined(std::exchange(gradient_, {}));
        mean.push_back(std::exchange(loss_, 0));
        dp::all_reduce(comm, mean, dp::op::mean);
        for (std::size_t at = 0; at + 1 < mean.size(); ++at) weights_[at / alphabet][at % alphabet] -= rate * mean[at];
        return mean;
    }

    std::vector<double> state() const { return joined(weights_); }

    void restore(std::vector<double> const& saved) {
        if (saved.size() != weights_.size() * alphabet) throw std::runtime_error("the saved model is of another size");
        for (std::size_t at = 0; at < saved.size(); ++at) weights_[at / alphabet][at % alphabet] = saved[at];
    }

private:
    using table = std::array<row, 2 * alphabet>;

    static std::vector<double> joined(table const& rows) {
        std::vector<double> all;
        for (row const& one : rows) all.insert(all.end(), one.begin(), one.end());
        return all;
    }

    table weights_{};
    table gradient_{};
    double loss_ = 0;
};
