#include "sequences.hpp"
#include "views.hpp"

#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/sequence_lengths.hpp>
#include <dataparallel/plan/train_on.hpp>

namespace dataparallel::python {
namespace {

template <class Steps>
owning_step step_of(Steps const& steps, std::uint64_t k) {
    // Under `divide`, a batch also needs its step.
    auto const owner = std::make_shared<std::pair<Steps, step_view>>(steps, steps[k]);
    return {owner, owner->second};
}

template <class View, class Result>
void bind_accessor(nb::class_<owning<View>>& bound, char const* name, Result (View::*get)() const, char const* doc) {
    bound.def_prop_ro(
        name, [get](owning<View> const& self) { return without_gil([&] { return (self.view.*get)(); }); }, doc);
}

void bind_for_entry(nb::class_<owning_batch>& bound, char const* name,
                    std::uint64_t (batch_view::*get)(std::uint64_t) const, char const* doc) {
    bound.def(
        name, [get](owning_batch const& self, integer k) { return (self.view.*get)(position_of(k, self.size())); },
        "k"_a, releases_gil(), doc);
}

void bind_spans_of_entry(nb::module_& module, char const* name,
                         std::vector<token_span> (*get)(batch_view const&, std::uint64_t), char const* doc) {
    module.def(
        name,
        [get](owning_batch const& batch, integer k) {
            return to_array(without_gil([&] { return get(batch.view, position_of(k, batch.size())); }));
        },
        "batch"_a, "k"_a, doc);
}

void bind_batches(nb::module_& module) {
    nb::enum_<batch_layout>(module, "batch_layout", "How a batch's samples lie in a tensor.")
        .value("padded", batch_layout::padded, "A row for each sample, as long as the longest.")
        .value("packed", batch_layout::packed, "One row that holds them end to end.");
    nb::class_<cp_shard>(module, "cp_shard", "One of the ranks that share a batch's tokens.")
        .def(
            "__init__", [](cp_shard* self, integer rank, integer ranks) { new (self) cp_shard{rank, ranks}; },
            "rank"_a = 0, "ranks"_a = 1)
        .def("__reduce__",
             [](cp_shard const& self) {
                 return nb::make_tuple(nb::type<cp_shard>(), nb::make_tuple(self.rank.value(), self.ranks.value()));
             })
        .def("__repr__",
             [](cp_shard const& self) { return detail::message("cp_shard(", self.rank, ", ", self.ranks, ')'); })
        .def_prop_ro("rank", [](cp_shard const& self) { return self.rank.value(); })
        .def_prop_ro("ranks", [](cp_shard const& self) { return self.ranks.value(); });

    nb::class_<owning_batch> batches(module, "batch_view", "One batch's indices. numpy.asarray gives them as int64.");
    bind_integers(batches,
                  [](owning_batch const& self, index first, std::span<index> out) { fill(self.view, first, out); });
    bind_accessor(batches, "is_filler", &batch_view::is_filler,
                  "Whether it repeats another batch to keep ranks in step. It must then weigh nothing.");
    bind_accessor(batches, "has_lengths", &batch_view::has_lengths, "Whether its plan was made with lengths.");
    bind_accessor(batches, "layout", &batch_view::layout, "How it was budgeted.");
    bind_accessor(batches, "cp_shard", &batch_view::cp_shard, "This rank among those that share the batch.");
    bind_accessor(batches, "multiple_of", &batch_view::multiple_of, "What each length was rounded up to.");
    bind_accessor(batches, "tokens", &batch_view::tokens, "Real tokens.");
    bind_accessor(batches, "padded_tokens", &batch_view::padded_tokens, "Tokens with padding and alignment.");
    bind_accessor(batches, "targets", &batch_view::targets, "Tokens that carry a loss.");
    bind_accessor(batches, "sequences", &batch_view::sequences, "Its size, unless planned with sequence_lengths.");
    bind_accessor(batches, "longest", &batch_view::longest, "The length of the longest piece or sequence.");
    bind_for_entry(batches, "position", &batch_view::position,
                   "A number for this draw of entry k, unique in the epoch.");
    bind_for_entry(batches, "prompt", &batch_view::prompt, "How many leading tokens of piece k are masked.");
    bind_for_entry(batches, "targets_of", &batch_view::targets_of, "The number of targets in piece k.");
    batches.def_prop_ro(
        "pieces",
        [](owning_batch const& self) {
            pieces_view const all = self.view.pieces();
            return to_array(without_gil([&] { return std::vector(all.begin(), all.end()); }));
        },
        "A row (sample, offset, length) for each index. It is the whole sample unless that was truncated or split.");
    batches.def("__repr__", [](owning_batch const& self) {
        return detail::message(self.view.is_filler() ? "<filler " : "<", "batch of ", self.size(), " samples>");
    });
    bind_spans_of_entry(module, "target_spans", &target_spans, "Rows (first, size): the targets of piece k.");
    bind_spans_of_entry(module, "sequence_spans", &sequence_spans, "Rows (first, size): the sequences of piece k.");
}

} // namespace

void bind_plans(nb::module_& module) {
    bind_batches(module);

    nb::class_<owning_step> steps(module, "step_view",
                                  "One optimiser step's batches: the job's, or a rank's if dealt.");
    bind_sequence(steps,
                  [](owning_step const& self, std::uint64_t k) { return owning_batch{self.owner, self.view[k]}; });
    bind_accessor(steps, "number", &step_view::number, "Its number in the epoch, also after a resume or a skip.");
    bind_accessor(steps, "batches", &step_view::batches, "The batches of the whole job, without filler.");
    bind_accessor(steps, "samples", &step_view::samples, "The samples of the whole job, without filler.");
    bind_accessor(steps, "tokens", &step_view::tokens, "The tokens of the whole job, counted on each use.");
    bind_accessor(steps, "targets", &step_view::targets, "The targets of the whole job, counted on each use.");
    steps.def("__repr__", [](owning_step const& self) {
        return detail::message("<step ", self.view.number(), " of ", self.size(), " batches>");
    });

    nb::class_<plan> plans(module, "plan", "An epoch for the whole job: an immutable sequence of steps.");
    bind_sequence(plans, &step_of<plan>);
    plans.def_prop_ro("start", &plan::start, "The steps of the epoch that were done when it was resumed.");
    plans.def("__repr__", [](plan const& self) { return detail::message("<plan of ", self.size(), " steps>"); });

    nb::class_<dealt_view> dealt(module, "dealt_view", "One rank's part of each step of a plan, from deal or divide.");
    bind_sequence(dealt, &step_of<dealt_view>);
    dealt.def_prop_ro(
             "whole", [](dealt_view const& self) { return self.whole(); }, "The plan of the whole job.")
        .def_prop_ro(
            "rank", [](dealt_view const& self) { return self.rule().rank; }, "The rank that it is for.")
        .def_prop_ro(
            "ranks", [](dealt_view const& self) { return self.rule().ranks; }, "The number of ranks.")
        .def("__repr__", [](dealt_view const& self) {
            return detail::message("<", self.size(), " steps for rank ", self.rule().rank, " of ", self.rule().ranks,
                                   ">");
        });

    bind_adaptor<order, plan>(module, "planner", "`order | this` is a plan.");
    bind_adaptor<plan, plan>(module, "plan_adaptor", "`plan | this` is a plan.");
    bind_adaptor<plan, dealt_view>(module, "deal_adaptor", "`plan | this` is one rank's part of it.");
    module.def(
        "deal", [](integer rank, integer ranks) { return adapt<plan>(deal({rank, ranks})); }, nb::kw_only(),
        "rank"_a = 0, "ranks"_a = 1,
        "Gives slot j of each step to rank j % ranks. Slots past the step's batches are filler.");
}

} // namespace dataparallel::python
