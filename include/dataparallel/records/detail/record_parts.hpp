#pragma once

// Parts of records and blocks of several runs, for sources that do not read them by themselves.

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/records/detail/optional_reads.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A view whose parts have its own type, such as a span or a string view.
template <class Record>
concept cuttable =
    !std::is_reference_v<Record> && std::ranges::contiguous_range<Record> && std::ranges::borrowed_range<Record> &&
    std::ranges::sized_range<Record> && requires(Record record, std::size_t size) {
        Record(std::ranges::data(record), size);
        Record();
    };

/// A part is cut short at the record's end.
template <cuttable Record>
Record cut_record(Record record, piece const& part) {
    std::uint64_t const size = std::ranges::size(record);
    std::uint64_t const offset = std::min(part.offset, size);
    return Record(std::ranges::data(record) + offset, std::min(part.length, size - offset));
}

/// Blocks whose records are numbered end to end.
template <class Block>
class block_list {
public:
    void add(Block block, std::uint64_t records) {
        blocks_.push_back(std::move(block));
        starts_.push_back(starts_.back() + records);
    }

    decltype(auto) operator[](std::size_t k) const {
        if (k >= starts_.back()) fail<config_error>("a block of ", starts_.back(), " has no record ", k);
        std::size_t const which = segment_of(starts_, k);
        return blocks_[which][k - starts_[which]];
    }

private:
    std::vector<Block> blocks_;
    std::vector<std::uint64_t> starts_{0};
};

/// `read_runs`, for any source.
template <record_source Source>
auto read_any_runs(Source const& source, std::span<record_run const> runs) {
    if constexpr (reads_runs<Source>) {
        return source.read_runs(runs);
    } else {
        block_list<block_t<Source>> blocks;
        for (record_run const run : runs) blocks.add(source.read(run), run.size);
        return blocks;
    }
}

/// `read_parts`, or else a block of each part's whole record.
template <record_source Source>
auto read_any_parts(Source const& source, std::span<piece const> parts) {
    if constexpr (reads_parts<Source>) {
        return source.read_parts(parts);
    } else {
        std::vector<record_run> runs;
        runs.reserve(parts.size());
        for (piece const& part : parts) runs.push_back({part.sample, 1});
        return read_any_runs(source, runs);
    }
}

/// The bytes that are read for a part.
template <record_source Source>
std::uint64_t bytes_for_part(Source const& source, piece const& part) {
    if constexpr (reads_parts<Source>)
        return source.part_bytes(part);
    else
        return source.bytes({part.sample, 1});
}

/// Throws unless `found` is the part's length.
template <record_source Source>
void require_part_length(Source const& source, piece const& part, std::uint64_t found) {
    if (found != part.length) [[unlikely]]
        fail<data_error>(to_string(source.origin(part.sample)), " is shorter than the ", part.offset + part.length,
                         " tokens that were planned; plan with the lengths of this data");
}

} // namespace dataparallel::detail
