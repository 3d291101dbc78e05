#pragma once

#include <dataparallel/core/count.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

/// Where a record comes from.
struct record_origin {
    std::string_view file = {}; ///< Valid while any copy of the source is.
    std::uint64_t record = 0;   ///< Its number within the file, from 0.

    friend bool operator==(record_origin const&, record_origin const&) = default;
};

/// Such as "record 7 of 'train/a.bin'".
inline std::string to_string(record_origin const& origin) {
    return detail::message("record ", origin.record, " of '", origin.file, "'");
}

/// The records from `first` up to, but not including, `first + size`.
struct record_run {
    index first = 0;
    std::uint64_t size = 0;

    constexpr index end() const { return first + size; }
    friend bool operator==(record_run const&, record_run const&) = default;
};

/// A run of records in memory. `block[k]` is record `run.first + k`: a view or a reference, valid while the block is.
/// For a bad record it throws a `data_error` that names it, and the other records stay usable.
/// Several threads may read one block at once.
template <class B>
concept record_block = std::move_constructible<B> && requires(B const& block, std::size_t k) { block[k]; };

/// Numbered records that are best read in runs. Any thread may call it. Only `read` touches the storage.
///
/// - `origin(record)` says where a record comes from.
/// - `bytes(run)` is about the memory that the run's block takes, and is cheap for a run of any length.
/// - `unit(record)` is the run around a record that costs as much to read in part as whole: a decoder's file, and
///   otherwise the record alone. Units do not overlap.
/// - `read(run)` takes any run within `size()`, and reads once from each file that it touches. It throws only if the
///   storage fails; what is wrong with a record or a file is thrown by the block, for the records concerned.
template <class S>
concept record_source = requires(S const& source, index record, record_run run) {
    { source.size() } -> std::convertible_to<std::uint64_t>;
    { source.origin(record) } -> std::same_as<record_origin>;
    { source.bytes(run) } -> std::convertible_to<std::uint64_t>;
    { source.unit(record) } -> std::same_as<record_run>;
    { source.read(run) } -> record_block;
};

/// What a source's `read` returns.
template <record_source S>
using block_t = decltype(std::declval<S const&>().read(record_run{}));

/// What `block[k]` gives: a view by value, or a reference.
template <record_source S>
using record_t = decltype(std::declval<block_t<S> const&>()[std::size_t{}]);

/// The sizes of a source's units, such as a decoder's files, for `block_shuffle_options::block_sizes`.
template <record_source Source>
std::vector<std::uint64_t> unit_sizes(Source const& source) {
    std::vector<std::uint64_t> sizes;
    for (index record = 0; record < source.size(); record += sizes.back()) sizes.push_back(source.unit(record).size);
    return sizes;
}

} // namespace dataparallel
