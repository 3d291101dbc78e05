#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/megatron_block.hpp>
#include <dataparallel/format/detail/megatron_index.hpp>
#include <dataparallel/records/file_block.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

struct megatron_records_options {
    /// A longer sequence is a bad record and is not read; `read_tokens` still reads pieces of it.
    count max_record_bytes = detail::default_max_record_bytes;
    bool detect_changes = true; ///< Checks a file's size and time once for each block.
};

namespace detail {

/// The `.bin` file of each `.idx` file. One that is not listed has `unknown_time`.
inline std::vector<file_info> megatron_data_files(std::vector<file_info> const& listed) {
    std::vector<file_info> data;
    std::multimap<std::string, std::size_t> places;
    for (auto const& file : listed) {
        if (!file.name.ends_with(".idx")) continue;
        data.push_back({file.name.substr(0, file.name.size() - 4) + ".bin", 0, unknown_time});
        places.emplace(data.back().name, data.size() - 1);
    }
    for (auto const& file : listed) {
        auto [place, end] = places.equal_range(file.name);
        if (place == end && !file.name.ends_with(".idx"))
            fail<data_error>("megatron_records: '", file.name, "' is neither an .idx file nor the .bin file of one; ",
                             "restore its index, or list the files with the suffix .idx");
        for (; place != end; ++place) data[place->second] = file;
    }
    return data;
}

/// The same, as the storage has them now.
inline std::vector<file_info> megatron_data_files(any_storage const& from, std::vector<file_info> const& listed) {
    auto data = megatron_data_files(listed);
    for (auto& file : data) file = from.stat(file.name);
    return data;
}

} // namespace detail

/// The sequences of Megatron-LM's `.idx` and `.bin` files. A record is a `std::span<Token const>`, converted if the
/// file stores another type. Making it reads and checks the indexes, and none of the tokens.
template <detail::integer Token = std::int32_t>
class megatron_records : public file_table {
public:
    /// `listed` holds `.idx` files, and may hold their `.bin` files too.
    megatron_records(any_storage const& from, std::vector<file_info> listed,
                     megatron_records_options const& options = {})
        : file_table("megatron_records", from, detail::megatron_data_files(from, listed), {options.detect_changes}),
          limit_(detail::require_positive(options.max_record_bytes, "megatron_records: max_record_bytes")) {
        std::erase_if(listed, [](file_info const& file) { return file.name.ends_with(".bin"); });
        take_index(detail::read_megatron_indexes(*this, listed));
    }

    /// Opens `prefix.idx` and `prefix.bin`.
    megatron_records(any_storage const& from, std::string_view prefix, megatron_records_options const& options = {})
        : megatron_records(from, std::vector{from.stat(std::string(prefix) + ".idx")}, options) {}

    /// For the library's own use. `data` has the `.bin` files.
    megatron_records(file_table data, detail::megatron_index checked, std::uint64_t max_record_bytes)
        : file_table(std::move(data)), limit_(max_record_bytes) {
        take_index(std::move(checked));
    }

    /// For the library's own use.
    detail::shared_table<std::uint32_t> const& length_table() const { return index_->length_table(); }

    /// Of every sequence, in tokens: what a planner takes. Valid while any copy of the source is.
    std::span<std::uint32_t const> lengths() const { return index_->lengths(); }

    std::uint64_t documents() const { return index_->documents(); }

    /// The sequences of a document.
    record_run document(std::uint64_t number) const { return index_->document(number); }

    /// Where a sequence starts in its `.bin` file.
    std::uint64_t byte_offset(index sequence) const {
        auto const& shard = index_->shard_of(file_of(sequence));
        return (index_->tokens_before(sequence) - shard.first_token) * shard.width;
    }

    std::uint64_t bytes(record_run run) const {
        require_run(run);
        if (!is_oversize(longest_)) return tokens_in(run) * sizeof(Token);
        std::uint64_t sum = 0;
        for (auto const length : index_->checked_lengths(run)) sum += is_oversize(length) ? 0 : length;
        return sum * sizeof(Token);
    }

    std::uint64_t part_bytes(piece const& part) const {
        require_run({part.sample, 1});
        auto const length = within(part).length;
        return is_oversize(length) ? 0 : length * sizeof(Token);
    }

    detail::megatron_block<Token> read(record_run run) const {
        return is_oversize(longest_) ? read_runs({&run, 1}) : read_whole(block(*this, run), {&run, 1});
    }

    detail::megatron_block<Token> read_runs(std::span<record_run const> runs) const {
        if (!is_oversize(longest_)) return read_whole(block(*this, runs), runs);
        auto const parted = part_at_oversize(runs);
        return read_whole(block(*this, parted), parted);
    }

    /// Record `k` is the tokens of `parts[k]`, cut short at the end of its sequence.
    detail::megatron_block<Token> read_parts(std::span<piece const> parts) const {
        return read_parts_up_to(parts, limit_);
    }

    bool reads_are_views() const { return is_mapped(); }

    bool advise(std::span<piece const> parts) const {
        return advise_pieces(parts, [&](file_piece const& at) { return locate(at.file, parts[at.place], limit_); });
    }

    /// Fills `out` with a sequence's tokens from `offset` on, reading only those.
    void read_tokens(index sequence, std::uint64_t offset, std::span<Token> out) const {
        require_tokens({sequence, offset, out.size()});
        auto const file = file_of(sequence);
        auto const code = index_->shard_of(file).code;
        auto const range = locate(file, sequence, offset, out.size());
        if (code == detail::megatron_code<Token>)
            return read_bytes(files()[file], range.offset, std::as_writable_bytes(out));
        detail::read_buffer<std::byte> const stored(range.size);
        read_bytes(files()[file], range.offset, stored.all());
        if (auto const reason = detail::convert_tokens(code, stored.all().data(), out); !reason.empty())
            refuse(sequence, reason);
    }

