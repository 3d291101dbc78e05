#include "builds.hpp"
#include "sequences.hpp"
#include "storages.hpp"
#include "token_source.hpp"

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/core/spans_from.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/token_store.hpp>
#include <dataparallel/plan/sequence_lengths.hpp>
#include <dataparallel/records/computed_records.hpp>

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>

namespace dataparallel::python {
namespace {

struct python_store : token_source {
    explicit python_store(token_store<> const& opened)
        : token_source(of(opened, held_lengths(opened), span_column(opened.trained_spans()))), store(opened) {}

    token_store<> store;
};

/// The samples of each record of a batch.
using parsed_records = std::vector<std::vector<tokenised_sample>>;

/// The keys under which Hugging Face's tokenisers and trainers give a loss mask.
constexpr std::array mask_keys{"assistant_masks", "completion_mask", "loss_mask"};

bool is_mapping(nb::handle object) { return nb::hasattr(object, "keys"); }

/// From a list, an array or a tensor.
std::vector<std::int64_t> as_numbers(nb::handle values, char const* what) {
    nb::object const dense = as_array(values, "biu", what).attr("astype")("int64", "order"_a = "C");
    auto const array = nb::cast<nb::ndarray<std::int64_t const>>(dense, false);
    return {array.data(), array.data() + array.size()};
}

tokenised_sample sample_of_tokens(std::vector<std::int64_t> const& tokens) {
    for (std::int64_t const token : tokens)
        if (token < 0 || !std::in_range<std::int32_t>(token))
            detail::fail<data_error>("it has the token ", token, "; tokens must be from 0 to 2**31 - 1");
    return {{tokens.begin(), tokens.end()}, {{0, tokens.size()}}};
}

/// `entry(key)` is the sample's value for a key of `mapping`. Padding is left out.
tokenised_sample sample_of_entries(nb::handle mapping, std::function<nb::object(char const*)> const& entry) {
    std::vector<std::int64_t> const given = as_numbers(entry("input_ids"), "input_ids");
    auto const leave_out = [&](char const* key, std::int64_t marker, std::vector<bool>& chosen) {
        if (!nb::cast<bool>(mapping.attr("__contains__")(key))) return;
        std::vector<std::int64_t> const values = as_numbers(entry(key), key);
        if (values.size() != given.size())
            detail::fail<data_error>("it has ", given.size(), " input_ids but ", values.size(), " values in ", key);
        for (std::size_t k = 0; k < values.size(); ++k)
            if (values[k] == marker) chosen[k] = false;
    };
    std::vector<bool> is_real(given.size(), true);
    std::vector<bool> is_trained = is_real;
    leave_out("attention_mask", 0, is_real);
    leave_out("labels", -100, is_trained);
    for (char const* const key : mask_keys) leave_out(key, 0, is_trained);

    std::vector<std::int64_t> tokens;
    std::vector<bool> mask;
    for (std::size_t k = 0; k < given.size(); ++k) {
        if (!is_real[k]) continue;
        tokens.push_back(given[k]);
        mask.push_back(is_trained[k]);
    }
    return {sample_of_tokens(tokens).tokens, spans_from_mask(mask)};
}

nb::dict entries_of_encoding(nb::handle encoding) {
    nb::dict entries;
    entries["input_ids"] = encoding.attr("ids");
    entries["attention_mask"] = encoding.attr("attention_mask");
    return entries;
}

void add_parsed_samples(nb::handle result, std::vector<tokenised_sample>& samples) {
    auto const holds_samples = [](nb::handle list) {
        if (!nb::isinstance<nb::list>(list) || nb::len(list) == 0) return false;
        nb::object const first = list[nb::int_(0)];
        return nb::hasattr(first, "__len__") || nb::isinstance<tokenised_sample>(first);
    };
    if (result.is_none()) return;
    if (nb::isinstance<tokenised_sample>(result))
        samples.push_back(nb::cast<tokenised_sample>(result));
    else if (is_mapping(result))
        samples.push_back(sample_of_entries(result, [&](char const* key) -> nb::object { return result[key]; }));
    else if (nb::hasattr(result, "ids")) // An Encoding of the library tokenizers.
        add_parsed_samples(entries_of_encoding(result), samples);
    else if (holds_samples(result))
        for (nb::handle const one : result) add_parsed_samples(one, samples);
    else
        samples.push_back(sample_of_tokens(as_numbers(result, "a sample's tokens")));
}

/// From a result for each record, or from a dictionary of lists.
parsed_records as_parsed(nb::handle results) {
    parsed_records parsed;
    if (!is_mapping(results)) {
        for (nb::handle const result : results) add_parsed_samples(result, parsed.emplace_back());
        return parsed;
    }
    parsed.resize(nb::len(nb::object(results["input_ids"])));
    for (std::size_t k = 0; k < parsed.size(); ++k)
        parsed[k] = {
            sample_of_entries(results, [&](char const* key) -> nb::object { return results[key][nb::int_(k)]; })};
    return parsed;
}

nb::object text_of_line(std::string_view line) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it
    nb::object text = nb::steal(PyUnicode_DecodeUTF8(line.data(), std::ssize(line), nullptr));
    if (text.is_valid()) return text;
    PyErr_Clear();
    detail::fail<data_error>("it is not UTF-8; convert the file, as with iconv");
}

/// The numbers of the rows of a Python object. Its identity enters the store's key.
struct identified_rows : computed_records<index> {
    std::string const& identity() const { return content; }

