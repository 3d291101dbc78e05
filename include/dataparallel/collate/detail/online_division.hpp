#pragma once

// What the online division works out without looking at the samples themselves.

#include <dataparallel/collate/online_columns.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/divide.hpp>
#include <dataparallel/plan/prompts.hpp>
#include <dataparallel/plan/sequence_lengths.hpp>
#include <dataparallel/plan/steps.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace dataparallel::detail {

/// The columns of one rank's samples, or of all. Costs and amounts that are not given are empty.
struct online_table {
    /// Each sample's sequences; one, unless `has_sequences`.
    std::vector<std::vector<std::uint64_t>> lengths;
    bool has_sequences = false;
    /// Each sample's trained spans, as their first token and their end. Empty if all tokens are trained on.
    std::vector<std::vector<std::pair<std::uint64_t, std::uint64_t>>> spans;
    std::vector<std::uint64_t> costs;
    std::vector<std::vector<std::uint64_t>> amounts;

    void serialize(auto& archive) { archive(lengths, has_sequences, spans, costs, amounts); }

    void append(online_table const& more) {
        auto const add = [](auto& to, auto const& from) { to.insert(to.end(), from.begin(), from.end()); };
        if (!more.spans.empty()) train_on_the_rest();
        add(spans, more.spans);
        add(lengths, more.lengths);
        if (!spans.empty()) train_on_the_rest();
        has_sequences = has_sequences || more.has_sequences;
        add(costs, more.costs);
        amounts.resize(more.amounts.size());
        for (std::size_t budget = 0; budget < amounts.size(); ++budget) add(amounts[budget], more.amounts[budget]);
    }

    column length_column() const {
        if (has_sequences) return sequence_lengths(lengths);
        std::vector<std::uint64_t> each;
        each.reserve(lengths.size());
        for (auto const& sample : lengths) each.push_back(sample.front());
        return each;
    }

private:
    void train_on_the_rest() { spans.resize(lengths.size(), {{0, end_of_any_sample}}); }
};

/// One step, made of the samples of all ranks in rank order, and divided by `divide`.
class online_division {
public:
    /// Collective, inside `run_together`. This rank holds `held` samples.
    online_division(any_communicator const& comm, std::uint64_t held, online_columns const& columns,
                    divide_options options)
        : rank_(static_cast<std::size_t>(comm.rank())) {
        if (data_shard const given{options.rank, options.ranks};
            given != data_shard{} && given != data_shard{comm.rank(), comm.size()})
            fail<config_error>(who, ": the options say rank ", given.rank, " of ", given.ranks,
                               ", but the communicator is rank ", comm.rank(), " of ", comm.size(),
                               "; leave them unset, and pass the communicator of the ranks that share the step");
        options.rank = comm.rank();
        options.ranks = comm.size();
        std::string const settings = describe(options);
        check_agreement(comm, settings, "the options of divide_online");

        online_table all;
        for (online_table const& part : all_gather(comm, own_table(held, columns, options))) {
            all.append(part);
            starts_.push_back(all.lengths.size());
        }
        if (auto const* const function = std::get_if<length_cost>(&options.sample_cost); function && *function) {
            for (auto const& sample : all.lengths) {
                std::uint64_t& cost = all.costs.emplace_back();
                for (std::uint64_t const length : sample)
                    cost = checked_add(cost, (*function)(length), "a sample's cost");
            }
            check_agreement(comm, all.costs, "the costs that sample_cost gives in divide_online");
        }
        digest_ = digest_of(settings, digest_of_bytes(encode(starts_)), digest_of_bytes(encode(all)));
        if (!all.lengths.empty()) divide_step(std::move(all), std::move(options));
    }

    std::size_t rank() const { return rank_; }
    std::size_t ranks() const { return starts_.size() - 1; }
    /// The same on all ranks.
    std::uint64_t digest() const { return digest_; }

    /// A rank holds the samples from its first to the next rank's first.
    index first_of(std::size_t holder) const { return starts_[holder]; }
    std::size_t holder_of(index sample) const {
        return static_cast<std::size_t>(std::ranges::upper_bound(starts_, sample) - starts_.begin()) - 1;
    }

    /// It is valid while this object lives.
    step_view step_of(std::size_t receiver) const {
        return divided_.empty() ? step_view(divided_.whole().state(), 0) : divided_.for_rank(receiver)[0];
    }

