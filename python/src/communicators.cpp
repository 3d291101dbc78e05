#include "arguments.hpp"
#include "calls.hpp"

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/mesh/groups.hpp>
#include <dataparallel/os/process_bound.hpp>

#include <nanobind/stl/array.h>
#include <nanobind/stl/variant.h>

#include <algorithm>
#include <atomic>
#include <span>

namespace dataparallel::python {
namespace {

/// A communicator over a group that is written in Python, as in _torch.py. Once a call has failed, every call throws.
class python_communicator {
public:
    static constexpr comm_refinements refinements{
        .broadcast = true, .subgroup = true, .deadline = true, .all_to_all = true};

    /// Under the lock.
    explicit python_communicator(nb::handle group)
        : rank_(nb::cast<int>(group.attr("rank"))),
          size_(nb::cast<int>(group.attr("size"))),
          state_(new state{shared_object(group)}) {}

    int rank() const { return rank_; }
    int size() const { return size_; }

    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        detail::check_gather_room(mine, all, size_);
        if (mine.empty()) return;
        exchange("all_gather", [&](nb::handle call) { split(call(joined({&mine, 1}), has_deadline_), {&all, 1}); });
    }

    void broadcast(std::span<std::byte> data, int root) {
        std::span<std::byte const> const mine = data;
        exchange("broadcast",
                 [&](nb::handle call) { split(call(joined({&mine, 1}), root, has_deadline_), {&data, 1}); });
    }

    void all_to_all(detail::sent_parts to, detail::received_parts from, std::uint64_t /*longest*/) {
        exchange("all_to_all",
                 [&](nb::handle call) { split(call(joined(to), sizes_of(to), sizes_of(from), has_deadline_), from); });
    }

    python_communicator subgroup(std::span<int const> members) {
        std::optional<python_communicator> made;
        exchange("subgroup", [&](nb::handle call) { made.emplace(call(std::vector(members.begin(), members.end()))); });
        return std::move(*made); // NOLINT(bugprone-unchecked-optional-access): it is set unless that threw
    }

    bool suspend_deadline(bool suspended) { return !std::exchange(has_deadline_, !suspended); }

private:
    struct state {
        shared_object group;
        std::exception_ptr failure{};
        std::atomic<bool> is_busy = false;
    };

    template <class Parts>
    static std::vector<std::size_t> sizes_of(Parts parts) {
        std::vector<std::size_t> sizes;
        for (auto const part : parts) sizes.push_back(part.size());
        return sizes;
    }

    /// A copy, since a group may still use its buffers after it has failed.
    static nb::bytearray joined(detail::sent_parts parts) {
        std::size_t size = 0;
        for (auto const part : parts) size += part.size();
        nb::bytearray all(nullptr, size);
        auto* next = static_cast<std::byte*>(all.data());
        for (auto const part : parts) next = std::ranges::copy(part, next).out;
        return all;
    }

    static void split(nb::handle result, detail::received_parts parts) {
        auto all = nb::cast<nb::bytearray>(result);
        std::span rest(static_cast<std::byte const*>(all.data()), all.size());
        for (auto const part : parts) {
            if (part.size() > rest.size()) fail_type("the group has returned too few bytes");
            std::ranges::copy(rest.first(part.size()), part.begin());
            rest = rest.subspan(part.size());
        }
    }

    void exchange(char const* name, std::function<void(nb::handle)> const& use) {
        state& own = detail::os::unless_inherited(state_, "torch_communicator");
        if (own.is_busy.exchange(true))
            detail::fail<config_error>("torch_communicator: two threads use it at once; make one for each");
        try {
            if (!own.failure)
                call_python(
                    detail::message("torch: ", name, " failed"), [&] { use(own.group.get().attr(name)); },
                    failure_kind::comm);
        } catch (...) {
            own.failure = std::current_exception();
            // The group is never freed, since that would wait for the exchange that was given up.
            if (gil_hold const held; held) own.group.get().inc_ref();
        }
        std::exception_ptr const failure = own.failure;
        own.is_busy = false;
        if (failure) std::rethrow_exception(failure);
    }