    std::string content;
};

/// Collective.
std::string identity_of(any_communicator const& comm, nb::handle source) {
    auto const find = [source] {
        return nb::cast<std::string>(nb::module_::import_("dataparallel._identity").attr("identity_of")(source));
    };
    return interruptible([&] {
        std::string own = run_together(comm, [&] { return call_python("make_token_store", find); });
        check_agreement(comm, own,
                        "the content of make_token_store's source (if it is the same, name it in data_identity)");
        return own;
    });
}

/// `batch_of(records)` is what the parser gets.
template <class Source, class BatchOf>
python_store build_store(any_communicator const& comm, Source const& source, BatchOf const& batch_of, nb::handle parse,
                         python_build& job, count batch_size, token_store_options const& options) {
    auto const parse_batch = [&](auto records) {
        parsed_records parsed;
        job.call("parse", [&] { parsed = as_parsed(parse(batch_of(records))); });
        return parsed;
    };
    return interruptible([&] {
        return python_store(
            make_token_store(comm, source, batch_parser(parse_batch, batch_size), job.options(), options));
    });
}

python_store make_store(any_communicator const& comm, nb::handle source, nb::callable const& parse,
                        std::filesystem::path directory, std::string key,
                        std::optional<std::string> const& data_identity, integer batch_size, bool skip_bad_records,
                        integer part_bytes, bool verify, double visibility_timeout,
                        std::optional<progress_function> const& on_progress, std::optional<double> lock_timeout) {
    bool const has_lines = nb::isinstance<line_records>(source);
    if (nb::isinstance<nb::str>(source) || is_mapping(source) || !nb::hasattr(source, "__len__"))
        fail_type("source is of type ", type_of(source), "; it must be line_records, a list, a pyarrow table or one ",
                  "split of a Hugging Face data set that is not streamed");
    if (has_lines && data_identity)
        detail::fail<config_error>("make_token_store: the files of line_records identify it; leave data_identity out");
    python_build job(std::move(directory), std::move(key), verify, visibility_timeout, on_progress, lock_timeout);
    token_store_options const options{skip_bad_records, part_bytes};
    if (has_lines) {
        auto const texts = [](std::span<std::string_view const> lines) {
            nb::list all;
            for (std::string_view const line : lines) all.append(text_of_line(line));
            return all;
        };
        return build_store(comm, nb::cast<line_records const&>(source), texts, parse, job, batch_size, options);
    }
    identified_rows const rows{{nb::len(source), std::identity(), {.name = type_of(source), .record_bytes = 1024}},
                               data_identity ? *data_identity : identity_of(comm, source)};
    auto const slice = [source](auto numbers) -> nb::object {
        return source[nb::slice(nb::int_(numbers.front().get()), nb::int_(numbers.back().get() + 1), nb::none())];
    };
    return build_store(comm, rows, slice, parse, job, batch_size, options);
}

void bind_lines(nb::module_& module) {
    nb::class_<line_records>(module, "line_records", "The lines of text or JSON Lines files, for make_token_store.")
        .def(
            "__init__",
            [](line_records* self, storage_like const& storage, files_like const& files, bool skip_blank,
               integer max_record_bytes) {
                line_records_options const options{skip_blank, max_record_bytes};
                any_storage const from = as_storage(storage);
                new (self) line_records(interruptible_detached(
                    [=, listed = as_files(from, files)] { return line_records(from, listed, options); }));
            },
            "storage"_a, "files"_a, nb::kw_only(), "skip_blank"_a = true,
            "max_record_bytes"_a = line_records_options().max_record_bytes.value(),
            "Reads all the files now, to find the lines.")
        .def(
            "__init__",
            [](line_records* self, any_communicator const& comm, storage_like const& storage, files_like const& files,
               std::filesystem::path const& directory, bool skip_blank, integer max_record_bytes) {
                line_records_options const options{skip_blank, max_record_bytes};
                any_storage const from = as_storage(storage);
                auto const listed = as_files(from, files, comm);
                new (self) line_records(
                    interruptible([&] { return line_records(comm, from, listed, index_cache(directory), options); }));
            },
            "comm"_a, "storage"_a, "files"_a, nb::kw_only(), "directory"_a, "skip_blank"_a = true,
            "max_record_bytes"_a = line_records_options().max_record_bytes.value(),
            "Collective. All ranks share that reading, and keep the index in directory.")
        .def("__len__", [](line_records const& self) { return self.size(); });
}

void bind_store_types(nb::module_& module) {
    nb::class_<tokenised_sample>(module, "tokenised_sample", "What a parser gives for a sample with a loss mask.")
        .def(
            "__init__",
            [](tokenised_sample* self, array_like const& tokens,
               std::optional<std::vector<std::pair<integer, integer>>> const& trained,
               std::vector<integer> const& sequences) {
                tokenised_sample sample = sample_of_tokens(as_numbers(tokens, "tokens"));
                if (trained) {
                    sample.trained.clear();
                    for (auto const& [first, size] : *trained) sample.trained.push_back({count(first), count(size)});
                }
                for (integer const& length : sequences) sample.sequences.push_back(count(length));
                new (self) tokenised_sample(std::move(sample));
            },
            "tokens"_a, "trained"_a = nb::none(), "sequences"_a = nb::tuple(),
            "trained has pairs (first, size): the tokens that carry a loss, by default all. Where the tokens are\n"
            "several sequences end to end, such as a preference pair, sequences has the length of each.");

    nb::class_<python_store, token_source>(module, "token_store",
                                           "Samples that were tokenised once, mapped from a disk.")
        .def_prop_ro(
            "sequence_lengths", [](python_store const& self) { return sequence_lengths(self.store.sequences()); },
            "To plan with in place of lengths, where samples have several sequences.")
        .def_prop_ro(
            "source_records", [](python_store const& self) { return column(self.store.source_records()); },
            "For each sample, the number of the source's record that gave it.")
        .def_prop_ro(
            "dropped_records", [](python_store const& self) { return self.store.dropped_records(); },
            "The records for which the parser gave None.")
        .def_prop_ro(
            "bad_records", [](python_store const& self) { return self.store.bad_records(); },
            "Those that skip_bad_records left out.")
        .def_prop_ro(
            "folder", [](python_store const& self) { return self.store.folder(); }, "What open_token_store takes.")
        .def_prop_ro(
            "identity", [](python_store const& self) { return self.store.identity(); },
            "A digest of all that it holds, for a feed's data_identity.");
}

} // namespace

