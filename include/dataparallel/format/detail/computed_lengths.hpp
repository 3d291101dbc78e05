#pragma once

#include <dataparallel/core/count.hpp>

#include <cstdint>
#include <ranges>
#include <utility>

namespace dataparallel::detail {

/// A random-access view of `length_of(source, file, place in the file)` for each record. It keeps a copy of the source.
template <class Source, class LengthOf>
auto computed_lengths(Source const& source, LengthOf length_of) {
    return std::views::iota(index{0}, index{source.size()}) |
           std::views::transform([source, length_of = std::move(length_of)](index record) -> std::uint64_t {
               auto const file = source.file_of(record);
               return length_of(source, file, record - source.records_of(file).first);
           });
}

} // namespace dataparallel::detail
