#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/megatron_index.hpp>
#include <dataparallel/records/file_block.hpp>

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

struct megatron_records_options {
    /// A longer sequence is a bad record and is not read; `read_tokens` still reads pieces of it.
    count max_record_bytes = detail::default_max_record_bytes;
    bool detect_changes = true; ///< Checks a file's size and time after each read from it.
};

namespace detail {

/// The `.bin` file of each `.idx` file.
inline std::vector<file_info> megatron_data_files(any_storage const& from, std::vector<file_info> const& listed) {
    auto const stem = [](file_info const& file) { return file.name.substr(0, file.name.size() - 4); };
    std::vector<std::string> stems;
    std::vector<file_info> data;
    for (auto const& file : listed) {
        if (!file.name.ends_with(".idx")) continue;
        stems.push_back(stem(file));
        data.push_back(from.stat(stem(file) + ".bin"));
    }
    std::ranges::sort(stems);
    for (auto const& file : listed)
        if (!file.name.ends_with(".idx") &&
            !(file.name.ends_with(".bin") && std::ranges::binary_search(stems, stem(file))))
            fail<data_error>("megatron_records: '", file.name, "' is neither an .idx file nor the .bin file of one; ",
                             "restore its index, or list the files with the suffix .idx");
    return data;
}

/// Returns what is wrong, or nothing.
template <class Stored, class Token>
std::string convert_tokens(std::byte const* from, std::span<Token> out) {
    auto const stored = [from](std::size_t k) { return +load_unaligned<Stored>(from + k * sizeof(Stored)); };
    if constexpr (!std::in_range<Token>(+std::numeric_limits<Stored>::min()) ||
                  !std::in_range<Token>(+std::numeric_limits<Stored>::max())) {
        for (std::size_t k = 0; k < out.size(); ++k)
            if (!std::in_range<Token>(stored(k)))
                return message("the token ", stored(k),
                               " does not fit the type that it is read as; choose a wider one");
    }
    // In groups of a fixed size, which compilers vectorise at -O2.
    constexpr std::size_t group = 16;
    std::size_t k = 0;
    for (; k + group <= out.size(); k += group) {
        auto const values = load_unaligned<std::array<Stored, group>>(from + k * sizeof(Stored));
        for (std::size_t j = 0; j < group; ++j) out[k + j] = static_cast<Token>(+values[j]);
    }
    for (; k < out.size(); ++k) out[k] = static_cast<Token>(stored(k));
    return {};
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
        if (is_oversize(longest_)) {
            std::uint64_t sum = 0;
            for (auto const length : lengths().subspan(run.first, run.size)) sum += is_oversize(length) ? 0 : length;
            return sum * sizeof(Token);
        }
        return (index_->tokens_before(run.end()) - index_->tokens_before(run.first)) * sizeof(Token);
    }

    auto read(record_run run) const {
        block result(*this, run);
        for_each_piece(run, [&](file_piece const& piece) {
            auto const of_piece = lengths().subspan(run.first + piece.place, piece.size);
            for (std::size_t k = 0; k < of_piece.size(); ++k) {
                auto const first = k;
                while (k < of_piece.size() && !is_oversize(of_piece[k])) ++k;
                if (k > first)
                    fill(result, run.first, {piece.file, piece.first + first, k - first, piece.place + first});
                if (k < of_piece.size())
                    result.reject(piece.place + k, detail::over_limit(of_piece[k] * sizeof(Token), limit_));
            }
        });
        return result;
    }

    /// Fills `out` with a sequence's tokens from `offset` on, reading only those.
    void read_tokens(index sequence, std::uint64_t offset, std::span<Token> out) const {
        auto const refuse = [&](auto const&... why) {
            detail::fail<data_error>(format_name(), ": ", to_string(origin(sequence)), ": ", why...);
        };
        auto const file = file_of(sequence);
        if (auto const length = lengths()[sequence]; offset > length || out.size() > length - offset)
            refuse("it has ", length, " tokens, too few for ", out.size(), " from offset ", offset);
        auto const width = index_->shard_of(file).width;
        auto const first_byte = byte_offset(sequence) + offset * width;
        if (is_native(file)) return read_bytes(files()[file], first_byte, std::as_writable_bytes(out));
        detail::read_buffer<std::byte> const stored(out.size() * width);
        read_bytes(files()[file], first_byte, stored.all());
        if (auto const reason = convert(file, stored.all(), out); !reason.empty()) refuse(reason);
    }

    /// The tokens of several pieces, `{sequence, offset, length}`, end to end: a row of `concatenate`, or a batch's.
    template <std::ranges::input_range Pieces>
    std::vector<Token> read_pieces(Pieces const& pieces) const {
        std::vector<Token> tokens;
        for (auto const& [sequence, offset, length] : pieces) {
            tokens.resize(tokens.size() + length);
            read_tokens(sequence, offset, std::span(tokens).last(length));
        }
        return tokens;
    }

private:
    using block = view_block<std::span<Token const>>;

    void take_index(detail::megatron_index checked) {
        index_ = std::make_shared<detail::megatron_index const>(std::move(checked));
        set_counts([this](std::size_t file) { return index_->shard_of(file).sequences; });
        longest_ = index_->longest();
    }

    bool is_oversize(std::uint64_t length) const { return length * sizeof(Token) > limit_; }
    bool is_native(std::size_t file) const { return index_->shard_of(file).code == detail::megatron_code<Token>; }

    std::string convert(std::size_t file, std::span<std::byte const> stored, std::span<Token> out) const {
        std::string reason;
        detail::with_megatron_type(index_->shard_of(file).code, [&]<class Stored>(Stored) {
            reason = detail::convert_tokens<Stored>(stored.data(), out);
        });
        return reason;
    }

    /// Reads straight into the block if the file stores `Token`.
    void fill(block& result, index block_start, file_piece const& piece) const {
        record_run const run{block_start + piece.place, piece.size};
        auto const width = index_->shard_of(piece.file).width;
        auto const tokens = result.template allocate<Token>(bytes(run) / sizeof(Token));
        std::optional<detail::read_buffer<std::byte>> stored;
        if (!is_native(piece.file)) stored.emplace(tokens.size() * width);
        if (!result.read_into(piece, byte_offset(run.first), stored ? stored->all() : std::as_writable_bytes(tokens)))
            return;
        std::size_t first = 0;
        for (auto place = piece.place; auto const length : lengths().subspan(run.first, run.size)) {
            auto const sequence = tokens.subspan(first, length);
            if (stored)
                if (auto reason = convert(piece.file, stored->all().subspan(first * width), sequence); !reason.empty())
                    result.reject(place, std::move(reason));
            result.set(place++, sequence);
            first += length;
        }
    }

    std::shared_ptr<detail::megatron_index const> index_;
    std::uint64_t limit_;
    std::uint64_t longest_ = 0;
};

} // namespace dataparallel
