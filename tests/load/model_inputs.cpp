// Presets and arrays through a feed, where peers receive them and context-parallel ranks slice them.

#include "feed_job.hpp"

#include <dataparallel/collate/arrays.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <numeric>

namespace model_inputs {
namespace {

using feed_job::require;

std::vector<int> tokens_of(dp::index sample) {
    std::vector<int> tokens(2 + sample * 5 % 11);
    std::iota(tokens.begin(), tokens.end(), static_cast<int>(100 * sample + 1));
    return tokens;
}

} // namespace

TEST_CASE("a feed gives each rank its slice of Megatron's inputs, in static shapes") {
    dp::computed_records<std::vector<int>> const records(23, tokens_of);
    std::vector<std::size_t> lengths(23);
    for (dp::index k = 0; k < 23; ++k) lengths[k] = tokens_of(k).size();
    dp::plan const plan =
        dp::indices(23) | dp::pack(lengths, {.max_tokens = 12, .multiple_of = 4, .batches_per_step = 3});
    dp::testing::run_ranks(8, [&](dp::any_communicator& comm) {
        dp::collate_tokens<> const collation{{.width = 16, .preset = dp::preset::megatron, .fixed_sequences = 4}};
        dp::feed batches(
            comm, dp::mesh({.cp = 2, .tp = 2}, comm), [&](std::uint64_t) -> auto& { return plan; }, records, collation);
        double targets = 0;
        for (auto const& batch : batches) {
            auto const& data = batch.data;
            require(dp::named_values(data).size() == 11 && data.tokens.size() == 8 && data.padded_offsets.size() == 5,
                    "static shapes");
            // TransformerEngine takes a slice for two parts of each sequence that the offsets name.
            for (std::size_t k = 0; k < 4; ++k) {
                std::int32_t const slots = data.padded_offsets[k + 1] - data.padded_offsets[k];
                auto const first = static_cast<std::size_t>(data.padded_offsets[k] / 2);
                require(slots == 0 || data.positions[first] == (batch.cp.rank == 0U ? 0 : slots / 4), "zigzag");
            }
            for (std::size_t slot = 0; slot < 8; ++slot) {
                float const counted = data.column<float>("loss_mask")[slot];
                require(counted == 0 || data.column<std::int64_t>("labels")[slot] == data.tokens[slot] + 1, "labels");
                targets += counted;
            }
        }
        auto const all = std::accumulate(lengths.begin(), lengths.end(), std::size_t{0}) - lengths.size();
        require(dp::all_reduce(comm, targets, dp::op::sum) == 2.0 * static_cast<double>(all), "each target once");
    });
}

TEST_CASE("a feed sends padded arrays to its peers, without bad records") {
    dp::computed_records<std::vector<int>> const records(23, [](dp::index sample) {
        if (sample == 4 || sample == 21 || sample == 22) throw dp::data_error("damaged");
        return tokens_of(sample);
    });
    dp::testing::run_ranks(4, [&](dp::any_communicator& comm) {
        dp::collate_arrays const collation(dp::padded("clip", {}, {.value = -1}),
                                           dp::stacked("number", [](auto const&, dp::index sample) { return sample; }));
        auto const plan_of = [](std::uint64_t) {
            return dp::indices(23) | dp::batch({.size = 3, .batches_per_step = 2});
        };
        dp::feed batches(comm, dp::mesh({.tp = 2}, comm), plan_of, records, collation,
                         {.loader = {.max_bad_records = 3}});
        std::uint64_t seen = 0;
        for (dp::fed_batch<dp::array_batch> const& batch : batches)
            for (std::size_t k = 0; k < batch.data.size(); ++k, ++seen) {
                std::vector<int> expected = tokens_of(batch.data.values<dp::index>("number")[k]);
                require(batch.data.values<std::int64_t>("clip_lengths")[k] == std::ssize(expected), "lengths");
                std::size_t const width = batch.data["clip"].shape()[1];
                expected.resize(width, -1);
                require(std::ranges::equal(batch.data.values<int>("clip").subspan(k * width, width), expected),
                        "values");
            }
        require(dp::all_reduce(comm, seen, dp::op::sum) == 40, "each good sample on two peers");
    });
}

} // namespace model_inputs
