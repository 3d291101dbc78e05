#pragma once

// The members that a record source may add to be read faster, and what stands in for each.
//
// - `read_runs(runs)` is one block for several runs, which come in any sequence and may repeat. Its records are
//   numbered through the runs. It looks for changes once for each file.
// - `read_parts(parts)` is a block whose record k is only the elements of `parts[k]`. A part is cut short at its
//   record's end. `part_bytes(part)` is to it what `bytes` is to `read`.
// - `reads_are_views()` says that reading copies nothing and does not wait, as from mapped files.
// - `advise(parts)` starts to fetch them into the system's cache without waiting, and returns whether it can.
// - `single_reads()` lists the records of which a run costs what they cost alone, so that none is read ahead.
// - `costly_units()` lists the records to whose units the loader's `max_unit_reads` applies.
//
// Both blocks give the same type of record as that of `read`, and fail as it does.
// A class that hides its base's `read` with its own is not read through the base's other members.

#include <dataparallel/core/piece.hpp>
#include <dataparallel/records/record_source.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::uint64_t whole_length = std::numeric_limits<std::uint64_t>::max();

constexpr piece whole_record(index record) { return {record, 0, whole_length}; }

template <class Block, class Source>
concept block_like = record_block<Block> && requires(Block const& block, std::size_t k) {
    { block[k] } -> std::same_as<record_t<Source>>;
};

/// The class that declares a member.
template <class Argument, class Result, class Class>
Class* declarer(Result (Class::*)(Argument) const);

/// Whether `S` declares `read` further down than `Base`.
template <class S, class Base>
concept hides_read_of = requires { declarer<record_run>(&S::read); } &&
                        !std::convertible_to<Base, decltype(declarer<record_run>(&S::read))>;

template <class S>
concept reads_runs = requires(S const& source, std::span<record_run const> runs) {
    { source.read_runs(runs) } -> block_like<S>;
} && !hides_read_of<S, decltype(declarer<std::span<record_run const>>(&S::read_runs))>;

template <class S>
concept reads_parts = requires(S const& source, std::span<piece const> parts) {
    { source.read_parts(parts) } -> block_like<S>;
    { source.part_bytes(parts[0]) } -> std::convertible_to<std::uint64_t>;
} && !hides_read_of<S, decltype(declarer<std::span<piece const>>(&S::read_parts))>;

template <record_source Source>
bool gives_views(Source const& source) {
    if constexpr (reads_runs<Source> && requires { source.reads_are_views(); })
        return source.reads_are_views();
    else
        return false;
}

/// Ascending and apart.
template <record_source Source>
std::vector<record_run> read_singly(Source const& source) {
    if (gives_views(source)) return {{0, source.size()}};
    if constexpr (requires { source.single_reads(); })
        return source.single_reads();
    else
        return {};
}

/// Ascending and apart.
template <record_source Source>
std::vector<record_run> costly_units_of(Source const& source) {
    if constexpr (requires { source.costly_units(); })
        return source.costly_units();
    else
        return {};
}

/// False if the source takes no advice.
template <record_source Source>
bool give_advice(Source const& source, std::span<piece const> parts) {
    if constexpr (requires { source.advise(parts); })
        return source.advise(parts);
    else
        return false;
}

} // namespace dataparallel::detail
