#pragma once

// Needs the CMake component `loader`.

#include <dataparallel/collate/load_context.hpp>
#include <dataparallel/load/detail/loader_core.hpp>
#include <dataparallel/load/detail/typed_maker.hpp>
#include <dataparallel/load/loader_options.hpp>
#include <dataparallel/os/process_bound.hpp>
#include <dataparallel/plan/detail/next_range.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel {

/// A collated batch and its place in the run. It may outlive its loader.
template <class Data>
struct loaded_batch {
    Data data;
    std::uint64_t epoch = 0;
    step_view step;   ///< With the counts of the whole job.
    batch_view batch; ///< As planned, so with the bad records too.
    bool ends_step = true;
    std::vector<bad_record> bad;
    dataparallel::plan plan; ///< The epoch's, which keeps `step` and `batch` valid.

    /// Whether it is there only to keep the ranks in step, and must weigh nothing.
    bool is_filler() const { return batch.is_filler(); }
    /// Whether it is this rank's last batch of the epoch.
    bool ends_epoch() const { return ends_step && step.number() == plan[plan.size() - 1].number(); }
};

/// Delivers one rank's batches of all epochs, in the plans' sequence, and reads and prepares them ahead on its threads.
/// It is a single-pass range of `loaded_batch<Data>`. One thread at a time may call it.
/// In a forked child every call throws.
template <class Data>
class loader : public detail::next_range<loader<Data>, loaded_batch<Data>> {
public:
    /// - `plan_of(epoch)` returns the whole job's plan. It is called once for each epoch, in order, and on a worker,
    ///   so it must not use a communicator. Without a timeout, the first call is on this thread. See also
    ///   `plan_on_caller`.
    /// - `source` is a `record_source`.
    /// - `transform(record[, sample_context[, state]])` returns a sample, which may be a view of the record.
    /// - `collate(std::span<Sample>[, load_context[, state]])` returns the `Data`, which must not be such a view.
    /// - `make_state(worker)` runs on each worker's thread before its first batch.
    ///
    /// Several workers call `transform` and `collate` at once.
    template <class Source, class Transform, class Collate, class MakeState = detail::no_worker_state,
              class PlanOf = std::function<plan(std::uint64_t)>>
    loader(PlanOf plan_of, Source source, Transform transform, Collate collate, loader_options options = {},
           MakeState make_state = {}) {
        using types = detail::loader_types<PlanOf, Source, Transform, Collate, MakeState>;
        if constexpr (types::fit) {
            static_assert(std::same_as<Data, typename types::data>,
                          "dataparallel: a loader's type must be what its collation returns");
            core_.reset(new detail::loader_core(std::move(options), [&](auto const& kept) {
                return std::make_unique<detail::typed_maker<Source, Transform, Collate, MakeState>>(
                    std::move(plan_of), std::move(source), std::move(transform), std::move(collate),
                    std::move(make_state), kept);
            }));
        }
    }

    /// The next batch, or nothing after the last. An error comes in the turn of its batch, and again on each later
    /// call.
    std::optional<loaded_batch<Data>> next() { return detail::unpack<loaded_batch<Data>>(core().take()); }

    /// Counts the steps whose last batch has been taken, not those that were fetched. It stays right after an error.
    dataparallel::checkpoint checkpoint() const { return core().place(); }

    /// What has been delivered, read and waited for so far.
    loader_stats stats() const { return core().stats(); }

private:
    detail::loader_core& core() const { return detail::os::unless_inherited(core_, "loader"); }

    detail::os::process_bound<detail::loader_core> core_;
};

template <class PlanOf, class Source, class Transform, class Collate, class MakeState = detail::no_worker_state>
loader(PlanOf, Source, Transform, Collate, loader_options = {}, MakeState = {})
    -> loader<typename detail::loader_types<PlanOf, Source, Transform, Collate, MakeState>::data>;

} // namespace dataparallel
