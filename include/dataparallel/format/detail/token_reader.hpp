#pragma once

#include <dataparallel/format/detail/token_block.hpp>
#include <dataparallel/records/file_block.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// How the formats read sequences of tokens that lie end to end in files. `Index` has these members of
/// `megatron_index`: `shard_of`, `length`, `checked_lengths`, `tokens_before` and `longest`, which may be too high.
template <integer Token, class Index>
class token_reader : public file_table {
public:
    std::uint64_t bytes(record_run run) const {
        require_run(run);
        std::uint64_t const tokens = tokens_in(run);
        if (!is_oversize(std::min(longest_, tokens))) return tokens * sizeof(Token);
        if (run.size == 1) return 0;
        return bytes({run.first, run.size / 2}) + bytes({run.first + run.size / 2, run.size - run.size / 2});
    }

    std::uint64_t part_bytes(piece const& part) const {
        require_run({part.sample, 1});
        auto const length = within(part).length;
        return is_oversize(length) ? 0 : length * sizeof(Token);
    }

    token_block<Token> read(record_run run) const {
        return is_oversize(longest_) ? read_runs({&run, 1}) : read_whole(block(*this, run), {&run, 1});
    }

    token_block<Token> read_runs(std::span<record_run const> runs) const {
        if (!is_oversize(longest_)) return read_whole(block(*this, runs), runs);
        auto const parted = part_at_oversize(runs);
        return read_whole(block(*this, parted), parted);
    }

    /// Record `k` is the tokens of `parts[k]`, cut short at the end of its sequence.
    token_block<Token> read_parts(std::span<piece const> parts) const { return read_parts_up_to(parts, limit_); }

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
        if (code == megatron_code<Token>) return read_bytes(files()[file], range.offset, std::as_writable_bytes(out));
        read_buffer<std::byte> const stored(range.size);
        read_bytes(files()[file], range.offset, stored.all());
        if (auto const reason = convert_tokens(code, stored.all().data(), out); !reason.empty())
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

protected:
    token_reader(file_table table, Index checked, std::uint64_t max_record_bytes)
        : file_table(std::move(table)),
          index_(std::make_shared<Index const>(std::move(checked))),
          limit_(max_record_bytes),
          longest_(index_->longest()) {
        set_counts([this](std::size_t file) { return index_->shard_of(file).sequences; });
    }

    Index const& token_index() const { return *index_; }

    /// Of `tokens` from a sequence's token `offset` on.
    byte_range locate(std::size_t file, index sequence, std::uint64_t offset, std::uint64_t tokens) const {
        auto const& shard = index_->shard_of(file);
        return {shard.header_bytes + (index_->tokens_before(sequence) - shard.first_token + offset) * shard.width,
                tokens * shard.width};
    }

private:
    using block = token_block<Token>;

    bool is_oversize(std::uint64_t length) const { return length * sizeof(Token) > limit_; }

    [[noreturn]] void refuse(index sequence, std::string const& why) const {
        fail<data_error>(format_name(), ": ", to_string(origin(sequence)), ": ", why);
    }

    void require_tokens(piece const& part) const {
        require_run({part.sample, 1});
        if (within(part) != part)
            refuse(part.sample, message("it has ", index_->length(part.sample), " tokens, too few for ", part.length,
                                        " from offset ", part.offset));
    }

    piece within(piece const& part) const {
        std::uint64_t const length = index_->length(part.sample);
        auto const offset = std::min(part.offset, length);
        return {part.sample, offset, std::min(part.length, length - offset)};
    }

    std::uint64_t tokens_in(record_run run) const {
        if (run.size == 1) return index_->length(run.first);
        return index_->tokens_before(run.end()) - index_->tokens_before(run.first);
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
            if (!is_oversize(tokens_in(run))) {
                parted.push_back(run);
                continue;
            }
            for (index at = run.first; at < run.end(); ++at)
                if (at == run.first || is_oversize(index_->length(at)) || is_oversize(index_->length(at - 1)))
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
                    return result.reject(place, over_limit(length * sizeof(Token), limit_) +
                                                    ", or read it in pieces, as the rows of concatenate do");
                result.set_stored(place++, shard.code, stored.data(), length, total);
                stored = stored.subspan(length * shard.width);
            }
        });
        result.finish();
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
            if (length * sizeof(Token) > limit) return result.reject(at, over_limit(length * sizeof(Token), limit));
            result.set_stored(at.place, index_->shard_of(at.file).code, stored.data(), length, total);
        });
        result.finish();
        return result;
    }

    std::shared_ptr<Index const> index_;
    std::uint64_t limit_;
    std::uint64_t longest_;
};

} // namespace dataparallel::detail
