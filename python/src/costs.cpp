#include "costs.hpp"

#include "arrays.hpp"
#include "views.hpp"

namespace dataparallel::python {
namespace {

// The library's own costs, which run without Python.
struct native_batch_cost {
    batch_cost function;
};
struct native_length_cost {
    length_cost function;
};

struct cost_namespace {};

} // namespace

batch_cost_for as_batch_cost(nb::handle cost) {
    if (nb::isinstance<native_batch_cost>(cost))
        return [native = nb::cast<native_batch_cost>(cost)](plan const& /*any*/) { return native.function; };
    return [call = integer_function(cost, "a batch's cost")](plan const& input) -> batch_cost {
        return [call, owner = std::make_shared<plan>(input)](batch_view const& batch) {
            return call(owning_batch{owner, batch});
        };
    };
}

std::variant<length_cost, column> as_sample_cost(nb::handle cost) {
    if (cost.is_none()) return {};
    if (nb::isinstance<native_length_cost>(cost)) return nb::cast<native_length_cost>(cost).function;
    if (PyCallable_Check(cost.ptr()) != 0) return length_cost(integer_function(cost, "a sample's cost"));
    return as_column(cost, "sample_cost");
}

void bind_costs(nb::module_& module) {
    nb::class_<native_batch_cost>(module, "batch_cost", "A cost of a batch that runs without Python.")
        .def(
            "__call__",
            [](native_batch_cost const& self, owning_batch const& batch) { return self.function(batch.view).value(); },
            "batch"_a, releases_gil());
    nb::class_<native_length_cost>(module, "length_cost", "A cost of a sample's length that runs without Python.")
        .def(
            "__call__",
            [](native_length_cost const& self, integer length) { return self.function(count(length)).value(); },
            "length"_a);

    nb::class_<cost_namespace> costs(
        module, "cost",
        "The library's costs. Of a batch: linear is its tokens with padding, and quadratic "
        "the sum of its squared lengths.");
    costs.attr("linear") = native_batch_cost{cost::linear};
    costs.attr("quadratic") = native_batch_cost{cost::quadratic};
    costs.def_static(
        "transformer", [](integer width) { return native_length_cost{cost::transformer(width)}; }, "width"_a,
        "For divide: 6 * width * n + n * n, a dense transformer's arithmetic on n tokens.");

    module.def(
        "costliest_batch",
        [](plan const& input, batch_cost_like const& cost) {
            batch_cost const function = as_batch_cost(cost)(input);
            return without_gil(
                [&] { return owning_batch{std::make_shared<plan>(input), costliest_batch(input, function)}; });
        },
        "plan"_a, "cost"_a.sig("cost.quadratic") = costs.attr("quadratic"),
        "The first of the batches that cost most. Run it first, to find out at once whether memory suffices.");
}

} // namespace dataparallel::python
