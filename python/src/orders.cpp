#include "sequences.hpp"

#include <dataparallel/core/random.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/in_lanes.hpp>
#include <dataparallel/order/shard.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/order/split.hpp>
#include <dataparallel/order/torch_shuffle.hpp>
#include <dataparallel/order/weighted.hpp>

#include <nanobind/stl/tuple.h>

#include <tuple>

namespace dataparallel::python {
namespace {

using three_orders = std::tuple<order, order, order>;

template <class Weight>
adaptor<order, order> weighted_by(nb::handle array, char const* dtype, weighted_options const& options) {
    nb::object const dense = nb::module_::import_("numpy").attr("ascontiguousarray")(array, dtype);
    auto const weights = nb::cast<nb::ndarray<Weight const>>(dense, false);
    return without_gil([&] { return adapt<order>(weighted(std::span(weights.data(), weights.size()), options)); });
}

void bind_order_classes(nb::module_& module) {
    nb::enum_<tail>(module, "tail", "What becomes of the end of an epoch that does not divide evenly.")
        .value("pad", tail::pad, "Repeat samples from the start, flagged as filler.")
        .value("drop", tail::drop, "Leave it out, and count it.")
        .value("keep", tail::keep, "Deliver it as it is.");
    nb::enum_<shard_layout>(module, "shard_layout", "Which positions a rank takes.")
        .value("strided", shard_layout::strided)
        .value("contiguous", shard_layout::contiguous);
    nb::enum_<block_choice>(module, "block_choice", "How a buffer's blocks are chosen.")
        .value("stratified", block_choice::stratified)
        .value("random", block_choice::random);

    nb::class_<column> columns(module, "column", "An integer for each sample, such as its length.");
    bind_integers(columns,
                  [](column const& self, index first, std::span<index> out) { self.fill(first, out, "column"); });

    nb::class_<order> orders(module, "order", "Which samples come in what sequence. It is immutable.");
    orders
        .def(
            "__init__", [](order* self, array_like const& values) { new (self) order(as_order(values, "values")); },
            "values"_a, "The order that an array of indices lists. The array is held, and must not change.")
        .def("__repr__", [](order const& self) { return detail::message("<order of ", self.size(), " samples>"); });
    bind_integers(orders, [](order const& self, index first, std::span<index> out) { fill(self, first, out); });

    nb::class_<shard_view> shards(module, "shard_view", "One rank's indices. It ends a pipeline.");
    shards
        .def(
            "is_filler", [](shard_view const& self, integer k) { return self.is_filler(position_of(k, self.size())); },
            "k"_a, "Whether entry k repeats a sample that is delivered elsewhere.")
        .def(
            "position", [](shard_view const& self, integer k) { return self.position(position_of(k, self.size())); },
            "k"_a, "Where entry k stands in the whole order.")
        .def_prop_ro("dropped", &shard_view::dropped, "The number of positions that no rank takes.");
    bind_integers(shards, [](shard_view const& self, index first, std::span<index> out) { fill(self, first, out); });

    bind_adaptor<order, order>(module, "order_adaptor", "`order | this` is an order.");
    bind_adaptor<order, shard_view>(module, "shard_adaptor", "`order | this` is one rank's indices.");
    bind_adaptor<order, three_orders>(module, "split_adaptor", "`order | this` is (train, validation, test).");
}

} // namespace

void bind_orders(nb::module_& module) {
    bind_order_classes(module);

    module.def("indices", [](integer size) { return indices(size); }, "size"_a, "The order 0, 1, ..., size - 1.");
    module.def(
        "shuffle", [](integer seed, integer epoch) { return adapt<order>(shuffle({seed, epoch})); }, nb::kw_only(),
        "seed"_a = 0, "epoch"_a = 0, "A permutation for each seed and epoch, in constant memory.");
    module.def(
        "torch_shuffle", [](integer seed, integer epoch) { return adapt<order>(torch_shuffle({seed, epoch})); },
        nb::kw_only(), "seed"_a = 0, "epoch"_a = 0, "The permutation of PyTorch's DistributedSampler.");
    module.def(
        "block_shuffle",
        [](integer seed, integer epoch, integer block_size, integer buffer_blocks, integer lanes, integer batch_size,
           choice<block_choice> chosen, std::optional<array_like> const& block_sizes) {
            return adapt<order>(block_shuffle({seed, epoch, block_size, buffer_blocks, lanes, batch_size, chosen,
                                               as_column(block_sizes, "block_sizes")}));
        },
        nb::kw_only(), "seed"_a = 0, "epoch"_a = 0, "block_size"_a = 0, "buffer_blocks"_a, "lanes"_a = 1,
        "batch_size"_a = 0, "choice"_a = block_choice::stratified, "block_sizes"_a = nb::none(),
        "Blocks of consecutive samples in a random sequence, shuffled together buffer_blocks at a time.\n\n"
        "Give block_size or block_sizes. Each lane has its own blocks and buffer.");
    module.def(
        "in_lanes", [](integer lanes) { return adapt<order>(in_lanes(lanes)); }, "lanes"_a,
        "Gives each lane its own consecutive stretch of the order, and shuffles nothing.");
    module.def(
        "weighted",
        [](array_like const& weights, integer seed, integer epoch, std::optional<integer> size, bool replacement) {
            nb::object const array = as_array(weights, "iuf", "weights");
            weighted_options const options{seed, epoch, size, replacement};
            auto const kind = nb::cast<char>(array.attr("dtype").attr("kind"));
            if (kind == 'f') return weighted_by<double>(array, "float64", options);
            return kind == 'i' ? weighted_by<std::int64_t>(array, "int64", options)
                               : weighted_by<std::uint64_t>(array, "uint64", options);
        },
        "weights"_a, nb::kw_only(), "seed"_a = 0, "epoch"_a = 0, "size"_a = nb::none(), "replacement"_a = true,
        "Random draws from the order's samples, in proportion to weights[sample].");
    module.def(
        "split",
        [](double train, double validation, double test) {
            return adaptor<order, three_orders>{[closure = split({train, validation, test})](order const& whole) {
                splits const parts = whole | closure;
                return three_orders(parts.train, parts.validation, parts.test);
            }};
        },
        nb::kw_only(), "train"_a, "validation"_a = 0.0, "test"_a = 0.0,
        "Three consecutive parts, by weights in any unit. Shuffle before it with a fixed seed and epoch.");
    module.def(
        "shard",
        [](integer rank, integer ranks, choice<tail> end, choice<shard_layout> layout) {
            return adapt<order>(shard({rank, ranks, end, layout}));
        },
        nb::kw_only(), "rank"_a = 0, "ranks"_a = 1, "tail"_a = tail::pad, "layout"_a = shard_layout::strided,
        "One rank's part of an order: the classic distributed sampler.");
    module.def(
        "sample_key",
        [](integer sample, integer seed, integer epoch, integer draw) {
            return sample_key(sample, {seed, epoch, draw});
        },
        "sample"_a, nb::kw_only(), "seed"_a = 0, "epoch"_a = 0, "draw"_a = 0,
        "A 64-bit seed for one sample's augmentation, the same on any rank or worker.");
}

} // namespace dataparallel::python
