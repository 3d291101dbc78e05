#pragma once

#include <dataparallel/plan/plan.hpp>

#include <functional>

namespace dataparallel {

/// The work of a batch, in any integer unit. It must give the same result on every rank and in every run.
using batch_cost = std::function<count(batch_view const&)>;

/// The work of a sample of some length, under the same terms. Any thread may call it.
using length_cost = std::function<count(std::uint64_t length)>;

namespace cost {

/// Tokens, with padding and alignment. Without lengths, the number of samples.
inline count linear(batch_view const& batch) { return batch.has_lengths() ? batch.padded_tokens() : batch.size(); }

/// The sum of squared lengths, with padding and alignment: the work of attention. Without lengths, the number of
/// samples.
inline count quadratic(batch_view const& batch) {
    constexpr std::string_view what = "a batch's quadratic cost";
    if (!batch.has_lengths()) return batch.size();
    if (batch.layout() == batch_layout::padded) {
        std::uint64_t const tokens = batch.padded_tokens();
        return detail::checked_multiply(tokens, tokens / batch.sequences(), what);
    }
    std::uint64_t total = 0;
    for (piece const part : batch.pieces())
        detail::for_each_sequence(batch.context(), part, [&](piece const& sequence) {
            std::uint64_t const length = detail::round_up(sequence.length, batch.multiple_of());
            total = detail::checked_add(total, detail::checked_multiply(length, length, what), what);
        });
    return total;
}

/// For `divide`: 6 x width x n + n^2, in proportion to a dense transformer's arithmetic on n tokens. A layer takes
/// 24 n width^2 operations in its matrices and 4 n^2 width in attention. Pass twice the width if your attention
/// skips the masked half.
inline length_cost transformer(count width) {
    constexpr std::string_view what = "a transformer's cost";
    std::uint64_t const per_token =
        detail::checked_multiply(6, detail::require_positive(width, "cost::transformer: width"), what);
    return [per_token, what](std::uint64_t length) {
        return detail::checked_multiply(length, detail::checked_add(per_token, length, what), what);
    };
}

} // namespace cost

namespace detail {

inline void require_cost(batch_cost const& cost, std::string_view who) {
    if (!cost) fail<config_error>(who, ": cost is empty; use cost::linear, cost::quadratic or a function of a batch");
}

} // namespace detail

/// The first of the batches that cost most. Run it before training, to find out at once whether memory suffices.
inline batch_view costliest_batch(plan const& input, batch_cost const& cost = cost::quadratic) {
    detail::require_cost(cost, "costliest_batch");
    if (input.empty()) detail::fail<config_error>("costliest_batch: the plan has no steps");
    batch_view costliest = input[0][0];
    std::uint64_t most = 0;
    detail::for_each_batch(input, [&](batch_view const& batch) {
        if (std::uint64_t const work = cost(batch); work > most) {
            most = work;
            costliest = batch;
        }
    });
    return costliest;
}

/// The batch would outlive its plan, so give the plan a name.
inline batch_view costliest_batch(plan&& input, batch_cost const& cost = {}) = delete;

} // namespace dataparallel
