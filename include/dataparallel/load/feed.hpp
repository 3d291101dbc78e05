#pragma once

// Needs the CMake component `loader`.

#include <dataparallel/load/detail/feed_core.hpp>
#include <dataparallel/load/detail/feed_types.hpp>
#include <dataparallel/load/feed_options.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

namespace dataparallel {

/// Gives every rank of a mesh its batches of all epochs, ready to train on: owners load, their peers receive, and
/// context-parallel ranks get their slice. It is a single-pass range of `fed_batch<Data>`, of the same length on every
/// rank. One thread at a time may call it. In a forked child every call throws.
template <class Data>
class feed : public detail::next_range<feed<Data>, fed_batch<Data>> {
public:
    /// Collective over the whole job, whose communicator `comm` is. A named one must outlive the feed.
    /// - `source` is a record source, or a function that opens one, as `open_on_owners` takes it.
    /// - `plan_of(epoch)` or `plan_of(source, epoch)` returns the whole job's plan. Only owners call it.
    /// - That, `transform`, `collate` and `make_state` are otherwise as for a `loader`.
    template <class PlanOf, class Source, class Transform, detail::not_feed_options Collate,
              class MakeState = detail::no_worker_state>
    feed(any_communicator comm, mesh const& shape, PlanOf plan_of, Source source, Transform transform, Collate collate,
         feed_options const& options = {}, MakeState make_state = {}) {
        if constexpr (detail::feed_types<PlanOf, Source, Transform, Collate, MakeState>::fit) {
            std::optional<detail::opened_t<Source>> opened;
            auto const open = [&](any_communicator& owners) { opened.emplace(detail::open_source(source, owners)); };
            auto const make_loader = [&](feed_options const& complete, loader_options for_loader) {
                auto& records = opened.value(); // NOLINT(bugprone-unchecked-optional-access): owners have opened it
                auto plans = detail::checked_for_mesh(detail::plans_by_epoch(std::move(plan_of), records),
                                                      detail::options_in(collate), shape, complete);
                return loader<Data>(std::move(plans), std::move(records), std::move(transform), std::move(collate),
                                    std::move(for_loader), std::move(make_state));
            };
            core_.reset(new detail::feed_core<Data>(std::move(comm), shape, options, open,
                                                    detail::opens_together<Source>, make_loader));
        }
    }

    /// Without a transform.
    template <class PlanOf, class Source, detail::not_feed_options Collate>
    feed(any_communicator comm, mesh const& shape, PlanOf plan_of, Source source, Collate collate,
         feed_options const& options = {})
        : feed(std::move(comm), shape, std::move(plan_of), std::move(source), std::identity(), std::move(collate),
               options) {}

    /// For records that are tokens, with the collation `collate_tokens<>()`.
    template <class PlanOf, class Source>
    feed(any_communicator comm, mesh const& shape, PlanOf plan_of, Source source, feed_options const& options = {})
        : feed(std::move(comm), shape, std::move(plan_of), std::move(source), collate_tokens<>(), options) {}

    /// The next batch, or nothing after the last. It is collective: over the whole job for the first batch of a step,
    /// and otherwise among the ranks that share a loader. A step begins only once every owner has loaded all its
    /// batches; if one fails, every rank throws instead, and again on each later call.
    std::optional<fed_batch<Data>> next() { return core().next(); }

    /// Counts the steps whose last batch has been taken. It is the same on all ranks that have taken as many, resumes
    /// on any mesh, and stays right after an error. It does not communicate.
    dataparallel::checkpoint checkpoint() const { return core().place(); }

    /// Of this rank's loader; zeros where it has none.
    loader_stats stats() const { return core().stats(); }

private:
    detail::feed_core<Data>& core() const { return detail::os::unless_inherited(core_, "feed"); }

    detail::os::process_bound<detail::feed_core<Data>> core_;
};

template <class PlanOf, class Source, class Transform, detail::not_feed_options Collate,
          class MakeState = detail::no_worker_state>
feed(any_communicator, mesh, PlanOf, Source, Transform, Collate, feed_options = {}, MakeState = {})
    -> feed<detail::fed_data_t<PlanOf, Source, Transform, Collate, MakeState>>;

template <class PlanOf, class Source, detail::not_feed_options Collate>
feed(any_communicator, mesh, PlanOf, Source, Collate, feed_options = {})
    -> feed<detail::fed_data_t<PlanOf, Source, std::identity, Collate>>;

template <class PlanOf, class Source>
feed(any_communicator, mesh, PlanOf, Source, feed_options = {})
    -> feed<detail::fed_data_t<PlanOf, Source, std::identity, collate_tokens<>>>;

} // namespace dataparallel
