#include "calls.hpp"
#include "collation.hpp"
#include "token_source.hpp"

#include <dataparallel/load/feed.hpp>
#include <dataparallel/os/fork.hpp>

#include <nanobind/stl/chrono.h>

#include <memory>
#include <thread>

namespace dataparallel::python {
namespace {

using token_feed = feed<python_batch>;
using python_fed_batch = fed_batch<batch_dictionary>;
using plan_function = nb::typed<nb::callable, plan(std::uint64_t)>;

std::function<plan(std::uint64_t)> as_plan_of(nb::handle function) {
    return [held = shared_object(function)](std::uint64_t epoch) {
        return call_python("plan_of", [&] {
            nb::object const result = held.get()(epoch);
            if (!nb::isinstance<plan>(result))
                fail_type("it must return a plan that is not dealt or divided, not ", type_of(result));
            return nb::cast<plan>(result);
        });
    };
}

/// Its members run under the lock, which guards them.
class python_feed {
public:
    python_feed(token_feed opened, std::optional<tensor_function> const& as_tensor)
        : feed_(std::make_shared<token_feed>(std::move(opened))),
          as_tensor_(as_tensor ? nb::object(*as_tensor) : nb::object()) {}
    python_feed(python_feed const&) = delete;
    python_feed& operator=(python_feed const&) = delete;
    ~python_feed() {
        try {
            stop();
        } catch (...) { // NOLINT(bugprone-empty-catch): without a thread to do it, the feed has ended on this one
        }
    }

    python_fed_batch next() {
        auto batch = use([this](token_feed& own) {
            if (!before_step_) before_step_ = own.checkpoint();
            return own.next();
        });
        if (!batch) throw nb::stop_iteration();
        batch_dictionary data = convert(std::move(batch->data));
        if (batch->ends_step) before_step_.reset();
        return {std::move(data),  batch->weight,    batch->cp,        batch->step,
                batch->is_filler, batch->ends_step, batch->ends_epoch};
    }

    // A signal handler may ask for these while `next` waits.
    dataparallel::checkpoint checkpoint() { return last_ ? last_->first : use(&token_feed::checkpoint, true); }
    loader_stats stats() { return last_ ? last_->second : use(&token_feed::stats, true); }

    void close() {
        if (last_ || home_.is_inherited()) return;
        last_ = use([](token_feed& own) { return std::pair(own.checkpoint(), own.stats()); });
        stop();
    }

private:
    /// If `as_tensor` raises, the batch is lost. So the feed closes, at a checkpoint that does not count its step.
    batch_dictionary convert(python_batch batch) {
        try {
            return as_dictionary(std::move(batch), as_tensor_);
        } catch (nb::python_error& raised) {
            close();
            if (last_ && before_step_) last_->first = *before_step_;
            if (raised.matches(PyExc_StopIteration)) // It would end the caller's loop in silence.
                nb::raise_from(raised, PyExc_RuntimeError, "feed: as_tensor raised StopIteration");
            throw;
        }
    }

    template <class Work>
    std::invoke_result_t<Work, token_feed&> use(Work const& work, bool may_nest = false) {
        home_.require("feed");
        if (!feed_) detail::fail<config_error>("feed: it is closed; make another from its checkpoint");
        if (calls_ != 0 && !(may_nest && caller_ == std::this_thread::get_id()))
            detail::fail<config_error>("feed: another call is running; use it from one thread at a time");
        caller_ = std::this_thread::get_id();
        ++calls_;
        std::unique_ptr<int, void (*)(int*)> const counted(&calls_, [](int* calls) { --*calls; });
        return interruptible([&] { return std::invoke(work, *feed_); });
    }

    /// Another thread joins the feed's threads. This one may be among them, since Python collects garbage anywhere,
    /// and one of them may be stuck in a read.
    void stop() {
        if (!feed_ || home_.is_inherited()) return;
        without_gil([&, ending = std::make_shared<std::shared_ptr<token_feed>>(std::move(feed_))] {
            run_detached([ending] { ending->reset(); }).wait_for(std::chrono::seconds(1));
        });
    }

