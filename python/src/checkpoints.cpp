#include "sequences.hpp"

#include <dataparallel/plan/checkpoint.hpp>
#include <dataparallel/plan/checkpoint_text.hpp>

namespace dataparallel::python {
namespace {

template <class Steps>
void bind_make_checkpoint(nb::module_& module, char const* doc) {
    module.def(
        "make_checkpoint",
        [](Steps const& steps, integer epoch, integer step, std::string const& data_identity) {
            return make_checkpoint(steps, {epoch, step, data_identity});
        },
        "plan"_a, nb::kw_only(), "epoch"_a = 0, "step"_a = 0, "data_identity"_a = "", releases_gil(), doc);
}

} // namespace

void bind_checkpoints(nb::module_& module) {
    auto const text = [](checkpoint const& self) { return to_string(self); };
    nb::class_<checkpoint>(module, "checkpoint",
                           "A place in a run, on any number of ranks. str gives its one line of text.")
        .def(
            "__init__",
            [](checkpoint* self, std::string const& saved) { new (self) checkpoint(parse_checkpoint(saved)); },
            "text"_a, "The same as parse_checkpoint, for pickle.")
        .def_ro("epoch", &checkpoint::epoch)
        .def_ro("step", &checkpoint::step, "The steps of the epoch that are done.")
        .def(
            "__eq__", [](checkpoint const& self, checkpoint const& other) { return self == other; }, nb::is_operator(),
            nb::sig("def __eq__(self, other: object, /) -> bool"))
        .def("__hash__", [](nb::handle self) { return nb::hash(nb::str(self)); })
        .def("__str__", text)
        .def("__repr__",
             [](checkpoint const& self) {
                 return detail::message("<checkpoint at epoch ", self.epoch, ", step ", self.step, '>');
             })
        .def("__reduce__",
             [](nb::handle self) { return nb::make_tuple(nb::type<checkpoint>(), nb::make_tuple(nb::str(self))); });

    bind_make_checkpoint<plan>(module, "step is the last done step's number plus 1. data_identity is any text that "
                                       "identifies the data, and resume must be given the same.");
    bind_make_checkpoint<dealt_view>(module, "The same from one rank's part.");
    module.def(
        "parse_checkpoint", [](std::string const& saved) { return parse_checkpoint(saved); }, "text"_a,
        "Raises checkpoint_error if the text is damaged, cut short or of a later version.");
    module.def(
        "resume",
        [](checkpoint const& at, std::string const& data_identity, bool future_may_differ) {
            return adapt<plan>(resume(at, {data_identity, future_may_differ}));
        },
        "at"_a, nb::kw_only(), "data_identity"_a = "", "future_may_differ"_a = false,
        "The steps that are not done. Raises checkpoint_error, saying what changed, if at is of another plan.\n\n"
        "future_may_differ also accepts another plan, if the steps that are done hold the same samples in it.");
}

} // namespace dataparallel::python
