#pragma once

// Needs the CMake component `loader`.

#include <dataparallel/collate/load_context.hpp>
#include <dataparallel/load/detail/stream_loader_core.hpp>
#include <dataparallel/load/loader_options.hpp>
#include <dataparallel/os/process_bound.hpp>
#include <dataparallel/plan/detail/next_range.hpp>
#include <dataparallel/stream/stream.hpp>

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel {

/// As `loaded_batch`, but for `ends_epoch`: a stream does not know its last step. It may outlive its loader.
template <class Data>
struct loaded_stream_batch {
    Data data;
    std::uint64_t epoch = 0;
    step_view step;   ///< With the counts of the whole job.
    batch_view batch; ///< With the bad records too. Record r of part p is sample r * parts + p.
    bool ends_step = true;
    std::vector<bad_record> bad;
    dataparallel::plan plan; ///< For the library's own use: it keeps `step` and `batch` valid.

    /// Whether it is there only to keep the ranks in step, and must weigh nothing.
    bool is_filler() const { return batch.is_filler(); }
};

/// Delivers this rank's batches of a stream in order, and reads and prepares them ahead on its workers. It is a
/// single-pass range of `loaded_stream_batch<Data>`. Making it and `next` are collective, and only their caller's
/// thread uses the stream's communicator. In a forked child every call throws.
template <class Data>
class stream_loader : public detail::next_range<stream_loader<Data>, loaded_stream_batch<Data>> {
public:
    /// The functions are as for `loader`, and the transform gets a `Record const&`. The rank, the epoch and where to
    /// resume are the stream's. One worker at a time calls the stream's source and length function.
    template <class Record, class Transform, class Collate, class MakeState = detail::no_worker_state>
    stream_loader(stream<Record> steps, Transform transform, Collate collate, loader_options options = {},
                  MakeState make_state = {}) {
        using types = detail::function_types<Record const&, Transform, Collate, MakeState>;
        if constexpr (types::fit) {
            static_assert(std::same_as<Data, typename types::data>,
                          "dataparallel: a loader's type must be what its collation returns");
            any_communicator comm = steps.core().comm();
            run_together(comm, [&] {
                core_.reset(new detail::stream_loader_core(std::move(options), comm, [&](loader_options const& kept) {
                    return std::make_unique<detail::typed_stream_maker<Record, Transform, Collate, MakeState>>(
                        std::move(steps), std::move(transform), std::move(collate), std::move(make_state), kept);
                }));
            });
            core_->start();
        }
    }

    /// The next batch, or nothing after the last. An error comes in the turn of its batch, and again on each later
    /// call.
    std::optional<loaded_stream_batch<Data>> next() { return detail::unpack<loaded_stream_batch<Data>>(core().take()); }

    /// Counts the steps whose last batch has been taken, not those that were fetched. It stays right after an error.
    stream_checkpoint checkpoint() const { return core().reached().place; }

    /// `reads` counts records, and no bytes are known.
    loader_stats stats() const { return core().stats(); }

    /// The stream's, at the checkpoint. What reading counts includes the records that were read ahead by then.
    stream_stats source_stats() const { return core().reached().stats; }

private:
    detail::stream_loader_core& core() const { return detail::os::unless_inherited(core_, "stream_loader"); }

    detail::os::process_bound<detail::stream_loader_core> core_;
};

template <class Record, class Transform, class Collate, class MakeState = detail::no_worker_state>
stream_loader(stream<Record>, Transform, Collate, loader_options = {}, MakeState = {})
    -> stream_loader<typename detail::function_types<Record const&, Transform, Collate, MakeState>::data>;

} // namespace dataparallel
