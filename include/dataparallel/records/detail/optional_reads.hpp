#pragma once

// The members that a record source may add to be read faster, and what stands in for each.
//
// - `read_runs(runs)` is one block for several runs, which come in any sequence and may repeat. Its records are
//   numbered through the runs. It looks for changes once for each file.
// - `read_parts(parts)` is a block whose record k is only the elements of `parts[k]`. A part is cut short at its
//   record's end. `part_bytes(part)` is to it what `bytes` is to `read`.
// - `reads_are_views()` says that reading copies nothing and does not wait, as from mapped files.
// - `advise(parts)` starts to fetch what such views will show, and does not wait for it.
//
// Both blocks give the same type of record as that of `read`, and fail as it does.

#include <dataparallel/core/piece.hpp>
#include <dataparallel/records/record_source.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

namespace dataparallel::detail {

inline constexpr std::uint64_t whole_length = std::numeric_limits<std::uint64_t>::max();

constexpr piece whole_record(index record) { return {record, 0, whole_length}; }

template <class Block, class Source>
concept block_like = record_block<Block> && requires(Block const& block, std::size_t k) {
    { block[k] } -> std::same_as<record_t<Source>>;
};

template <class S>
concept reads_runs = requires(S const& source, std::span<record_run const> runs) {
    { source.read_runs(runs) } -> block_like<S>;
};

template <class S>
concept reads_parts = requires(S const& source, std::span<piece const> parts) {
    { source.read_parts(parts) } -> block_like<S>;
    { source.part_bytes(parts[0]) } -> std::convertible_to<std::uint64_t>;
};

template <record_source Source>
bool gives_views(Source const& source) {
    if constexpr (requires { source.reads_are_views(); })
        return source.reads_are_views();
    else
        return false;
}

template <record_source Source>
void give_advice(Source const& source, std::span<piece const> parts) {
    if constexpr (requires { source.advise(parts); }) source.advise(parts);
}

} // namespace dataparallel::detail
