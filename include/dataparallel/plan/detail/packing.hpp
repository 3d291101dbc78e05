#pragma once

#include <dataparallel/plan/detail/sorted_pieces.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// Bin packing on a histogram. Solvers work on classes and counts, so their time does not grow with equal lengths.
struct packing_problem {
    /// By descending length, each within `capacity`.
    std::span<length_class const> classes;
    std::uint64_t capacity;
    std::uint64_t max_samples;
};

/// Patterns of lengths, each for any number of batches.
struct packing {
    /// `pieces` pieces of class `kind`.
    struct entry {
        std::uint32_t kind;
        std::uint32_t pieces;
    };
    /// Its entries end at `end_entry`, and start where those of the pattern before end.
    struct pattern {
        std::uint32_t batches;
        std::uint32_t end_entry;
    };

    std::vector<entry> entries;
    std::vector<pattern> patterns;
    std::uint64_t batches = 0;

    /// Makes a pattern of the entries added since the last one.
    void close_pattern(std::uint64_t times) {
        patterns.push_back({static_cast<std::uint32_t>(times), static_cast<std::uint32_t>(entries.size())});
        batches += times;
    }
};

} // namespace dataparallel::detail
