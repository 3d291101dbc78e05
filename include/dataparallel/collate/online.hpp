#pragma once

// Dividing samples that exist only in the ranks' memory, such as the rollouts of reinforcement learning.

#include <dataparallel/collate/detail/online_division.hpp>
#include <dataparallel/comm/all_to_all.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

/// This rank's batches of a step from `divide_online`, with the samples that they hold. A batch lists samples by their
/// number in the step: those of rank 0 come first, in its order, then those of rank 1, and so on. Copies share it all,
/// and its batches are valid while any copy is.
template <class Sample>
class online_step : public step_view {
public:
    /// For the library's own use. `arrived[r]` has what rank `r` sent.
    online_step(std::shared_ptr<detail::online_division const> division, std::vector<std::string> arrived)
        : step_view(division->step_of(division->rank())), division_(std::move(division)) {
        auto held = std::make_shared<contents>();
        held->numbers = division_->needed_by(division_->rank(), 0, division_->first_of(arrived.size()));
        auto next = held->numbers.begin();
        for (std::size_t sender = 0; sender < arrived.size(); ++sender) {
            detail::object_reader archive(arrived[sender], static_cast<int>(sender));
            for (; next != held->numbers.end() && *next < division_->first_of(sender + 1); ++next)
                archive(held->samples.emplace_back());
            archive.expect_end();
            std::string().swap(arrived[sender]);
        }
        contents_ = std::move(held);
    }

    /// A whole sample of one of this rank's batches: `sample(batch[k])`.
    Sample const& sample(index number) const {
        auto const& numbers = contents_->numbers;
        auto const found = std::ranges::lower_bound(numbers, number);
        if (found == numbers.end() || *found != number)
            detail::fail<config_error>("online_step: sample ", number, " is in none of this rank's batches; pass ",
                                       "batch[k] of a batch of this step");
        return contents_->samples[static_cast<std::size_t>(found - numbers.begin())];
    }

    /// For the library's own use.
    detail::online_division const& division() const { return *division_; }

private:
    struct contents {
        std::vector<index> numbers; ///< ascending
        std::deque<Sample> samples; ///< not a vector, which has no references to `bool`
    };

    std::shared_ptr<detail::online_division const> division_;
    std::shared_ptr<contents const> contents_;
};

/// Collective. Makes one step of the samples that the ranks hold, any number on each, and divides it as `divide` does.
/// Each sample travels only to the ranks whose batches hold it. The `rank` and `ranks` of `options` come from `comm`,
/// and its columns have an entry for each of this rank's samples. Whatever is wrong on one rank is thrown on all.
template <communicator C, std::ranges::random_access_range Samples>
    requires std::ranges::sized_range<Samples> && sendable<std::ranges::range_value_t<Samples>>
[[nodiscard]] auto divide_online(C&& comm, Samples&& samples, online_columns const& columns,
                                 divide_options const& options) {
    using given = std::ranges::range_value_t<Samples>;
    using sample = detail::received_t<given>;
    any_communicator const ranks(comm); // NOLINT(performance-unnecessary-copy-initialization): comm has any type
    return run_together(ranks, [&] {
        check_agreement(ranks, detail::to_hex(detail::signature_of<sample>()),
                        "the type of the samples in divide_online");
        auto division =
            std::make_shared<detail::online_division const>(ranks, std::ranges::size(samples), columns, options);
        index const first = division->first_of(division->rank());
        std::vector<std::string> parts(division->ranks());
        for (std::size_t receiver = 0; receiver < parts.size(); ++receiver) {
            detail::object_writer archive;
            for (index const number : division->needed_by(receiver, first, division->first_of(division->rank() + 1))) {
                auto&& one =
                    std::ranges::begin(samples)[static_cast<std::ranges::range_difference_t<Samples>>(number - first)];
                archive(detail::content_as<given>(one));
            }
            parts[receiver] = std::move(archive.bytes);
        }
        auto arrived = all_to_all(ranks, std::move(parts));
        return online_step<sample>(std::move(division), std::move(arrived));
    });
}