    int rank_;
    int size_;
    bool has_deadline_ = true;
    detail::os::process_bound<state> state_;
};

using axes_like = std::variant<choice<axis>, std::vector<choice<axis>>>;

axes as_axes(axes_like const& given) {
    if (auto const* const one = std::get_if<choice<axis>>(&given)) return axis(*one);
    auto const& several = std::get<1>(given);
    if (several.empty() || several.size() > detail::all_axes.size())
        detail::fail<config_error>("mesh: ", several.size(), " axes are given; give from 1 to 4");
    auto const at = [&](std::size_t k) -> axis { return several[k % several.size()]; };
    return {at(0), at(1), at(2), at(3)};
}

void bind_mesh_options(nb::module_& module) {
    nb::enum_<axis>(module, "axis", "Pipeline, data, context and tensor parallelism.")
        .value("pp", axis::pp)
        .value("dp", axis::dp)
        .value("cp", axis::cp)
        .value("tp", axis::tp);
    nb::enum_<cp_split>(module, "cp_split", "Which slots each of n context-parallel ranks gets.")
        .value("contiguous", cp_split::contiguous, "Rank r gets part r of n.")
        .value("zigzag", cp_split::zigzag, "Rank r gets parts r and 2n - 1 - r of 2n.");
    nb::enum_<cp_scope>(module, "cp_scope", "What is cut into parts.")
        .value("sequence", cp_scope::sequence)
        .value("row", cp_scope::row);
    nb::class_<cp_options>(module, "cp_options", "How a batch is sliced among context-parallel ranks.")
        .def(
            "__init__",
            [](cp_options* self, choice<cp_split> split, choice<cp_scope> scope, bool sequence_parallel) {
                new (self) cp_options{split, scope, sequence_parallel};
            },
            nb::kw_only(), "split"_a = cp_split::zigzag, "scope"_a = cp_scope::sequence, "sequence_parallel"_a = false);
}

void bind_mesh(nb::module_& module) {
    auto const as_pair = [](data_shard shard) { return std::pair(shard.rank.value(), shard.ranks.value()); };
    nb::class_<mesh>(module, "mesh", "One rank's place among the pipeline, data, context and tensor-parallel ranks.")
        .def(
            "__init__",
            [](mesh* self, any_communicator const& comm, integer pp, std::optional<integer> dp, integer cp, integer tp,
               std::array<choice<axis>, 4> const& order, bool end_stages_only, bool one_per_cp_group) {
                mesh_options const options{
                    pp, dp, cp, tp, {order[0], order[1], order[2], order[3]}, {end_stages_only, one_per_cp_group}};
                new (self) mesh(interruptible([&] { return mesh(options, comm); }));
            },
            "comm"_a, nb::kw_only(), "pp"_a = 1, "dp"_a = nb::none(), "cp"_a = 1, "tp"_a = 1,
            "fastest_first"_a = nb::make_tuple("tp", "cp", "dp", "pp"), "end_stages_only"_a = false,
            "one_per_cp_group"_a = false, "Collective. By default dp is what remains of the job.")
        .def_prop_ro("rank", &mesh::rank, "In the whole job.")
        .def(
            "size",
            [](mesh const& self, std::optional<axes_like> const& along) {
                return along ? self.size(as_axes(*along)) : self.size();
            },
            "along"_a = nb::none(), "The ranks in a group along one axis or several, or in the whole job.")
        .def(
            "coordinate", [](mesh const& self, axes_like const& along) { return self.coordinate(as_axes(along)); },
            "along"_a, "This rank's place in group(along).")
        .def(
            "group", [](mesh const& self, axes_like const& along) { return self.group(as_axes(along)); }, "along"_a,
            "The ranks that differ from this one only along these axes, ascending.")
        .def_prop_ro(
            "data_shard", [as_pair](mesh const& self) { return as_pair(self.data_shard()); }, "(rank, ranks) for deal.")
        .def_prop_ro(
            "dp_cp_shard", [as_pair](mesh const& self) { return as_pair(self.dp_cp_shard()); },
            "(rank, ranks) for divide.")
        .def_prop_ro("needs_data", &mesh::needs_data, "Whether this rank gets batches.")
        .def_prop_ro("owns_loader", &mesh::owns_loader, "Whether it reads them itself.")
        .def("multiple_of", &mesh::multiple_of, "slicing"_a.sig("cp_options()") = cp_options(),
             "What lengths must be rounded up to, for batches to be sliced in this way.")
        .def("__repr__", [](mesh const& self) { return "<mesh " + to_string(self) + '>'; });
    module.def(
        "subgroup",
        [](any_communicator const& comm, mesh const& shape, axes_like const& along) {
            return interruptible([&, chosen = as_axes(along)] { return subgroup(comm, shape, chosen); });
        },
        "comm"_a, "mesh"_a, "along"_a, "Collective over the whole job: a new communicator for mesh.group(along).");
}

} // namespace

void bind_communicators(nb::module_& module) {
    nb::class_<any_communicator>(module, "communicator", "From single_communicator or torch_communicator.")
        .def_prop_ro("rank", &any_communicator::rank, "This rank's number, from 0.")
        .def_prop_ro("size", &any_communicator::size, "The number of ranks.")
        .def_static(
            "_over", [](nb::handle group) { return any_communicator(python_communicator(group)); }, "group"_a)
        .def("__repr__", [](any_communicator const& self) {
            return detail::message("<communicator of rank ", self.rank(), " of ", self.size(), '>');
        });
    module.def("single_communicator", [] { return any_communicator(single_communicator()); }, "A job of one rank.");
    module.def(
        "run_together",
        [](any_communicator const& comm, nb::callable const& work) {
            auto const call = [&] { return call_python("run_together", [&] { return shared_object(work()); }); };
            return nb::borrow(interruptible([&] { return run_together(comm, call); }).get());
        },
        "comm"_a, "work"_a,
        nb::sig("def run_together(comm: communicator, work: collections.abc.Callable[[], typing.Any]) -> typing.Any"),
        "Collective. Returns work() once it has returned on every rank. If it raises on any, all raise its message.");
    bind_mesh_options(module);
    bind_mesh(module);
}

} // namespace dataparallel::python
