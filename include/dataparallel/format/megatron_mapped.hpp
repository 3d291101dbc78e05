#pragma once

// Needs the CMake component `format`.

#include <dataparallel/format/megatron.hpp>
#include <dataparallel/records/detail/index_builder.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

/// The joined index has each sequence's length. A shard's notes are its type of token, the size of its `.bin` file and
/// then the ends of its documents.
inline constexpr index_layout megatron_layout{.kind = "megatron-index-v1", .has_notes = true};

struct stored_megatron_shard {
    std::uint64_t code = 0;
    std::uint64_t first_token = 0;
    std::uint64_t sequences = 0;
    std::uint64_t data_bytes = 0;
    std::uint64_t longest = 0; ///< Of all shards.
};

inline scanned_range scan_megatron_shard(file_table const& indexes, std::size_t file, file_info const& data) {
    megatron_index_file const shard(indexes, indexes.files()[file]);
    std::vector<std::uint32_t> lengths;
    lengths.reserve(shard.sequences());
    shard.read_lengths(data, lengths);
    auto notes = shard.read_document_ends();
    notes.insert(notes.begin(), {shard.code(), data.size});
    return {lengths.size(), copy_of_bytes(lengths), copy_of_bytes(notes)};
}

/// Adds the files `marks`, `documents` and `shards`.
inline void join_megatron_shards(file_table const& indexes, disk::path const& folder) {
    stored_index const stored(folder, indexes, megatron_layout);
    auto lengths = items_of<std::uint32_t>(stored.index.checked());
    auto notes = items_of<std::uint64_t>(stored.notes.checked());
    megatron_joiner joiner;
    std::vector<stored_megatron_shard> shards;
    auto const marks = disk::open(folder / "marks", O_WRONLY | O_CREAT);
    for (index_entry const& entry : stored.entries.checked()) {
        auto const own = std::exchange(notes, notes.subspan(entry.note_bytes / 8)).first(entry.note_bytes / 8);
        joiner.add(static_cast<std::uint8_t>(own[0]), lengths.first(entry.records), own.subspan(2));
        marks.write(copy_of_bytes(joiner.take_marks()));
        lengths = lengths.subspan(entry.records);
        shards.push_back({.code = own[0], .sequences = entry.records, .data_bytes = own[1]});
    }
    auto const joined = std::move(joiner).finish({});
    for (std::size_t k = 0; k < shards.size(); ++k) {
        shards[k].first_token = joined.shards[k].first_token;
        shards[k].longest = joined.longest;
    }
    marks.write(std::as_bytes(joined.marks.checked()));
    checked_file::write_sums(folder / "marks");
    checked_file::write(folder / "documents", joined.document_starts.checked());
    checked_file::write<stored_megatron_shard>(folder / "shards", shards);
}

/// It also gives those of `data` that were not listed their sizes.
inline megatron_index map_megatron_index(file_table const& indexes, disk::path const& folder,
                                         std::vector<file_info>& data) {
    auto const what = index_name(indexes);
    auto const shards = checked_file::map<stored_megatron_shard>(folder / "shards", what);
    megatron_index::tables all{{},
                               checked_file::map<std::uint32_t>(folder / "index", what),
                               checked_file::map<std::uint64_t>(folder / "marks", what),
                               checked_file::map<std::uint64_t>(folder / "documents", what)};
    std::uint64_t sequences = 0;
    for (stored_megatron_shard const& shard : shards.checked()) {
        auto const code = static_cast<std::uint8_t>(shard.code);
        all.shards.push_back({code, megatron_width(code), shard.first_token, shard.sequences});
        all.longest = shard.longest;
        sequences += shard.sequences;
    }
    if (shards.size() != data.size() || all.lengths.size() != sequences ||
        all.marks.size() != sequences / megatron_index::mark_step + 1)
        refuse_damaged(what, message("in '", folder.native(), "'"));
    for (std::size_t k = 0; k < data.size(); ++k) {
        if (data[k].modified == unknown_time) data[k].size = shards[k].data_bytes;
        megatron_index_file::require_size(indexes.files()[k], shards[k].data_bytes, data[k]);
    }
    return megatron_index(std::move(all));
}

} // namespace detail

/// Collective. `megatron_records` whose indexes are checked once, by all ranks together, and kept in a cache that they
/// map. A later call makes no request to the storage, and after a change in the list it reads only the new indexes.
/// `listed` holds `.idx` files, and may hold their `.bin` files too. Their names, sizes and times are added to
/// `cache.key`, which may be empty.
template <detail::integer Token = std::int32_t>
megatron_records<Token> map_megatron(any_communicator const& comm, any_storage const& from,
                                     std::vector<file_info> listed, build_once_options const& cache,
                                     megatron_records_options const& options = {}) {
    std::vector<file_info> data;
    file_table const indexes = run_together(comm, [&] {
        detail::require_positive(options.max_record_bytes, "map_megatron: max_record_bytes");
        data = detail::listed_megatron_data(from, listed);
        std::erase_if(listed, [](file_info const& file) { return file.name.ends_with(".bin"); });
        return file_table("megatron_records", from, std::move(listed), {options.detect_changes});
    });

    auto const scan = [&](detail::file_range range) {
        file_info const& tokens = data[range.file];
        return detail::scan_megatron_shard(indexes, range.file,
                                           tokens.modified == detail::unknown_time ? from.stat(tokens.name) : tokens);
    };
    // A part has about as many files as a rank scans at once.
    auto const parts = std::max<std::uint64_t>(1, detail::ceil_div(data.size(), detail::scans_at_once));
    auto const folder =
        detail::index_builder(indexes,
                              {.layout = detail::megatron_layout,
                               .part_bytes = indexes.bytes_before(data.size()) / parts + 1,
                               .scan = scan,
                               .finish = [&](auto const& staging) { detail::join_megatron_shards(indexes, staging); }})
            .build(comm, cache);

    auto records = run_together(comm, [&] {
        auto mapped = detail::map_megatron_index(indexes, folder, data);
        return megatron_records<Token>({"megatron_records", from, std::move(data), {options.detect_changes}},
                                       std::move(mapped), options.max_record_bytes);
    });
    check_agreement(comm, records.length_table().stored()->digest(),
                    "the lengths in their copies of the files or of the index");
    return records;
}

} // namespace dataparallel