namespace detail {

template <class Results>
using batch_result_t = std::ranges::range_value_t<std::ranges::range_reference_t<Results const>>;

template <class Results>
concept results_by_batch =
    std::ranges::sized_range<Results const> &&
    std::ranges::sized_range<std::ranges::range_reference_t<Results const>> && sendable<batch_result_t<Results>>;

/// For each rank, the results that it is due, each after the number that it has for the sample.
template <class Results>
std::vector<std::string> address_results(step_view const& step, online_division const& division, Results const& results,
                                         bool from_whole_group) {
    if (std::cmp_not_equal(std::ranges::size(results), step.size()))
        fail<data_error>("send_back: there are results for ", std::ranges::size(results), " batches but the step has ",
                         step.size(), "; give a list for each batch, if only an empty one for filler");
    std::vector<object_writer> archives(division.ranks());
    std::uint64_t slot = 0;
    for (auto&& values : results) {
        batch_view const batch = step[slot++];
        if (batch.is_filler() || (batch.cp_shard().rank != 0 && !from_whole_group)) continue;
        if (std::cmp_not_equal(std::ranges::size(values), batch.size()))
            fail<data_error>("send_back: batch ", slot - 1, " has ", batch.size(), " samples but ",
                             std::ranges::size(values), " results; give one for each sample");
        std::uint64_t k = 0;
        for (auto&& value : values) {
            index const sample = batch[k++];
            std::size_t const holder = division.holder_of(sample);
            archives[holder](sample - division.first_of(holder), content_as<batch_result_t<Results>>(value));
        }
    }
    std::vector<std::string> parts(archives.size());
    for (std::size_t holder = 0; holder < parts.size(); ++holder) parts[holder] = std::move(archives[holder].bytes);
    return parts;
}

/// Without `combine`, only the first rank of a CP group sends.
template <class Result, class Results>
std::vector<Result> return_results(any_communicator const& comm, step_view const& step, online_division const& division,
                                   Results const& results, std::function<Result(Result, Result)> const& combine) {
    return run_together(comm, [&] {
        if (std::cmp_not_equal(comm.rank(), division.rank()) || std::cmp_not_equal(comm.size(), division.ranks()))
            fail<config_error>("send_back: the step is that of rank ", division.rank(), " of ", division.ranks(),
                               ", but the communicator is rank ", comm.rank(), " of ", comm.size(),
                               "; pass the one that divide_online was given");
        check_agreement(comm,
                        message("step ", to_hex(division.digest()), ", results of type ",
                                to_hex(signature_of<Result>()), combine ? ", combined" : ""),
                        "the arguments of send_back");
        auto const arrived = all_to_all(comm, address_results(step, division, results, static_cast<bool>(combine)));

        std::vector<std::optional<Result>> found(division.first_of(division.rank() + 1) -
                                                 division.first_of(division.rank()));
        for (std::size_t sender = 0; sender < arrived.size(); ++sender) {
            for (object_reader archive(arrived[sender], static_cast<int>(sender)); !archive.has_ended();) {
                index place = 0;
                Result value{};
                archive(place, value);
                if (place >= found.size() || (found[place] && !combine))
                    fail<comm_error>("send_back: the message from rank ", sender, " is corrupt: it names sample ",
                                     place);
                auto& total = found[place];
                total = total ? combine(std::move(*total), std::move(value)) : std::move(value);
            }
        }
        std::vector<Result> in_order;
        in_order.reserve(found.size());
        for (auto& value : found) {
            if (!value) fail<comm_error>("send_back: a message is corrupt: sample ", in_order.size(), " has no result");
            in_order.push_back(std::move(*value));
        }
        return in_order;
    });
}

} // namespace detail

/// Collective. `results[j][k]` belongs to sample `step[j][k]`. Returns one result for each sample that this rank gave
/// to `divide_online`, in that order. The results of filler are ignored, and so are those of a batch on all but the
/// first rank of its CP group. Whatever is wrong on one rank is thrown on all.
template <communicator C, class Sample, detail::results_by_batch Results>
[[nodiscard]] auto send_back(C&& comm, online_step<Sample> const& step, Results const& results) {
    using result = detail::received_t<detail::batch_result_t<Results>>;
    return detail::return_results<result>(any_communicator(comm), step, step.division(), results, {});
}

/// The same where each rank of a CP group has a part of the result, such as a sum over its slice. A sample's parts are
/// folded by `combine(so_far, next)`, in the order of the group's ranks.
template <communicator C, class Sample, detail::results_by_batch Results, class Combine,
          class Result = detail::received_t<detail::batch_result_t<Results>>>
    requires std::is_invocable_r_v<Result, Combine&, Result, Result>
[[nodiscard]] std::vector<Result> send_back(C&& comm, online_step<Sample> const& step, Results const& results,
                                            Combine combine) {
    return detail::return_results<Result>(any_communicator(comm), step, step.division(), results, std::ref(combine));
}

} // namespace dataparallel
