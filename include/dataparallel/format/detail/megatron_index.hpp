#pragma once

#include <dataparallel/core/detail/shared_table.hpp>
#include <dataparallel/format/detail/megatron_index_file.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A file of tokens.
struct token_shard {
    std::uint8_t code = 0; ///< Megatron's, for the type of its tokens.
    std::uint64_t width = 0;
    std::uint64_t first_token = 0; ///< The tokens in the files before it.
    std::uint64_t sequences = 0;
    std::uint64_t header_bytes = 0;
};

/// The checked `.idx` files of a source, in little more than 4 bytes a sequence.
class megatron_index {
public:
    static constexpr std::uint32_t mark_step = 32;

    struct tables {
        std::vector<token_shard> shards;
        shared_table<std::uint32_t> lengths;
        shared_table<std::uint64_t> marks;           ///< The tokens before every `mark_step`th sequence.
        shared_table<std::uint64_t> document_starts; ///< Empty if each document is one sequence.
        std::uint64_t longest = 0;
    };

    explicit megatron_index(tables all) : all_(std::move(all)) {}

    /// Mapped lengths are checked only by `checked_lengths` and `tokens_before`.
    std::span<std::uint32_t const> lengths() const { return all_.lengths.unchecked(); }
    std::span<std::uint32_t const> checked_lengths(record_run run) const {
        return all_.lengths.checked(run.first, run.size);
    }
    shared_table<std::uint32_t> const& length_table() const { return all_.lengths; }
    std::uint64_t length(index sequence) const { return all_.lengths[sequence]; }
    token_shard const& shard_of(std::size_t file) const { return all_.shards[file]; }
    std::uint64_t longest() const { return all_.longest; }

    std::uint64_t documents() const {
        return all_.document_starts.empty() ? all_.lengths.size() : all_.document_starts.size() - 1;
    }

    /// Of all sequences before `sequence`, which may be `size()`. It also checks that sequence's length.
    std::uint64_t tokens_before(index sequence) const {
        auto const before = static_cast<std::uint32_t>(sequence % mark_step);
        index const first = sequence - before;
        auto const group = checked_lengths({first, std::min<std::uint64_t>(mark_step, all_.lengths.size() - first)});
        std::uint64_t sum = all_.marks[sequence / mark_step];
        if (group.size() < mark_step) return std::accumulate(group.begin(), group.begin() + before, sum);
        // A loop of fixed length with a mask, which is vectorised and has no branch to mispredict.
        for (std::uint32_t k = 0; k < mark_step; ++k) sum += group[k] & (k < before ? ~0U : 0U);
        return sum;
    }

    record_run document(std::uint64_t number) const {
        if (number >= documents())
            fail<data_error>("megatron_records: there is no document ", number, " among ", documents());
        if (all_.document_starts.empty()) return {number, 1};
        auto const bounds = all_.document_starts.checked(number, 2);
        return {bounds[0], bounds[1] - bounds[0]};
    }

private:
    tables all_;
};

/// Works out what a `megatron_index` has beside the lengths, from one shard after another.
class megatron_joiner {
public:
    void add(std::uint8_t code, std::span<std::uint32_t const> lengths, std::span<std::uint64_t const> document_ends) {
        shards_.push_back({code, megatron_width(code), tokens_, lengths.size()});
        if (starts_.empty() && !document_ends.empty()) {
            starts_.resize(sequences_ + 1);
            std::iota(starts_.begin(), starts_.end(), std::uint64_t{0});
        }
        for (std::uint64_t const end : document_ends) starts_.push_back(sequences_ + end);
        if (!starts_.empty() && document_ends.empty())
            for (std::uint64_t k = 1; k <= lengths.size(); ++k) starts_.push_back(sequences_ + k);
        for (std::uint32_t const length : lengths) {
            tokens_ = checked_add(tokens_, length, "the number of tokens");
            longest_ = std::max(longest_, length);
            if (++sequences_ % megatron_index::mark_step == 0) marks_.push_back(tokens_);
        }
    }

    /// Those that no earlier call has taken.
    std::vector<std::uint64_t> take_marks() { return std::exchange(marks_, {}); }

    megatron_index::tables finish(shared_table<std::uint32_t> lengths) && {
        return {std::move(shards_), std::move(lengths), shared_table(std::move(marks_)),
                shared_table(std::move(starts_)), longest_};
    }

private:
    std::vector<token_shard> shards_;
    std::vector<std::uint64_t> marks_{0};
    std::vector<std::uint64_t> starts_;
    std::uint64_t sequences_ = 0;
    std::uint64_t tokens_ = 0;
    std::uint32_t longest_ = 0;
};

/// The table's files are the `.bin` ones, in the order of `indexes`.
inline megatron_index read_megatron_indexes(file_table const& table, std::vector<file_info> const& indexes) {
    std::vector<megatron_index_file> files;
    files.reserve(indexes.size());
    std::uint64_t sequences = 0;
    for (auto const& file : indexes) sequences += files.emplace_back(table, file).sequences();
    std::vector<std::uint32_t> lengths;
    lengths.reserve(sequences);
    megatron_joiner joined;
    for (std::size_t k = 0; k < files.size(); ++k) {
        files[k].read_lengths(table.files()[k], lengths);
        joined.add(files[k].code(), std::span(lengths).last(files[k].sequences()), files[k].read_document_ends());
    }
    return megatron_index(std::move(joined).finish(shared_table(std::move(lengths))));
}

} // namespace dataparallel::detail