void bind_token_stores(nb::module_& module) {
    bind_lines(module);
    bind_store_types(module);
    module.def(
        "make_token_store", &make_store, "comm"_a, "source"_a, "parse"_a, nb::kw_only(), "directory"_a, "key"_a,
        "data_identity"_a = nb::none(), "batch_size"_a = 1024, "skip_bad_records"_a = false,
        "part_bytes"_a = token_store_options().part_bytes.value(), "verify"_a = false, "visibility_timeout"_a = 90.0,
        "on_progress"_a = nb::none(), "lock_timeout"_a = nb::none(),
        "Collective. Tokenises a source into a store in directory, unless that has been done, and opens it.\n\n"
        "parse gets up to batch_size records: a list of str from line_records, and source[first:end] from a list, a\n"
        "pyarrow table or a Hugging Face data set. It returns what a Hugging Face tokeniser does, or for each record\n"
        "its tokens, a dictionary with input_ids, a tokenised_sample, a list of those, or None.\n"
        "key names the tokeniser and the parser. Changed data is tokenised anew: a list or a table is read once\n"
        "to find out, unless data_identity names its content.");
    module.def(
        "open_token_store",
        [](any_communicator const& comm, std::filesystem::path const& folder,
           std::optional<std::filesystem::path> const& directory, bool verify) {
            build_once_options cache = index_cache(directory.value_or(""));
            cache.verify = verify;
            return interruptible([&] { return python_store(open_token_store(comm, folder, cache)); });
        },
        "comm"_a, "folder"_a, nb::kw_only(), "directory"_a = nb::none(), "verify"_a = false,
        "Collective. Opens a finished store without its source. Its index is kept beside it, or in directory.");
}

} // namespace dataparallel::python
