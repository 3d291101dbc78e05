#include "builds.hpp"
#include "sequences.hpp"
#include "storages.hpp"
#include "token_source.hpp"

#include <dataparallel/format/megatron_mapped.hpp>
#include <dataparallel/format/tokens.hpp>
#include <dataparallel/load/blended_rows.hpp>

#include <nanobind/stl/filesystem.h>

#include <algorithm>

namespace dataparallel::python {
namespace {

constexpr std::uint64_t default_record_limit = detail::default_max_record_bytes;

template <class Source>
token_source source_with_lengths(Source const& source) {
    return token_source::of(source, held_lengths(source));
}

void bind_token_files(nb::module_& module) {
    module.def(
        "token_records",
        [](storage_like const& storage, files_like const& files, integer token_bytes,
           std::optional<integer> end_of_document, integer max_record_bytes, bool detect_changes) {
            token_records_options const options{token_bytes, end_of_document, max_record_bytes, detect_changes};
            any_storage const from = as_storage(storage);
            return interruptible_detached([=, listed = as_files(from, files)] {
                return source_with_lengths(token_records<>(from, listed, options));
            });
        },
        "storage"_a, "files"_a, nb::kw_only(), "token_bytes"_a = 0, "end_of_document"_a = nb::none(),
        "max_record_bytes"_a = default_record_limit, "detect_changes"_a = true,
        "Files that hold tokens end to end: those of llm.c, .npy files, and with token_bytes files without a "
        "header.\n\n"
        "Each end_of_document token ends a record, and all tokens are read now. Without it a record is a file.");
    module.def(
        "token_records",
        [](any_communicator const& comm, storage_like const& storage, files_like const& files,
           std::filesystem::path const& directory, integer token_bytes, std::optional<integer> end_of_document,
           integer max_record_bytes, bool detect_changes) {
            token_records_options const options{token_bytes, end_of_document, max_record_bytes, detect_changes};
            any_storage const from = as_storage(storage);
            auto const listed = as_files(from, files, comm);
            return interruptible([&] {
                return source_with_lengths(token_records<>(comm, from, listed, index_cache(directory), options));
            });
        },
        "comm"_a, "storage"_a, "files"_a, nb::kw_only(), "directory"_a, "token_bytes"_a = 0,
        "end_of_document"_a = nb::none(), "max_record_bytes"_a = default_record_limit, "detect_changes"_a = true,
        "Collective. All ranks share that reading, and keep the index in directory.");
    module.def(
        "megatron_records",
        [](storage_like const& storage, files_like const& files, integer max_record_bytes, bool detect_changes) {
            megatron_records_options const options{max_record_bytes, detect_changes};
            any_storage const from = as_storage(storage);
            return interruptible_detached([=, listed = as_files(from, files)] {
                return source_with_lengths(megatron_records<>(from, listed, options));
            });
        },
        "storage"_a, "files"_a, nb::kw_only(), "max_record_bytes"_a = default_record_limit, "detect_changes"_a = true,
        "The sequences of Megatron-LM's files. files has the .idx files, and may have their .bin files.");
    module.def(
        "map_megatron",
        [](any_communicator const& comm, storage_like const& storage, files_like const& files,
           std::filesystem::path const& directory, integer max_record_bytes, bool detect_changes) {
            megatron_records_options const options{max_record_bytes, detect_changes};
            any_storage const from = as_storage(storage);
            auto const listed = as_files(from, files, comm);
            return interruptible(
                [&] { return source_with_lengths(map_megatron(comm, from, listed, index_cache(directory), options)); });
        },
        "comm"_a, "storage"_a, "files"_a, nb::kw_only(), "directory"_a, "max_record_bytes"_a = default_record_limit,
        "detect_changes"_a = true, "Collective. The same with one index in directory, which all ranks map.");
}

token_source rows_of_source(token_rows const& rows, token_source const& documents) {
    auto const* const erased = std::get_if<erased_documents>(&documents.erased);
    if (erased == nullptr) detail::fail<config_error>("token rows are cut from documents, not from rows");
    return token_source::of(row_records(rows, *erased), rows.lengths(),
                            documents.trained_spans ? std::optional(rows.spans(*documents.trained_spans))
                                                    : std::nullopt);
}

token_source blend_of_sources(blend_view const& mixed, std::vector<token_source> const& sources) {
    std::vector<erased_rows> rows;
    std::vector<erased_documents> documents;
    std::vector<column> lengths;
    std::vector<span_column> spans;
    for (token_source const& source : sources) {
        auto const* const as_rows = std::get_if<erased_rows>(&source.erased);
        if (as_rows != nullptr) rows.push_back(*as_rows);
        // Beside documents, rows are records like any others.
        documents.push_back(as_rows != nullptr ? erased_documents(source.records()) : std::get<0>(source.erased));
        lengths.push_back(source.lengths);
        spans.push_back(source.trained_spans.value_or(span_column()));
    }
    token_source blended = rows.size() == sources.size() ? token_source::of(blended_records(mixed, rows), {})
                                                         : token_source::of(blended_records(mixed, documents), {});
    blended.lengths = mixed.join(lengths);
    if (std::ranges::any_of(sources, [](token_source const& source) { return source.trained_spans.has_value(); }))
        blended.trained_spans = mixed.join_spans(spans);
    return blended;
}

void bind_joined_sources(nb::module_& module) {
    module.def("row_records", &rows_of_source, "rows"_a, "documents"_a, releases_gil(),
               "The source of token rows: record k is the tokens of row k.");
    module.def("blended_records", &blend_of_sources, "blend"_a, "sources"_a, releases_gil(),
               "The source of a blend. sources[k] has the records that the items of the blend's source k number.");
    module.def(
        "blended_rows",
        [](blend_run const& run, std::vector<token_source> const& sources) {
            std::vector<token_source> rows;
            rows.reserve(sources.size());
            for (token_source const& documents : sources)
                rows.push_back(rows_of_source(run.rows(rows.size()), documents));
            return blend_of_sources(run.blend(), rows);
        },
        "run"_a, "sources"_a, releases_gil(),
        "The source of a blend_run of rows. sources[k] has the documents of its source k.");
}

} // namespace

void bind_token_sources(nb::module_& module) {
    nb::class_<token_source>(module, "token_source", "Numbered lists of tokens, which a feed reads without Python.")
        .def("__len__", [](token_source const& self) { return self.records().size(); })
        .def(
            "__getitem__",
            [](token_source const& self, integer k) {
                index const record = position_of(k, self.records().size());
                auto const block = interruptible([&] { return self.records().read({record, 1}); });
                token_list const tokens = block[0];
                return make_array(tokens.size(), [&](std::span<index> out) { std::ranges::copy(tokens, out.begin()); });
            },
            "record"_a, "A copy of one record's tokens, for a look at the data.")
        .def(
            "origin",
            [](token_source const& self, integer k) {
                record_origin const found = self.records().origin(position_of(k, self.records().size()));
                return std::pair(std::string(found.file), found.record);
            },
            "record"_a, releases_gil(), "(file, the record's number in it).")
        .def_prop_ro(
            "lengths", [](token_source const& self) { return self.lengths; }, "Of every record: what a planner takes.")
        .def_prop_ro(
            "trained_spans", [](token_source const& self) { return self.trained_spans.value_or(span_column()); },
            "For train_on: the tokens that carry a loss, which are all unless the source has a loss mask.");
    bind_token_files(module);
    bind_joined_sources(module);
}

} // namespace dataparallel::python
