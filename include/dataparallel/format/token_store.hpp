#pragma once

// Needs the CMake component `format`.

#include <dataparallel/format/detail/computed_view.hpp>
#include <dataparallel/format/detail/store_builder.hpp>
#include <dataparallel/format/megatron_mapped.hpp>
#include <dataparallel/format/token_store_options.hpp>
#include <dataparallel/storage/mapped.hpp>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

/// Samples that were tokenised once, mapped from a local or shared disk: `megatron_records` that also know which
/// tokens carry a loss. `make_token_store` and `open_token_store` give one. Copies are cheap.
template <detail::integer Token = std::int32_t>
class token_store : public megatron_records<Token> {
public:
    /// For the library's own use. Collective.
    token_store(any_communicator const& comm, detail::store_folder const& folder, build_once_options const& cache)
        : megatron_records<Token>(map_tokens(comm, folder, cache)), folder_(folder.path()), identity_(cache.key) {
        auto for_spans = cache;
        for_spans.key = cache_key("token-spans-v1").add("store", identity_);
        auto const joined = build_once(comm, for_spans, [&](auto const& staging) { folder.join_notes(staging); });
        tables_ = run_together(comm, [&] { return detail::map_store_tables(joined, this->size()); });
    }

    /// For `train_on`: a random-access view with a `std::span<token_span const>` for each sample. It keeps them mapped.
    auto trained_spans() const { return detail::computed_view(this->size(), tables_.spans); }

    /// For `sequence_lengths`: such a view with the lengths of each sample's sequences.
    auto sequences() const { return detail::computed_view(this->size(), tables_.sequences); }

    /// A random-access view with, for each sample, the number of the source's record that gave it. They ascend.
    auto source_records() const {
        return detail::computed_view(this->size(),
                                     [records = tables_.records](index sample) { return records[sample]; });
    }

    /// The source's records for which the parser returned no sample.
    std::uint64_t dropped_records() const { return tables_.losses.dropped; }

    /// Those that `skip_bad_records` left out.
    std::uint64_t bad_records() const { return tables_.losses.bad; }

    /// What `open_token_store` takes. It holds all of the store, and may be copied elsewhere.
    std::filesystem::path const& folder() const { return folder_; }

    /// A digest of all that it holds, for a checkpoint. Copying the store keeps it.
    std::string identity() const { return identity_; }

private:
    static megatron_records<Token> map_tokens(any_communicator const& comm, detail::store_folder const& folder,
                                              build_once_options const& cache) {
        auto const disk = run_together(comm, [&] { return mapped_storage({.root = folder.files()}); });
        // A cache's files never change, and a shuffled batch would look at as many files as it has samples.
        return map_megatron<Token>(comm, disk, folder.megatron_files(), cache, {.detect_changes = false});
    }

    std::filesystem::path folder_;
    std::string identity_;
    detail::store_tables tables_;
};

namespace detail {

/// Collective. The options for the caches of a store's index, whose key is the store's identity.
inline build_once_options store_index_options(any_communicator const& comm, store_folder const& folder,
                                              build_once_options cache) {
    cache.key = to_hex(folder.content_digest());
    check_agreement(comm, cache.key, "the content of their token stores, which a parser must give alike on each node");
    if (cache.directory.empty()) cache.directory = folder.path().parent_path();
    if (cache.on_progress) // The parts that a user counts are the source's.
        cache.on_progress = [report = cache.on_progress](cache_progress const& now) {
            report({now.stage == cache_stage::building ? cache_stage::publishing : now.stage, now.elapsed});
        };
    return cache;
}

} // namespace detail

/// Collective. Converts a source into a store in `cache.directory`, unless that has been done, and opens it.
/// All ranks share the work, and a call after a crash does only what is left. The result is the same on any number of
/// ranks. `Token` is the type that is stored and read.
///
/// `parse(record)` returns one of these, and a `batch_parser` returns one for each of its records:
/// - a range of integers: a sample whose tokens all carry a loss;
/// - a `tokenised_sample`;
/// - an optional or a range of those, to drop a record or to make several samples of it.
///
/// Each rank calls it on one thread, which is not the caller's. `cache.key` names the parser, its version and the
/// source's options; the names, sizes and times of the source's files are added to it.
template <class Token = std::int32_t, record_source Source, class Parse>
    requires(detail::megatron_code<Token> != 0)
token_store<Token> make_token_store(any_communicator const& comm, Source const& source, Parse&& parse,
                                    build_once_options cache, token_store_options const& options = {}) {
    auto const starts = run_together(comm, [&] {
        if (cache.key.empty())
            detail::fail<config_error>(
                "make_token_store: key is empty; name the tokeniser and the parser, as in 'llama3-chat-v1'");
        return detail::store_part_starts(source,
                                         detail::require_positive(options.part_bytes, "make_token_store: part_bytes"));
    });
    check_agreement(comm, cache.key, "the key of make_token_store");
    cache_key key(detail::message(detail::store_kind, detail::store_version));
    key.add("key", cache.key).add("type", detail::megatron_code<Token>).add("skips", options.skip_bad_records);
    detail::add_source_to_key(comm, source, key);
    for (index const start : starts) key.add("part", start);
    check_agreement(comm, key.str(), "the source or the options of make_token_store");
    cache.key = key;

    auto const files = build_once(comm, cache, starts.size() - 1, [&](std::uint64_t part, auto const& staging) {
        using builder = detail::store_part_builder<Token, Source, std::remove_reference_t<Parse>>;
        builder(source, parse, options.skip_bad_records, staging).build(starts[part], starts[part + 1]);
    });
    auto const folder = run_together(comm, [&] { return detail::store_folder(files.parent_path()); });
    return {comm, folder, detail::store_index_options(comm, folder, cache)};
}

/// Collective. Opens a finished store without its source. `folder` is its `folder()`, or a directory that holds one
/// store. Its index is kept beside it unless `cache.directory` is set, and is built again if it is missing.
/// `cache.key` is not used. Tokens that are stored in another width than `Token` are converted as they are read.
template <detail::integer Token = std::int32_t>
token_store<Token> open_token_store(any_communicator const& comm, std::filesystem::path const& folder,
                                    build_once_options const& cache = {}) {
    auto const found = run_together(comm, [&] { return detail::store_folder(folder); });
    {
        without_deadline const may_read_everything(comm);
        run_together(comm, [&] { found.require_whole(cache.verify); });
    }
    return {comm, found, detail::store_index_options(comm, found, cache)};
}

} // namespace dataparallel