    /// The samples in [first, end) that a rank's batches hold, filler included: ascending, and each once.
    std::vector<index> needed_by(std::size_t receiver, index first, index end) const {
        std::vector<index> samples;
        for (batch_view const batch : step_of(receiver))
            for (index const sample : batch)
                if (sample >= first && sample < end) samples.push_back(sample);
        std::ranges::sort(samples);
        samples.erase(std::unique(samples.begin(), samples.end()), samples.end());
        return samples;
    }

private:
    static constexpr std::string_view who = "divide_online";

    static std::string describe(divide_options const& options) {
        std::string text =
            message("max_tokens=", options.max_tokens, " max_cp=", options.max_cp, " multiple_of=", options.multiple_of,
                    options.layout == batch_layout::packed ? " packed" : " padded");
        if (options.max_samples != no_limit) text += message(" max_samples=", options.max_samples);
        auto const* const function = std::get_if<length_cost>(&options.sample_cost);
        text += function == nullptr ? " sample_cost=column" : *function ? " sample_cost=function" : "";
        for (sample_budget const& budget : options.budgets) text += message(" limit=", budget.limit);
        return text;
    }

    /// Checks here that the samples fit, so that an error gives the holder's own number for one that does not.
    static online_table own_table(std::uint64_t held, online_columns const& columns, divide_options const& options) {
        division_rules const rules = rules_of(options, who);
        rules.check_step(held);
        auto const require_each = [held](std::uint64_t entries, std::string const& name) {
            if (entries != held)
                fail<config_error>(who, ": there are ", held, " samples but ", name, " has ", entries,
                                   " entries; give one for each sample that this rank holds");
        };
        auto const read = [&](column const& values, std::string const& name) {
            require_each(values.size(), name);
            std::vector<std::uint64_t> entries(held);
            values.fill(0, entries, name);
            return entries;
        };
        auto const largest = [](std::vector<std::uint64_t> const& values) {
            return static_cast<std::size_t>(std::ranges::max_element(values) - values.begin());
        };
        online_table table;
        std::vector<std::uint64_t> const lengths = read(columns.lengths, "lengths");
        if (held != 0) rules.least_cp(largest(lengths), lengths[largest(lengths)]);
        batch_context const own{.sequences = columns.lengths.sequences()};
        table.has_sequences = own.sequences != nullptr;
        table.lengths.resize(held);
        for (index sample = 0; sample < held; ++sample)
            for_each_sequence(own, {sample, 0, lengths[sample]},
                              [&](piece const& sequence) { table.lengths[sample].push_back(sequence.length); });
        if (columns.prompts.size() != 0 && columns.spans.source())
            fail<config_error>(who, ": there are both prompts and spans; leave the prompts out of the spans instead");
        span_column const spans =
            columns.prompts.size() != 0 ? spans_after(read(columns.prompts, "prompts")) : columns.spans;
        if (spans.source()) require_each(spans.size(), "spans");
        table.spans.resize(spans.size());
        for (index sample = 0; sample < spans.size(); ++sample)
            spans.source()->for_each(
                sample, [&](std::uint64_t first, std::uint64_t end) { table.spans[sample].emplace_back(first, end); });
        if (auto const* const costs = std::get_if<column>(&options.sample_cost))
            table.costs = read(*costs, "sample_cost");
        for (std::size_t budget = 0; budget < options.budgets.size(); ++budget) {
            auto const& amounts =
                table.amounts.emplace_back(read(options.budgets[budget].amounts, message("budgets[", budget, ']')));
            if (held != 0) rules.check_amount(largest(amounts), budget, amounts[largest(amounts)]);
        }
        return table;
    }

    void divide_step(online_table all, divide_options options) {
        std::uint64_t const size = all.lengths.size();
        plan whole = indices(size) | steps(all.length_column(), {.samples = size});
        if (!all.spans.empty())
            whole = whole | train_on(span_column::computed(
                                size, [spans = std::move(all.spans)](index sample, span_visitor visitor) {
                                    for (auto const& [first, end] : spans[sample]) visitor(first, end);
                                }));
        if (!all.costs.empty()) options.sample_cost = column(std::move(all.costs));
        for (std::size_t budget = 0; budget < options.budgets.size(); ++budget)
            options.budgets[budget].amounts = std::move(all.amounts[budget]);
        divided_ = whole | divide(std::move(options));
    }

    std::size_t rank_;
    std::vector<index> starts_{0};
    std::uint64_t digest_ = 0;
    dealt_view divided_; ///< of one step, or of none if no rank has a sample
};

} // namespace dataparallel::detail
