#pragma once

// Every rank gets the same bits. Integer sums wrap, a NaN wins a minimum or maximum, and a mean needs floating point.

#include <dataparallel/comm/guards.hpp>

#include <ranges>
#include <span>
#include <vector>

namespace dataparallel {
namespace detail {

/// Numbers side by side that can be changed through a `T`.
template <class T>
concept number_range =
    std::ranges::contiguous_range<T> && std::ranges::borrowed_range<T> && number<std::ranges::range_value_t<T>> &&
    std::ranges::output_range<T, std::ranges::range_value_t<T>>;

template <class Map>
concept number_map = std::convertible_to<typename Map::key_type, std::string_view> && !std::is_const_v<Map> &&
                     (number<typename Map::mapped_type> || number_range<typename Map::mapped_type&>);

template <number T>
void reduce_numbers(channel const& comm, std::span<T> values, op how, std::uint64_t keys = 0) {
    collective_call const call{.kind = collective::all_reduce,
                               .type = number_type_of<T>(),
                               .op = how,
                               .in_place = true,
                               .elements = values.size(),
                               .signature = keys};
    if (how == op::mean && !std::is_floating_point_v<T>) {
        opening_exchange const opening(comm, call);
        fail<config_error>("all_reduce: a mean of integers would be rounded; pass them as double, or take their sum");
    }
    reduce_bytes(comm, call, std::as_writable_bytes(values), reduction_of<T>(how));
    if constexpr (std::is_floating_point_v<T>)
        if (how == op::mean)
            for (T& value : values) value /= static_cast<T>(comm.size);
}

template <class T>
auto numbers_in(T& value) {
    if constexpr (number<T>)
        return std::span<T>(&value, 1);
    else
        return std::span<std::ranges::range_value_t<T>>(value);
}

} // namespace detail

/// Reduces a span, vector or array of numbers in place, element by element.
template <communicator C, detail::number_range Range>
void all_reduce(C&& comm, Range&& values, op how) {
    detail::reduce_numbers(detail::channel_of(comm), detail::numbers_in(values), how);
}

/// Returns the reduction of one number.
template <communicator C, detail::number T>
[[nodiscard]] T all_reduce(C&& comm, T value, op how) {
    detail::reduce_numbers(detail::channel_of(comm), detail::numbers_in(value), how);
    return value;
}

/// Reduces a map from strings to numbers, or to spans or vectors of them, in place and in one message.
/// All ranks must have the same keys and sizes.
template <communicator C, detail::number_map Map>
void all_reduce(C&& comm, Map& values, op how) {
    using numbers = decltype(detail::numbers_in(std::declval<typename Map::mapped_type&>()));
    std::vector<std::pair<std::string_view, numbers>> entries;
    entries.reserve(values.size());
    for (auto& [key, value] : values) entries.emplace_back(key, detail::numbers_in(value));
    std::ranges::sort(entries, {}, [](auto const& entry) { return entry.first; });

    std::vector<std::string> keys;
    detail::digest all_keys;
    std::vector<typename numbers::value_type> flat;
    for (auto const& [key, entry] : entries) {
        keys.push_back(entry.size() == 1 ? std::string(key) : detail::message(key, '[', entry.size(), ']'));
        all_keys.add(keys.back());
        flat.insert(flat.end(), entry.begin(), entry.end());
    }
    try {
        detail::reduce_numbers(detail::channel_of(comm), numbers(flat), how, all_keys.value() | 1);
    } catch (detail::mismatch_error const& mismatch) {
        auto const reduces_a_map = [](auto const& call) {
            return call.kind == collective::all_reduce && call.signature;
        };
        if (std::ranges::all_of(mismatch.calls, reduces_a_map))
            check_agreement(comm, keys, "the keys of a reduced map");
        throw;
    }
    auto next = flat.cbegin();
    for (auto const& [key, entry] : entries) next = std::ranges::copy_n(next, std::ssize(entry), entry.begin()).in;
}

} // namespace dataparallel