    /// The tokens of several pieces, `{sequence, offset, length}`, end to end: a row of `concatenate`, or a batch's.
    template <std::ranges::input_range Pieces>
    std::vector<Token> read_pieces(Pieces const& pieces) const {
        std::vector<piece> parts;
        std::uint64_t total = 0;
        for (auto const& [sequence, offset, length] : pieces) {
            auto const& part = parts.emplace_back(piece{
                static_cast<index>(sequence), static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(length)});
            require_tokens(part);
            total += part.length;
        }
        auto const found = read_parts_up_to(parts, no_limit);
        std::vector<Token> tokens;
        tokens.reserve(total);
        for (std::size_t k = 0; k < parts.size(); ++k) tokens.insert(tokens.end(), found[k].begin(), found[k].end());
        return tokens;
    }

private:
    using block = detail::megatron_block<Token>;

    void take_index(detail::megatron_index checked) {
        index_ = std::make_shared<detail::megatron_index const>(std::move(checked));
        set_counts([this](std::size_t file) { return index_->shard_of(file).sequences; });
        longest_ = index_->longest();
    }

    bool is_oversize(std::uint64_t length) const { return length * sizeof(Token) > limit_; }

    [[noreturn]] void refuse(index sequence, std::string const& why) const {
        detail::fail<data_error>(format_name(), ": ", to_string(origin(sequence)), ": ", why);
    }

    void require_tokens(piece const& part) const {
        require_run({part.sample, 1});
        if (within(part) != part)
            refuse(part.sample, detail::message("it has ", length_table()[part.sample], " tokens, too few for ",
                                                part.length, " from offset ", part.offset));
    }

    piece within(piece const& part) const {
        std::uint64_t const length = length_table()[part.sample];
        auto const offset = std::min(part.offset, length);
        return {part.sample, offset, std::min(part.length, length - offset)};
    }

    std::uint64_t tokens_in(record_run run) const {
        if (run.size == 1) return length_table()[run.first];
        return index_->tokens_before(run.end()) - index_->tokens_before(run.first);
    }

    /// Of `tokens` from a sequence's token `offset` on.
    byte_range locate(std::size_t file, index sequence, std::uint64_t offset, std::uint64_t tokens) const {
        auto const& shard = index_->shard_of(file);
        return {(index_->tokens_before(sequence) - shard.first_token + offset) * shard.width, tokens * shard.width};
    }

    /// A part over the limit has no bytes.
    byte_range locate(std::size_t file, piece const& part, std::uint64_t limit) const {
        auto const [sequence, offset, length] = within(part);
        return locate(file, sequence, offset, length * sizeof(Token) > limit ? 0 : length);
    }

    /// The same sequences, with each that is over the limit in a run of its own.
    std::vector<record_run> part_at_oversize(std::span<record_run const> runs) const {
        std::vector<record_run> parted;
        for (record_run const run : runs) {
            require_run(run);
            for (index at = run.first; at < run.end(); ++at)
                if (at == run.first || is_oversize(length_table()[at]) || is_oversize(length_table()[at - 1]))
                    parted.push_back({at, 1});
                else
                    ++parted.back().size;
        }
        return parted;
    }

    block read_whole(block result, std::span<record_run const> runs) const {
        auto const total = [&] {
            std::uint64_t sum = 0;
            for (record_run const run : runs) sum += bytes(run);
            return sum;
        };
        auto const run_of = [&](file_piece const& at) {
            return record_run{records_of(at.file).first + at.first, at.size};
        };
        auto const find = [&](file_piece const& at) {
            auto const run = run_of(at);
            return locate(at.file, run.first, 0, bytes(run) / sizeof(Token));
        };
        result.read_pieces(find, [&](file_piece const& at, std::span<std::byte const> stored) {
            auto const& shard = index_->shard_of(at.file);
            for (auto place = at.place; std::uint64_t const length : index_->checked_lengths(run_of(at))) {
                if (is_oversize(length))
                    return result.reject(place, detail::over_limit(length * sizeof(Token), limit_));
                result.set_stored(place++, shard.code, stored.data(), length, total);
                stored = stored.subspan(length * shard.width);
            }
        });
        result.free_converted_reads();
        return result;
    }

    block read_parts_up_to(std::span<piece const> parts, std::uint64_t limit) const {
        block result(*this,
                     parts | std::views::transform([](piece const& part) { return record_run{part.sample, 1}; }));
        auto const total = [&] {
            std::uint64_t sum = 0;
            for (piece const& part : parts)
                if (auto const wanted = within(part).length * sizeof(Token); wanted <= limit) sum += wanted;
            return sum;
        };
        auto const find = [&](file_piece const& at) { return locate(at.file, parts[at.place], limit); };
        result.read_pieces(find, [&](file_piece const& at, std::span<std::byte const> stored) {
            auto const length = within(parts[at.place]).length;
            if (length * sizeof(Token) > limit)
                return result.reject(at, detail::over_limit(length * sizeof(Token), limit));
            result.set_stored(at.place, index_->shard_of(at.file).code, stored.data(), length, total);
        });
        result.free_converted_reads();
        return result;
    }

    std::shared_ptr<detail::megatron_index const> index_;
    std::uint64_t limit_;
    std::uint64_t longest_ = 0;
};

} // namespace dataparallel
