#include "calls.hpp"
#include "costs.hpp"
#include "sequences.hpp"
#include "views.hpp"

#include <dataparallel/collate/online.hpp>

#include <memory>
#include <string>

namespace dataparallel::python {
namespace {

/// Samples and results travel as pickles.
struct python_online_step : owning_step {
    online_step<std::string> step;
};

std::string pickled(nb::handle object) {
    nb::bytes const bytes(nb::module_::import_("pickle").attr("dumps")(object, -1));
    return {bytes.c_str(), bytes.size()};
}

nb::object unpickled(std::string const& bytes) {
    return nb::module_::import_("pickle").attr("loads")(nb::bytes(bytes.data(), bytes.size()));
}

std::vector<std::string> pickled_each(nb::handle objects) {
    std::vector<std::string> all;
    for (nb::handle const object : objects) all.push_back(pickled(object));
    return all;
}

python_online_step divide_samples(any_communicator const& comm, nb::iterable const& samples, array_like const& lengths,
                                  divide_options const& options, std::optional<array_like> const& prompts,
                                  std::optional<spans_like> const& spans) {
    auto const convert = [&] {
        return std::pair(pickled_each(samples),
                         online_columns{as_column(nb::handle(lengths), "lengths"),
                                        as_column(prompts, "prompts").value_or(column()),
                                        spans ? as_span_column(*spans, "spans") : span_column()});
    };
    auto const step = interruptible([&] {
        auto const [held, columns] = run_together(comm, [&] { return call_python("divide_online", convert); });
        return std::make_shared<online_step<std::string> const>(divide_online(comm, held, columns, options));
    });
    return {{step, *step}, *step};
}

nb::list send_results_back(any_communicator const& comm, python_online_step const& step,
                           nb::typed<nb::iterable, nb::iterable> const& results,
                           std::optional<nb::callable> const& combine) {
    auto const convert = [&] {
        std::vector<std::vector<std::string>> all;
        for (nb::handle const of_batch : results) all.push_back(pickled_each(of_batch));
        return all;
    };
    auto const fold = [&](std::string const& so_far, std::string const& next) {
        return call_python("combine", [&] { return pickled((*combine)(unpickled(so_far), unpickled(next))); });
    };
    auto const arrived = interruptible([&] {
        auto const mine = run_together(comm, [&] { return call_python("send_back", convert); });
        return combine ? send_back(comm, step.step, mine, fold) : send_back(comm, step.step, mine);
    });
    nb::list objects;
    for (std::string const& result : arrived) objects.append(unpickled(result));
    return objects;
}

} // namespace

void bind_online(nb::module_& module) {
    nb::class_<divide_options>(module, "divide_options", "The options of divide, for a feed or divide_online.")
        .def(
            "__init__",
            [](divide_options* self, integer max_tokens, integer max_cp, sample_cost_like const& sample_cost,
               integer max_samples, integer multiple_of, choice<batch_layout> layout,
               std::vector<sample_budget> budgets) {
                new (self) divide_options{
                    0,           1,      max_tokens,        max_cp, as_sample_cost(sample_cost), max_samples,
                    multiple_of, layout, std::move(budgets)};
            },
            nb::kw_only(), "max_tokens"_a, "max_cp"_a = 1, "sample_cost"_a = nb::none(),
            "max_samples"_a.sig("no_limit") = unlimited, "multiple_of"_a = 1, "layout"_a = batch_layout::packed,
            "budgets"_a = nb::tuple());

    nb::class_<python_online_step, owning_step>(module, "online_step", "This rank's batches from divide_online.")
        .def(
            "sample",
            [](python_online_step const& self, integer number) -> nb::any {
                return nb::borrow<nb::any>(unpickled(self.step.sample(count(number))));
            },
            "number"_a, "A copy of a sample of one of this rank's batches: sample(batch[k]).");
    module.def("divide_online", &divide_samples, "comm"_a, "samples"_a, "lengths"_a, "options"_a, nb::kw_only(),
               "prompts"_a = nb::none(), "spans"_a = nb::none(),
               "Collective. Makes one step of the samples that the ranks hold, and divides it as divide does.\n\n"
               "A sample is anything that can be pickled. lengths, and prompts or spans, have an entry for each of\n"
               "this rank's samples. Whatever is wrong on one rank is raised on all.");
    module.def(
        "send_back", &send_results_back, "comm"_a, "step"_a, "results"_a, "combine"_a = nb::none(),
        "Collective. results[j][k] belongs to sample step[j][k]. Returns one for each sample that this rank gave.\n\n"
        "Of a batch that context-parallel ranks share, the first rank's results count, or all are folded by\n"
        "combine(so_far, next).");
}

} // namespace dataparallel::python
