#pragma once

// Release 1.0 compiled this file to write tests/fixtures/1.0/scheduled_blend, so it keeps to that release's names.

#include <dataparallel/dataparallel.hpp>

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace scheduled {

namespace dp = dataparallel;

/// Source 0 has the indices below this, and source 1 those from it on.
inline constexpr std::uint64_t items = 2000;
inline constexpr std::uint64_t draws = 1000;
inline constexpr std::uint64_t change = 901;

/// 1:0, and 1:4 for the last tenth. It is not shuffled, so the samples of the first phase are those below `change`.
inline dp::blend_view mixed() {
    return dp::blend({{dp::indices(items), 1}, {dp::indices(items), 0}},
                     {.size = draws, .shuffle = false, .changes = {{change, {1, 4}}}});
}

inline std::vector<std::uint64_t> values_up_to(std::uint64_t most) {
    std::vector<std::uint64_t> values(2 * items);
    for (std::size_t k = 0; k < values.size(); ++k) values[k] = dp::sample_key(k, {.seed = most}) % most + 1;
    return values;
}

inline dp::plan packed(dp::order const& samples) {
    return samples | dp::pack(values_up_to(40), {.max_tokens = 128, .batches_per_step = 4});
}

inline dp::plan batched(dp::order const& samples) {
    return samples | dp::batch(values_up_to(40), {.size = 7, .batches_per_step = 4});
}

/// Every way to move samples.
inline std::map<std::string, std::function<dp::plan()>> pipelines() {
    auto const cost = [](std::uint64_t samples, std::span<std::uint64_t const> longest) {
        return samples * longest[0];
    };
    return {
        {"pack", [] { return packed(mixed()); }},
        {"pack_window",
         [] {
             return mixed() | dp::pack(values_up_to(40), {.max_tokens = 128, .batches_per_step = 4, .window = 256});
         }},
        {"pack_groups_split",
         [] {
             return mixed() | dp::pack(values_up_to(40), {.max_tokens = 32,
                                                          .batches_per_step = 8,
                                                          .oversize = dp::oversize::split,
                                                          .groups = values_up_to(3)});
         }},
        {"bucket", [] { return mixed() | dp::bucket(values_up_to(40), {.max_tokens = 128, .batches_per_step = 4}); }},
        {"bucket_by_cost",
         [cost] {
             return mixed() | dp::bucket_by_cost({values_up_to(40)}, cost, {.max_cost = 128, .batches_per_step = 4});
         }},
        {"batch_balance", [] { return batched(mixed()) | dp::balance(); }},
        {"all_adaptors",
         [] {
             return packed(mixed()) | dp::ramp({.start = 1, .every = 2}) | dp::balance({.window = 16}) |
                    dp::mask_prompts(values_up_to(3)) | dp::skip_steps({.first = 6, .steps = 1});
         }},
        {"shuffle", [] { return batched(mixed() | dp::shuffle({.seed = 7})); }},
        {"torch_shuffle", [] { return batched(mixed() | dp::torch_shuffle({.seed = 7})); }},
        {"block_shuffle",
         [] { return batched(mixed() | dp::block_shuffle({.seed = 7, .block_size = 16, .buffer_blocks = 4})); }},
        {"block_sizes",
         [] { return batched(mixed() | dp::block_shuffle({.buffer_blocks = 3, .block_sizes = std::vector(20, 50)})); }},
        {"weighted", [] { return packed(mixed() | dp::weighted(values_up_to(9), {.size = 800})); }},
        {"weighted_distinct",
         [] { return packed(mixed() | dp::weighted(values_up_to(9), {.size = 800, .replacement = false})); }},
        {"split", [] { return packed((mixed() | dp::split({.train = 1, .validation = 18, .test = 1})).validation); }},
        {"shuffle_split",
         [] { return packed((mixed() | dp::shuffle({.seed = 7}) | dp::split({.train = 19, .test = 1})).train); }},
        {"remaining",
         [] {
             dp::plan const before = batched(mixed());
             return packed(dp::remaining(before | dp::resume(dp::make_checkpoint(before, {.step = 3}))));
         }},
    };
}

inline dp::token_rows rows_of(dp::order const& documents) {
    return documents | dp::concatenate(values_up_to(40), {.length = 32});
}

inline dp::blend_view blend_of_blend() {
    return dp::blend({{mixed(), 3}, {dp::indices(50), 1}},
                     {.seed = 7, .size = 3000, .exhausted = dp::exhausted::repeat});
}

/// Those whose indices are not the blend's.
inline std::map<std::string, std::function<dp::plan()>> renumbered_pipelines() {
    return {{"rows", [] { return batched(rows_of(mixed()) | dp::shuffle({.seed = 7})); }},
            {"blend_of_blend", [] { return packed(blend_of_blend()); }}};
}

} // namespace scheduled
