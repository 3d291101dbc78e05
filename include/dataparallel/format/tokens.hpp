#pragma once

// Needs the CMake component `format`.

#include <dataparallel/format/detail/computed_view.hpp>
#include <dataparallel/format/detail/megatron_index.hpp>
#include <dataparallel/format/detail/token_file.hpp>
#include <dataparallel/format/detail/token_reader.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// How wide the tokens of `token_records` are, and where its documents end.
struct token_records_options {
    /// The width of the unsigned tokens in files without a header: 1, 2, 4 or 8. Such files are refused without it.
    count token_bytes = 0;
    /// Each such token ends a document and is part of it. What follows a file's last one is a document too.
    /// Without it, a record is a whole file.
    std::optional<count> end_of_document = std::nullopt;
    /// A longer record is bad if it is read whole. Its pieces can still be read, so it can be cut into rows.
    count max_record_bytes = detail::default_max_record_bytes;
    bool detect_changes = true;  ///< Checks a file's size and time once for each block.
    count part_bytes = 64 << 20; ///< Ranks share the indexing in parts of about this size.
};

namespace detail {

/// The index of token files, for `token_reader`. A file's numbers are Megatron's code for its type, the size of its
/// header, 0, and then the place after each of its documents.
class token_file_index {
public:
    static token_file_index scan_now(any_storage from, std::vector<file_info> listed,
                                     token_records_options const& options) {
        return token_file_index({checked_table(std::move(from), std::move(listed), options), scanner(options)});
    }

    /// Collective.
    static token_file_index cached(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                                   build_once_options const& cache, token_records_options const& options) {
        auto const& end = options.end_of_document;
        indexed_files const files(
            comm, run_together(comm, [&] { return checked_table(std::move(from), std::move(listed), options); }),
            scanner(options), cache,
            {.version = message("tokens-v1 ", options.token_bytes, end ? message(' ', *end) : ""),
             .part_bytes = options.part_bytes,
             .splits_files = end.has_value()});
        return run_together(comm, [&] { return token_file_index(files); });
    }

    file_table const& table() const { return files_; }
    token_shard const& shard_of(std::size_t file) const { return shards_[file]; }
    std::uint64_t longest() const { return largest_file_; }

    std::uint64_t length(index document) const {
        auto const bounds = bounds_of(files_.file_of(document), {document, 1});
        return bounds[1] - bounds[0];
    }

    /// The run lies in one file.
    auto checked_lengths(record_run run) const {
        auto const bounds = bounds_of(files_.file_of(run.first), run);
        return std::views::iota(std::size_t{0}, bounds.size() - 1) |
               std::views::transform([bounds](std::size_t k) { return bounds[k + 1] - bounds[k]; });
    }

    /// `document` may be their number.
    std::uint64_t tokens_before(index document) const {
        if (document == files_.size()) return tokens_;
        auto const file = files_.file_of(document);
        return shards_[file].first_token + bounds_of(file, {document, 0})[0];
    }

private:
    static constexpr std::uint64_t header_numbers = 2;

    explicit token_file_index(indexed_files files) : files_(std::move(files)) {
        for (std::size_t file = 0; file < files_.files().size(); ++file) {
            auto const header = files_.index_of(file, 0, header_numbers);
            auto const code = static_cast<std::uint8_t>(header[0]);
            std::uint64_t const documents = files_.records_of(file).size;
            std::uint64_t const tokens = (files_.files()[file].size - header[1]) / megatron_width(code);
            shards_.push_back({code, megatron_width(code), tokens_, documents, header[1]});
            tokens_ += tokens;
            largest_file_ = std::max(largest_file_, tokens);
        }
    }

    static file_table checked_table(any_storage from, std::vector<file_info> listed,
                                    token_records_options const& options) {
        if (std::uint64_t const width = options.token_bytes; width > 8 || std::popcount(width) > 1)
            fail<config_error>("token_records: token_bytes is ", width, "; set it to 1, 2, 4 or 8");
        require_positive(options.max_record_bytes, "token_records: max_record_bytes");
        require_positive(options.part_bytes, "token_records: part_bytes");
        return {"token_records", std::move(from), std::move(listed), {options.detect_changes}};
    }

    static indexed_files::scanner scanner(token_records_options const& options) {
        return [options](file_table const& table, scan_range range) {
            file_info const& file = table.files()[range.file];
            file_start const start(table, file);
            token_file_header const header = read_token_header(start, options.token_bytes);
            scan_result found;
            if (range.first == 0) found.numbers = {token_code(header.type), header.bytes, 0};
            std::size_t const before = found.numbers.size();
            with_megatron_type(token_code(header.type), [&]<class Stored>(Stored) {
                if (!options.end_of_document) {
                    if (file.size > header.bytes) found.numbers.push_back((file.size - header.bytes) / sizeof(Stored));
                    return;
                }
                std::uint64_t const end = *options.end_of_document;
                if (!std::in_range<Stored>(end))
                    start.refuse("holds ", element_name(header.type), ", so no token is ", end,
                                 "; correct end_of_document or token_bytes");
                find_document_ends(table, file, header.bytes, range.first, range.end, static_cast<Stored>(end),
                                   found.numbers);
            });
            found.records = found.numbers.size() - before;
            return found;
        };
    }

    /// Where each document of the run starts in its file, and where the last ends.
    std::span<std::uint64_t const> bounds_of(std::size_t file, record_run run) const {
        return files_.index_of(file, header_numbers + run.first - files_.records_of(file).first, run.size + 1);
    }

    indexed_files files_;
    std::vector<token_shard> shards_;
    std::uint64_t tokens_ = 0;
    std::uint64_t largest_file_ = 0;
};

} // namespace detail

/// Files that hold tokens end to end: those of llm.c, `.npy` files of integers, and files without a header. One list
/// may mix them. A record is a `std::span<Token const>`, converted if its file stores another width. A file without
/// tokens has no record. It reads pieces of records as `megatron_records` does.
template <detail::integer Token = std::int32_t>
class token_records : public detail::token_reader<Token, detail::token_file_index> {
public:
    /// Reads the headers now, and with an `end_of_document` all the tokens. It keeps 8 bytes for each record.
    token_records(any_storage from, std::vector<file_info> listed, token_records_options const& options = {})
        : token_records(detail::token_file_index::scan_now(std::move(from), std::move(listed), options), options) {}

    /// Collective. All ranks share that reading, and keep the index in a cache, so that a later run reads nothing.
    /// The files' names, sizes and times are added to `cache.key`, which may be empty.
    token_records(any_communicator const& comm, any_storage from, std::vector<file_info> listed,
                  build_once_options const& cache, token_records_options const& options = {})
        : token_records(detail::token_file_index::cached(comm, std::move(from), std::move(listed), cache, options),
                        options) {}

    /// Of every record, in tokens: a random-access view for the planners, which keeps the index alive.
    auto lengths() const {
        return detail::computed_view(this->size(),
                                     [self = *this](index record) { return self.token_index().length(record); });
    }

private:
    token_records(detail::token_file_index const& made, token_records_options const& options)
        : token_records::token_reader(made.table(), made, options.max_record_bytes) {}
};

} // namespace dataparallel
