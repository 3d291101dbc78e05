#include "support.hpp"

#include <dataparallel/collate/arrays.hpp>
#include <dataparallel/collate/columns.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/checkpoint.hpp>
#include <dataparallel/plan/sequence_lengths.hpp>
#include <dataparallel/torch/sampler.hpp>
#include <dataparallel/torch/tensors.hpp>

namespace {

using index_lists = std::vector<std::vector<std::size_t>>;

/// An ordinary dataset, whose examples are their own numbers.
struct numbers_dataset : torch::data::datasets::Dataset<numbers_dataset, std::size_t> {
    std::size_t get(std::size_t sample) override { return sample; }
    std::optional<std::size_t> size() const override { return 50; }
};

dp::plan uneven_plan() {
    std::vector<int> lengths(50);
    for (std::size_t sample = 0; sample < lengths.size(); ++sample) lengths[sample] = static_cast<int>(1 + sample % 9);
    return dp::indices(50) | dp::shuffle({.seed = 3}) | dp::bucket(lengths, {.max_tokens = 16, .batches_per_step = 4});
}

std::vector<std::int64_t> values_of(at::Tensor const& tensor) {
    auto const wide = tensor.to(at::kLong);
    return {wide.data_ptr<std::int64_t>(), wide.data_ptr<std::int64_t>() + wide.numel()};
}

} // namespace

TEST_CASE("libtorch's loader delivers a resumed plan's batches, on every pass") {
    auto const whole = uneven_plan();
    auto const mine =
        whole | dp::resume(dp::make_checkpoint(whole, {.step = 1})) | dp::deal({.rank = GENERATE(0, 2), .ranks = 3});
    index_lists expected;
    for (auto const step : mine)
        for (auto const batch : step) expected.emplace_back(batch.begin(), batch.end());
    REQUIRE(expected.size() > 4);

    auto const options = torch::data::DataLoaderOptions().workers(GENERATE(0U, 2U)).drop_last(true);
    auto const loader = torch::data::make_data_loader(numbers_dataset(), dp::torch_sampler(mine), options);
    for (int pass = 0; pass < 2; ++pass) {
        index_lists delivered;
        for (auto const& batch : *loader) delivered.push_back(batch);
        CHECK(delivered == expected);
    }
}

TEST_CASE("a request knows its step and outlives its plan and sampler") {
    std::vector<dp::torch_request> requests;
    {
        dp::torch_sampler sampler(uneven_plan() | dp::deal({.rank = 2, .ranks = 3}));
        while (auto request = sampler.next()) requests.push_back(std::move(*request));
    }
    REQUIRE(requests.size() == 2 * uneven_plan().size());
    CHECK((!requests[2].ends_step() && !requests[2].batch().is_filler()));
    CHECK((requests[3].ends_step() && requests[3].batch().is_filler()));
    CHECK(requests[3].step().number() == 1);
    CHECK(requests[3].step().samples() == uneven_plan()[1].samples());
}

TEST_CASE("a sampler refuses the loader's batch size, and ends at once on an empty plan") {
    auto const loader = torch::data::make_data_loader(numbers_dataset(), dp::torch_sampler(uneven_plan()), 32);
    CHECK_THROWS_WITH(*loader->begin(), says("batch_size is 32"));
    CHECK(!dp::torch_sampler(dp::plan()).next());
}

TEST_CASE("a dictionary has a preset's inputs, or a batch's arrays") {
    using values = std::vector<std::int64_t>;
    std::vector<std::vector<int>> const texts{{5, 6, 7}, {8}};
    dp::token_batch<> batch;
    dp::collate(texts, batch, {.layout = dp::batch_layout::packed, .width = 6, .preset = dp::preset::megatron});
    CHECK(dp::as_tensors(batch).padded_offsets.size(0) == 4);
    CHECK(dp::as_dictionary(batch).at("tokens").toTensor().data_ptr() == batch.tokens.data());
    CHECK(dp::as_dictionary(batch).at("loss_mask").toTensor().sum().item<float>() == 2);

    auto const packing = dp::as_dictionary(std::exchange(batch, {}), "packed_seq_params");
    CHECK(packing.size() == 7);
    CHECK(packing.at("qkv_format").toStringRef() == "thd");
    CHECK(packing.at("max_seqlen_q").toInt() == 3);
    CHECK(values_of(packing.at("cu_seqlens_q").toTensor()) == values{0, 3, 4, 6});

    auto const arrays = dp::as_dictionary(dp::collate_arrays(dp::padded("clip"))(texts));
    CHECK(arrays.at("clip").toTensor().sizes().vec() == values{2, 3});
    CHECK(values_of(arrays.at("clip_lengths").toTensor()) == values{3, 1});
}

TEST_CASE("tensors are the memory of a collated batch") {
    using values = std::vector<std::int64_t>;
    std::vector<std::vector<int>> const texts{{5, 6, 7}, {8}};
    dp::token_batch<> batch;
    dp::collate(texts, batch);
    void const* const memory = batch.tokens.data();
    CHECK(dp::as_tensors(batch).labels.data_ptr() == batch.labels.data());

    SECTION("they keep a temporary alive") {
        auto const tensors = dp::as_tensors(std::exchange(batch, {}));
        dp::collate(std::vector<std::vector<int>>{{1, 1, 1}, {1}}, batch);
        CHECK(tensors.tokens.data_ptr() == memory);
        CHECK(tensors.tokens.sizes().vec() == values{2, 3});
        CHECK(values_of(tensors.tokens) == values{5, 6, 7, 8, 0, 0});
        CHECK(values_of(tensors.labels) == values{6, 7, -100, -100, -100, -100});
        CHECK(values_of(tensors.tokens.masked_select(tensors.mask)) == values{5, 6, 7, 8});
        CHECK(values_of(tensors.offsets) == values{0, 3, 4});
    }
    SECTION("a buffer that was left out is undefined") {
        std::vector<std::int32_t> room(100);
        auto const tensors = dp::as_tensors(
            dp::collate(texts, dp::token_buffers<std::int32_t>{.tokens = room}, {.layout = dp::batch_layout::packed}));
        CHECK(tensors.tokens.data_ptr<std::int32_t>() == room.data());
        CHECK(tensors.tokens.sizes().vec() == values{1, 4});
        CHECK((!tensors.labels.defined() && !tensors.offsets.defined()));
    }
    SECTION("further columns have their type and shape") {
        auto const pair = dp::indices(1) | dp::batch(dp::sequence_lengths(std::vector<std::vector<int>>{{3, 1}}), {});
        dp::collate(pair[0][0], std::vector<std::vector<int>>{{5, 6, 7, 8}}, batch, {},
                    dp::per_label("next", std::identity(), -1),
                    dp::per_sample("half", [](auto const&) { return dp::float16{0x3800}; }));
        auto const tensors = dp::as_tensors(std::exchange(batch, {}));
        CHECK(tensors.columns.at("next").scalar_type() == at::kInt);
        CHECK(tensors.columns.at("next").sizes().vec() == values{2, 3});
        CHECK(values_of(tensors.columns.at("next")) == values{6, 7, -1, -1, -1, -1});
        CHECK(tensors.columns.at("half").item<float>() == 0.5F);
        CHECK(values_of(tensors.sample_offsets) == values{0, 2});
    }
    SECTION("a batch at odds with its shape is refused") {
        batch.labels.pop_back();
        CHECK_THROWS_WITH(dp::as_tensors(batch), says("`labels` has 5 values but the shape says 6"));
    }
}
