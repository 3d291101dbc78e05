#include "collation.hpp"

#include "arrays.hpp"
#include "views.hpp"

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/collate/named_values.hpp>
#include <dataparallel/load/detail/feed_data.hpp>

#include <nanobind/stl/string_view.h>
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <array>
#include <memory>
#include <string>

namespace dataparallel::python {
namespace {

/// Through NumPy's C interface, which is several times as quick as nanobind's way through a buffer.
nb::object array_over(array_view const& values, nb::handle owner) {
    // In the order of `element_type`.
    constexpr std::array<int, 12> types{NPY_BOOL,   NPY_INT8,  NPY_UINT8,  NPY_INT16,   NPY_UINT16,  NPY_INT32,
                                        NPY_UINT32, NPY_INT64, NPY_UINT64, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64};
    std::array<npy_intp, 8> shape{};
    std::ranges::copy(values.shape(), shape.begin());
    // Nothing else refers to the batch, so Python may write to it.
    nb::object array = nb::steal(PyArray_SimpleNewFromData(static_cast<int>(values.shape().size()), shape.data(),
                                                           types.at(static_cast<std::size_t>(values.type())),
                                                           const_cast<std::byte*>(values.bytes().data())));
    if (!array.is_valid() ||
        PyArray_SetBaseObject(reinterpret_cast<PyArrayObject*>(array.ptr()), owner.inc_ref().ptr()) != 0)
        throw nb::python_error();
    return array;
}

/// The names are few, so each is made and hashed once, and is never freed.
nb::handle key_named(std::string_view name) {
    static std::vector<std::pair<std::string, nb::handle>> keys;
    for (auto const& [text, key] : keys)
        if (text == name) return key;
    nb::handle const made = PyUnicode_InternFromString(std::string(name).c_str());
    if (!made.is_valid()) throw nb::python_error();
    return keys.emplace_back(name, made).second;
}

python_batch collate_arrays_of(collate_options const& options, owning_batch const& batch,
                               std::vector<array_like> const& sequences, cp_options const& slicing) {
    std::vector<column> const given = as_columns(sequences, "a sample's tokens");
    return without_gil([&] {
        std::vector<std::vector<std::uint64_t>> tokens;
        for (column const& one : given) one.fill(0, tokens.emplace_back(one.size()), "a sample's tokens");
        python_batch whole;
        collate(batch.view, tokens, whole, options);
        detail::keep_slice(whole, batch.view.cp_shard(), slicing);
        return whole;
    });
}

token_arrays as_token_arrays(std::optional<std::vector<std::string>> const& names) {
    if (!names) return token_arrays::all();
    token_arrays chosen;
    for (std::string const& wanted : *names) {
        bool is_known = wanted == "tokens";
        detail::for_optional_arrays(
            [&](std::string_view name, bool& is_chosen) {
                if (name == wanted) is_known = is_chosen = true;
            },
            chosen);
        if (!is_known)
            detail::fail<config_error>("collate_tokens: there is no array '", wanted,
                                       "'; choose among labels, positions, segments, mask, offsets and padded_offsets");
    }
    return chosen;
}

} // namespace

batch_dictionary as_dictionary(python_batch batch, nb::handle as_tensor) {
    auto held = std::make_unique<python_batch>(std::move(batch));
    nb::capsule const owner(held.get(), [](void* unused) noexcept { delete static_cast<python_batch*>(unused); });
    python_batch const& kept = *held.release();
    // An array that has several names is one object, which TransformerEngine looks at to choose its kernel.
    std::vector<std::pair<std::byte const*, nb::object>> arrays;
    arrays.reserve(8);
    auto const to_python = [&]<class Value>(Value const& value) -> nb::object {
        if constexpr (std::same_as<Value, array_view>) {
            for (auto const& [first, array] : arrays)
                if (first == value.bytes().data() && value.size() != 0) return array;
            nb::object const array = array_over(value, owner);
            return arrays.emplace_back(value.bytes().data(), as_tensor.is_valid() ? as_tensor(array) : array).second;
        } else {
            return nb::cast(value);
        }
    };
    nb::dict all;
    for (named_value const& entry : named_values(kept)) {
        nb::dict const into =
            entry.group.empty() ? all : nb::cast<nb::dict>(all.attr("setdefault")(entry.group, nb::dict()));
        into[key_named(entry.name)] = std::visit(to_python, entry.value);
    }
    return nb::borrow<batch_dictionary>(all);
}

void bind_collation(nb::module_& module) {
    if (PyArray_ImportNumPyAPI() != 0) throw nb::python_error();
    nb::enum_<preset>(module, "preset", "The library whose names and conventions a batch has.")
        .value("none", preset::none, "Our own: tokens, labels, positions, segments, mask, offsets, padded_offsets.")
        .value("hugging_face", preset::hugging_face, "The keywords of a causal model of Transformers.")
        .value("flash_attention", preset::flash_attention, "Flat tokens, and the keywords of flash_attn_varlen_func.")
        .value("transformer_engine", preset::transformer_engine, "Flat tokens, and those of DotProductAttention.")
        .value("megatron", preset::megatron, "A batch of Megatron-LM's GPT, and the fields of PackedSeqParams.");

    nb::class_<collate_tokens<>>(module, "collate_tokens", "How tokens become a dictionary of int64 arrays.")
        .def(
            "__init__",
            [](collate_tokens<>* self, std::optional<choice<batch_layout>> layout, std::int64_t pad_token,
               std::int64_t ignore_label, integer multiple_of, std::optional<integer> width, bool drop_last_token,
               std::optional<std::int64_t> end_of_document, bool mask_end_of_document,
               std::optional<std::vector<std::string>> const& arrays, choice<preset> library,
               std::optional<integer> fixed_sequences) {
                new (self) collate_tokens<>{{layout, pad_token, ignore_label, multiple_of, width, drop_last_token,
                                             end_of_document, mask_end_of_document, as_token_arrays(arrays), library,
                                             fixed_sequences}};
            },
            nb::kw_only(), "layout"_a = nb::none(), "pad_token"_a = 0, "ignore_label"_a = -100, "multiple_of"_a = 1,
            "width"_a = nb::none(), "drop_last_token"_a = false, "end_of_document"_a = nb::none(),
            "mask_end_of_document"_a = false, "arrays"_a = nb::none(), "preset"_a = preset::none,
            "fixed_sequences"_a = nb::none(), "arrays names those to write beside tokens; by default all.")
        .def(
            "__call__",
            [](collate_tokens<> const& self, owning_batch const& batch, std::vector<array_like> const& sequences,
               cp_options const& cp, std::optional<tensor_function> const& as_tensor) {
                return as_dictionary(collate_arrays_of(self.options, batch, sequences, cp),
                                     as_tensor ? nb::handle(*as_tensor) : nb::handle());
            },
            "batch"_a, "sequences"_a, nb::kw_only(), "cp"_a.sig("cp_options()") = cp_options(),
            "as_tensor"_a = nb::none(),
            "Collates a batch without a feed. sequences[k] has the tokens of sample batch[k].\n"
            "Of a batch that context-parallel ranks share, it gives this rank's slice.");
}

} // namespace dataparallel::python
