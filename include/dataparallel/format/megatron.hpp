#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/file_format.hpp>
#include <dataparallel/format/detail/megatron_index.hpp>
#include <dataparallel/format/detail/token_reader.hpp>

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

/// What `megatron_records` checks as it reads.
struct megatron_records_options {
    /// A longer sequence is a bad record and is not read; `read_tokens` still reads pieces of it.
    count max_record_bytes = detail::default_max_record_bytes;
    bool detect_changes = true; ///< Checks a file's size and time once for each block.
};

namespace detail {

[[noreturn]] inline void refuse_unpaired_file(any_storage const& from, file_info const& file) {
    std::string head(std::min<std::uint64_t>(file.size, format_check_bytes), '\0');
    from.read(file.name, 0, std::as_writable_bytes(std::span(head)));
    file_format const found = recognise_format(head);
    // Tokens may start like text, or like a short signature.
    bool const may_hold_tokens =
        found.kind == file_kind::binary || head.empty() || (file.name.ends_with(".bin") && found.signature.size() < 4);
    fail<data_error>("megatron_records: '", file.name, "' is neither an .idx file nor the .bin file of one; ",
                     may_hold_tokens ? "list or restore its index, or read it with token_records"
                     : found.kind == file_kind::megatron_index ? "it is an index, so give it the suffix .idx"
                                                               : "it " + found.description(),
                     ". To pass over it, give list_files the suffix .idx");
}

/// The `.bin` file of each `.idx` file. One that is not listed has `unknown_time`.
inline std::vector<file_info> listed_megatron_data(any_storage const& from, std::vector<file_info> const& listed) {
    std::vector<file_info> data;
    std::multimap<std::string, std::size_t> places;
    for (auto const& file : listed) {
        if (!file.name.ends_with(".idx")) continue;
        data.push_back({file.name.substr(0, file.name.size() - 4) + ".bin", 0, unknown_time});
        places.emplace(data.back().name, data.size() - 1);
    }
    for (auto const& file : listed) {
        auto [place, end] = places.equal_range(file.name);
        if (place == end && !file.name.ends_with(".idx")) refuse_unpaired_file(from, file);
        for (; place != end; ++place) data[place->second] = file;
    }
    return data;
}

/// The same, as the storage has them now.
inline std::vector<file_info> megatron_data_files(any_storage const& from, std::vector<file_info> const& listed) {
    auto data = listed_megatron_data(from, listed);
    for (auto& file : data) file = from.stat(file.name);
    return data;
}

} // namespace detail

/// The sequences of Megatron-LM's `.idx` and `.bin` files. A record is a `std::span<Token const>`, converted if the
/// file stores another type. Making it reads and checks the indexes, and none of the tokens.
template <detail::integer Token = std::int32_t>
class megatron_records : public detail::token_reader<Token, detail::megatron_index> {
public:
    /// `listed` holds `.idx` files, and may hold their `.bin` files too.
    megatron_records(any_storage const& from, std::vector<file_info> const& listed,
                     megatron_records_options const& options = {})
        : megatron_records(
              {"megatron_records", from, detail::megatron_data_files(from, listed), {options.detect_changes}},
              indexes_among(listed),
              detail::require_positive(options.max_record_bytes, "megatron_records: max_record_bytes")) {}

    /// Opens `prefix.idx` and `prefix.bin`.
    megatron_records(any_storage const& from, std::string_view prefix, megatron_records_options const& options = {})
        : megatron_records(from, std::vector{from.stat(std::string(prefix) + ".idx")}, options) {}

    /// For the library's own use. `data` has the `.bin` files.
    megatron_records(file_table data, detail::megatron_index checked, std::uint64_t max_record_bytes)
        : megatron_records::token_reader(std::move(data), std::move(checked), max_record_bytes) {}

    /// For the library's own use.
    detail::shared_table<std::uint32_t> const& length_table() const { return this->token_index().length_table(); }

    /// Of every sequence, in tokens: what a planner takes. Valid while any copy of the source is.
    std::span<std::uint32_t const> lengths() const { return this->token_index().lengths(); }

    /// How many there are. Each is a run of sequences.
    std::uint64_t documents() const { return this->token_index().documents(); }

    /// The sequences of a document.
    record_run document(std::uint64_t number) const { return this->token_index().document(number); }

    /// Where a sequence starts in its `.bin` file.
    std::uint64_t byte_offset(index sequence) const {
        return this->locate(this->file_of(sequence), sequence, 0, 0).offset;
    }

private:
    megatron_records(file_table const& data, std::vector<file_info> const& indexes, std::uint64_t max_record_bytes)
        : megatron_records(data, detail::read_megatron_indexes(data, indexes), max_record_bytes) {}

    static std::vector<file_info> indexes_among(std::vector<file_info> listed) {
        std::erase_if(listed, [](file_info const& file) { return file.name.ends_with(".bin"); });
        return listed;
    }
};

} // namespace dataparallel
