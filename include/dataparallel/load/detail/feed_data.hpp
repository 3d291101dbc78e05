#pragma once

// What a feed does with the data of a batch, according to its type.

#include <dataparallel/collate/array_batch.hpp>
#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/collate/load_context.hpp>

#include <concepts>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <type_traits>
#include <utility>

namespace dataparallel::detail {

template <class Int, class Allocator>
token_batch<Int, Allocator>& token_batch_in(token_batch<Int, Allocator>& data) {
    return data;
}

/// A `token_batch`, or a type that derives from one.
template <class Data>
concept token_data = requires(Data& data) { detail::token_batch_in(data); };

/// Data for a peer to receive into. It uses `memory` if it can take a resource.
template <class Data>
Data empty_data(std::pmr::memory_resource* memory) {
    if constexpr (token_data<Data>) {
        using allocator = decltype(std::declval<Data&>().tokens.get_allocator());
        if constexpr (std::convertible_to<std::pmr::memory_resource*, allocator> &&
                      std::is_constructible_v<Data, allocator> && !std::is_aggregate_v<Data>)
            return Data(allocator(memory));
        else
            return Data();
    } else if constexpr (std::same_as<Data, array_batch>) {
        return array_batch(memory);
    } else {
        return std::make_obj_using_allocator<Data>(std::pmr::polymorphic_allocator<>(memory));
    }
}

/// A row that is one sequence can be cut without `padded_offsets`.
template <class Batch>
cp_options slicing_for(Batch const& whole, cp_options options) {
    if (rows_are_sequences(whole)) options.scope = cp_scope::row;
    return options;
}

/// Throws what `keep_slice` would.
template <class Data>
void check_slice(Data& data, cp_shard cp, cp_options const& options) {
    if constexpr (token_data<Data>)
        if (auto const& whole = detail::token_batch_in(data); cp.ranks > 1)
            cut_of(whole, cp, slicing_for(whole, options));
}

/// Leaves of a `token_batch` just the slice of rank `cp`. Other data stays whole.
template <class Data>
void keep_slice(Data& data, cp_shard cp, cp_options const& options) {
    if constexpr (token_data<Data>) {
        if (cp.ranks == 1) return;
        auto& whole = detail::token_batch_in(data);
        std::remove_reference_t<decltype(whole)> slice(whole.tokens.get_allocator());
        cp_slice(whole, slice, cp, slicing_for(whole, options));
        whole = std::move(slice);
    }
}

/// The targets that a batch really holds: as collated, or else as planned but for those of bad records.
template <class Data>
std::uint64_t targets_in(Data& data, batch_view const& batch, std::span<bad_record const> bad) {
    if constexpr (token_data<Data>) {
        return detail::token_batch_in(data).shape.targets;
    } else {
        if (!batch.has_lengths()) return 0;
        std::uint64_t targets = batch.targets();
        for (bad_record const& record : bad) targets -= batch.targets_of(record.place);
        return targets;
    }
}

} // namespace dataparallel::detail
