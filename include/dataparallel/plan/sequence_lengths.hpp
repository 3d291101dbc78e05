#pragma once

#include <dataparallel/order/span_column.hpp>
#include <dataparallel/plan/batch_view.hpp>

#include <cstdint>
#include <ranges>
#include <utility>
#include <vector>

namespace dataparallel {

/// The lengths of samples that are several sequences end to end, such as a preference pair or a group of rollouts:
/// `lengths[sample]` lists those of its sequences. Give the result to a planner. A sample then stays in one batch, and
/// each of its sequences is aligned, budgeted and collated for itself. As a column it has each sample's sum.
/// A container is copied, and a view is held.
template <detail::range_of_lists Lists>
    requires detail::integer<detail::list_entry_t<Lists>>
[[nodiscard]] column sequence_lengths(Lists&& lengths) {
    auto const visit_list = [](auto&& list, index sample, detail::span_visitor visitor) {
        if (std::ranges::begin(list) == std::ranges::end(list))
            detail::fail<data_error>("sequence_lengths: sample ", sample,
                                     " has no sequence; give it one, or remove it");
        std::uint64_t first = 0;
        for (detail::list_entry_t<Lists> const length : list) {
            if (detail::is_negative(length))
                detail::fail<data_error>("sequence_lengths: sample ", sample, " has a sequence of length ", +length,
                                         "; it must be 0 or more");
            std::uint64_t const end = detail::checked_add(first, count(length), "a sample's tokens");
            visitor(std::exchange(first, end), end);
        }
    };
    auto const size = static_cast<std::uint64_t>(std::ranges::size(lengths));
    auto const sequences = detail::spans_of_lists(std::forward<Lists>(lengths), "lengths", visit_list);
    column sums = column::computed(size, [sequences](index sample) {
        std::uint64_t sum = 0;
        sequences->for_each(sample, [&sum](std::uint64_t /*first*/, std::uint64_t end) { sum = end; });
        return sum;
    });
    sums.set_sequences(sequences);
    return sums;
}

/// The sequences of piece `k` of a batch, counted from the piece's start, for a collation of your own.
[[nodiscard]] inline std::vector<token_span> sequence_spans(batch_view const& batch, std::uint64_t k) {
    std::vector<token_span> spans;
    piece const part = batch.pieces()[k];
    detail::for_each_sequence(batch.context(), part, [&](piece const& sequence) {
        spans.push_back({sequence.offset - part.offset, sequence.length});
    });
    return spans;
}

} // namespace dataparallel
