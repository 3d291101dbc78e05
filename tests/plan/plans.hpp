#pragma once

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/testing/laws.hpp>

#include <support/orders.hpp>

#include <vector>

using length_list = std::vector<std::uint32_t>;
using dp::testing::check_laws;
using dp::testing::fingerprint;

template <class Steps>
std::vector<index_list> batches_of(Steps const& steps) {
    std::vector<index_list> batches;
    for (auto step : steps)
        for (auto batch : step) batches.push_back(listed(batch));
    return batches;
}

inline length_list random_lengths(std::size_t size, std::uint64_t longest, std::uint64_t seed = 1) {
    dp::detail::random_stream random(seed);
    length_list lengths(size);
    for (auto& length : lengths) length = static_cast<std::uint32_t>(1 + random.below(longest));
    return lengths;
}

/// Many short samples and a long tail, as in chats: each doubling of the length holds as many. `longest` is a power
/// of 2.
inline length_list long_tailed_lengths(std::size_t size, std::uint64_t longest) {
    dp::detail::random_stream random(longest);
    length_list lengths(size);
    for (auto& length : lengths) {
        std::uint64_t const most = longest >> random.below(7);
        length = static_cast<std::uint32_t>(most - random.below(most / 2));
    }
    return lengths;
}

inline dp::order shuffled(std::uint64_t size, std::uint64_t seed = 7, std::uint64_t epoch = 0) {
    return dp::indices(size) | dp::shuffle({.seed = seed, .epoch = epoch});
}

inline dp::plan pack_all(length_list const& lengths, dp::pack_options const& options) {
    return dp::indices(lengths.size()) | dp::pack(lengths, options);
}

inline dp::plan bucket_all(length_list const& lengths, dp::bucket_options const& options) {
    return dp::indices(lengths.size()) | dp::bucket(lengths, options);
}

inline dp::plan resumed_at(dp::plan const& plan, std::uint64_t step) {
    return plan | dp::resume(dp::parse_checkpoint(dp::to_string(dp::make_checkpoint(plan, {.step = step}))));
}
