#include "fuzz.hpp"

#include <dataparallel/format/detail/store_files.hpp>

#include <vector>

/// Each byte stands for a number, and the highest for the highest.
void fuzz(std::string_view input) {
    std::vector<std::uint64_t> numbers;
    for (char const byte : input) numbers.push_back(static_cast<std::uint64_t>(static_cast<signed char>(byte)));
    std::size_t taken = 0;
    auto const losses = dp::detail::read_store_notes(numbers, [&](dp::detail::sample_note const& note) {
        taken += 3 + note.spans.size() + note.sequences.size();
        require(taken <= numbers.size());
    });
    require(losses.has_value() == (taken + 2 == numbers.size()));
}
