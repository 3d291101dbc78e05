#include "arrays.hpp"
#include "token_source.hpp"

#include <dataparallel/format/detail/imported_tokens.hpp>

#include <memory>

namespace dataparallel::python {
namespace {

namespace arrow_c = detail::arrow_c;

/// A batch's memory may be Python's, and an exiting interpreter aborts if another thread frees that. So the batch is
/// released as a `shared_object` is.
void release_under_lock(arrow_c::array& batch) {
    batch.private_data = new arrow_c::array(batch);
    batch.release = [](arrow_c::array* outer) {
        std::unique_ptr<arrow_c::array> const inner(static_cast<arrow_c::array*>(outer->private_data));
        if (gil_hold const held; held) inner->release(inner.get());
        outer->release = nullptr;
    };
}

/// Borrows a stream, and gives its batches with `release_under_lock`.
arrow_c::stream guarded_stream(arrow_c::stream& given) {
    static constexpr auto inner = [](arrow_c::stream* outer) {
        return static_cast<arrow_c::stream*>(outer->private_data);
    };
    return {.get_schema = [](arrow_c::stream* self,
                             arrow_c::schema* out) { return inner(self)->get_schema(inner(self), out); },
            .get_next =
                [](arrow_c::stream* self, arrow_c::array* out) {
                    int const code = inner(self)->get_next(inner(self), out);
                    if (code == 0 && out->release != nullptr) release_under_lock(*out);
                    return code;
                },
            .get_last_error = [](arrow_c::stream* self) { return inner(self)->get_last_error(inner(self)); },
            .release = [](arrow_c::stream* self) { self->release = nullptr; },
            .private_data = &given};
}

token_source tokens_of_table(nb::handle given, std::string const& tokens, std::optional<std::string> const& labels,
                             std::optional<std::string> const& loss_mask) {
    nb::object table = nb::borrow(given);
    detail::imported_tokens_options options{tokens, labels.value_or(""), loss_mask.value_or("")};
    // A Hugging Face data set is a table and, once it is shuffled, filtered or selected from, a list of its rows.
    if (nb::hasattr(given, "_indices") && nb::hasattr(given, "data")) {
        if (nb::object(given.attr("format")["type"]).equal(nb::str("custom")))
            detail::fail<config_error>("table_tokens: the data set has a transform, which a feed would not run; ",
                                       "apply it with map, or use make_token_store");
        table = given.attr("data").attr("table");
        if (nb::object const indices = given.attr("_indices"); !indices.is_none()) {
            column const rows = as_column(indices.attr("column")(0).attr("to_numpy")(), "the data set's indices");
            options.row_of = [rows](index record) { return rows[record]; };
            options.records = rows.size();
        }
    }
    if (!nb::hasattr(table, "__arrow_c_stream__"))
        fail_type("table is of type ", type_of(given),
                  "; it must be a pyarrow table, one split of a Hugging Face data ",
                  "set that is not streamed, or another table with __arrow_c_stream__");
    nb::object const capsule = table.attr("__arrow_c_stream__")();
    auto* const stream = static_cast<arrow_c::stream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
    if (stream == nullptr) throw nb::python_error();
    if (stream->release == nullptr) detail::fail<config_error>("table_tokens: the stream has been read; open it anew");
    return without_gil([&] {
        arrow_c::stream guarded = guarded_stream(*stream);
        detail::imported_tokens const source(guarded, options);
        return token_source::of(source, source.lengths(),
                                labels || loss_mask ? std::optional<span_column>(source.trained_spans())
                                                    : std::nullopt);
    });
}

} // namespace

void bind_tables(nb::module_& module) {
    module.def("table_tokens", &tokens_of_table, "table"_a, "column"_a = "input_ids", nb::kw_only(),
               "labels"_a = nb::none(), "loss_mask"_a = nb::none(),
               "A column of lists of integers in a pyarrow table or a Hugging Face data set, read in place.\n\n"
               "labels or loss_mask names the column that gives trained_spans: the tokens whose label is not -100, or\n"
               "whose mask is not 0. A row that is null, or holds a null, is a bad record.");
}

} // namespace dataparallel::python
