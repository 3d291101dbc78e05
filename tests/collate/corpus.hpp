#pragma once

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/plan/make_plan.hpp>

#include <support/catch.hpp>

#include <cstdint>
#include <numeric>
#include <vector>

using ints = std::vector<std::int32_t>;
using corpus = std::vector<ints>;
using batch32 = dp::token_batch<std::int32_t>;

constexpr std::int32_t ignored = -100;

/// Sequences of these lengths whose tokens count up from 10.
inline corpus counting(std::vector<std::size_t> const& lengths) {
    corpus made;
    std::int32_t next = 10;
    for (std::size_t const length : lengths)
        for (auto& token : made.emplace_back(length)) token = next++;
    return made;
}

template <class Corpus>
std::vector<std::size_t> lengths_in(Corpus const& texts) {
    std::vector<std::size_t> lengths;
    lengths.reserve(texts.size());
    for (auto const& text : texts) lengths.push_back(text.size());
    return lengths;
}

template <class Corpus>
auto lookup_in(Corpus const& texts) {
    return [&texts](dp::index sample) -> auto& { return texts[sample]; };
}

/// A plan of one batch that holds all of `texts`, in order.
inline dp::plan one_batch(corpus const& texts, dp::batch_layout layout) {
    std::vector<std::vector<dp::index>> batches(1, std::vector<dp::index>(texts.size()));
    std::iota(batches[0].begin(), batches[0].end(), dp::index{0});
    return dp::make_plan(batches, lengths_in(texts), {.layout = layout});
}

inline batch32 collated(corpus const& texts, dp::collate_options const& options = {}) {
    batch32 out;
    dp::collate(texts, out, options);
    return out;
}