    std::shared_ptr<token_feed> feed_;
    nb::object as_tensor_;
    std::optional<std::pair<dataparallel::checkpoint, loader_stats>> last_; ///< Set by `close`.
    std::optional<dataparallel::checkpoint> before_step_;
    int calls_ = 0;
    std::thread::id caller_;
    detail::os::home_process home_;
};

void open_feed(python_feed* self, any_communicator const& comm, mesh const& shape, plan_function const& plan_of,
               token_source const& source, collate_tokens<> const& collation,
               std::optional<tensor_function> const& as_tensor, integer epochs, std::optional<checkpoint> resume,
               std::string data_identity, integer workers, integer read_threads, integer max_batches_ahead,
               integer max_bytes_ahead, integer max_read_bytes, integer max_gap_bytes, integer max_bad_records,
               std::optional<double> timeout, integer first_epoch, bool read_pieces,
               std::optional<divide_options> divide, bool future_may_differ, bool plan_on_caller, cp_options const& cp,
               std::optional<choice<loss_denominator>> denominator, std::optional<integer> averaged_over) {
    feed_options const options{.loader = {.epochs = epochs,
                                          .resume = std::move(resume),
                                          .data_identity = std::move(data_identity),
                                          .workers = workers,
                                          .read_threads = read_threads,
                                          .max_batches_ahead = max_batches_ahead,
                                          .max_bytes_ahead = max_bytes_ahead,
                                          .max_read_bytes = max_read_bytes,
                                          .max_gap_bytes = max_gap_bytes,
                                          .max_bad_records = max_bad_records,
                                          .timeout = as_duration(timeout, "timeout"),
                                          .first_epoch = first_epoch,
                                          .read_pieces = read_pieces,
                                          .divide = std::move(divide),
                                          .future_may_differ = future_may_differ,
                                          .plan_on_caller = plan_on_caller,
                                          .on_wait = check_signals},
                               .cp = cp,
                               .denominator = denominator,
                               .averaged_over = averaged_over};
    auto const open = [&, plans = as_plan_of(plan_of)](auto const& records) {
        return token_feed(comm, shape, plans, records, collation, options);
    };
    new (self) python_feed(interruptible([&] { return std::visit(open, source.erased); }), as_tensor);
}

void bind_feed_results(nb::module_& module) {
    nb::class_<fed_step>(module, "fed_step", "A step as every rank sees it. The counts are the whole job's.")
        .def_ro("epoch", &fed_step::epoch)
        .def_ro("number", &fed_step::number, "Within the epoch.")
        .def_ro("batches_per_rank", &fed_step::batches_per_rank, "With filler.")
        .def_ro("samples", &fed_step::samples, "Without filler and bad records.")
        .def_ro("targets", &fed_step::targets, "Tokens that carry a loss.")
        .def_ro("bad_records", &fed_step::bad_records)
        .def_ro("denominator", &fed_step::denominator, "What the weights divide its summed loss by.")
        .def("__repr__", [](fed_step const& self) {
            return detail::message("<fed_step ", self.number, " of epoch ", self.epoch, ": ", self.samples,
                                   " samples, ", self.targets, " targets>");
        });
    nb::class_<python_fed_batch>(module, "fed_batch", "One rank's batch. It and its arrays may outlive the feed.")
        .def_ro("data", &python_fed_batch::data, "The model's inputs, under the names of the collation's preset.")
        .def_ro("weight", &python_fed_batch::weight, "The factor for the sum of its losses. It is 0 for filler.")
        .def_ro("cp", &python_fed_batch::cp, "This rank among the context-parallel ranks that share the batch.")
        .def_ro("step", &python_fed_batch::step)
        .def_ro("is_filler", &python_fed_batch::is_filler, "Whether it only keeps this rank in step with the others.")
        .def_ro("ends_step", &python_fed_batch::ends_step, "Whether the optimiser steps after it.")
        .def_ro("ends_epoch", &python_fed_batch::ends_epoch);
    nb::class_<loader_stats>(module, "loader_stats", "What one rank's loader has done.")
        .def_ro("batches", &loader_stats::batches, "Taken, with filler.")
        .def_ro("samples", &loader_stats::samples, "Taken, without filler.")
        .def_ro("bad_records", &loader_stats::bad_records)
        .def_ro("reads", &loader_stats::reads, "From the source, ahead of time too.")
        .def_ro("bytes", &loader_stats::bytes, "Of those reads.")
        .def_ro("peak_bytes_ahead", &loader_stats::peak_bytes_ahead, "The most that counted against max_bytes_ahead.")
        .def_ro("waiting", &loader_stats::waiting, "How long the caller has waited for batches.")
        .def("__repr__", [](loader_stats const& self) {
            return detail::message("<loader_stats: ", self.batches, " batches, ", self.samples, " samples, ",
                                   self.bad_records, " bad records, ", self.bytes, " bytes in ", self.reads, " reads, ",
                                   std::chrono::duration<double>(self.waiting).count(), " s waiting>");
        });
}

} // namespace

void bind_feeds(nb::module_& module) {
    bind_feed_results(module);
    nb::enum_<loss_denominator>(module, "loss_denominator", "What the summed loss of a step is divided by.")
        .value("step_targets", loss_denominator::step_targets)
        .value("step_samples", loss_denominator::step_samples)
        .value("mean_targets", loss_denominator::mean_targets, "Those of the epoch's mean step.")
        .value("mean_samples", loss_denominator::mean_samples);

    loader_options const usual;
    nb::class_<python_feed>(module, "feed",
                            "Every rank's batches of all epochs, ready to train on. Iterate over it once.")
        .def("__init__", &open_feed, "comm"_a, "mesh"_a, "plan_of"_a, "source"_a,
             "collate"_a.sig("collate_tokens()") = collate_tokens<>(), nb::kw_only(), "as_tensor"_a = nb::none(),
             "epochs"_a = usual.epochs.value(), "resume"_a = nb::none(), "data_identity"_a = "",
             "workers"_a = usual.workers.value(), "read_threads"_a = usual.read_threads.value(),
             "max_batches_ahead"_a = usual.max_batches_ahead.value(),
             "max_bytes_ahead"_a = usual.max_bytes_ahead.value(), "max_read_bytes"_a = usual.max_read_bytes.value(),
             "max_gap_bytes"_a = 0, "max_bad_records"_a = 0, "timeout"_a = nb::none(), "first_epoch"_a = 0,
             "read_pieces"_a = false, "divide"_a = nb::none(), "future_may_differ"_a = false,
             "plan_on_caller"_a = false, "cp"_a.sig("cp_options()") = cp_options(), "denominator"_a = nb::none(),
             "averaged_over"_a = nb::none(),
             "Collective over the whole job. plan_of(epoch) returns the job's plan, and may run on another thread.\n\n"
             "The arrays are NumPy's, unless as_tensor converts each, as torch.from_dlpack does without a copy.\n"
             "workers are threads that run no Python. timeout is in seconds.")
        .def(
            "__iter__", [](python_feed& self) -> python_feed& { return self; }, nb::rv_policy::none)
        .def("__next__", &python_feed::next, "Collective. If a rank fails to load a step, all raise before it begins.")
        .def_prop_ro("checkpoint", &python_feed::checkpoint, nb::rv_policy::move,
                     "Counts the steps whose last batch has been taken. It resumes on any mesh.")
        .def_prop_ro("stats", &python_feed::stats, nb::rv_policy::move,
                     "Of this rank's loader; zeros where it has none.")
        .def("close", &python_feed::close,
             "Ends its threads. The checkpoint and the stats stay. It does not communicate.")
        .def(
            "__enter__", [](python_feed& self) -> python_feed& { return self; }, nb::rv_policy::none)
        .def(
            "__exit__", [](python_feed& self, nb::args const& /*exception*/) { self.close(); },
            nb::sig("def __exit__(self, *exception: object) -> None"));
}

} // namespace dataparallel::python
