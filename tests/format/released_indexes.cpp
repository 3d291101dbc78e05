#include "helpers.hpp"
#include "index_fixture.hpp"

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/format/megatron_mapped.hpp>
#include <dataparallel/format/npy.hpp>
#include <dataparallel/format/token_store.hpp>
#include <dataparallel/format/tokens.hpp>
#include <dataparallel/load/cached_lengths.hpp>

TEST_CASE("the indexes of tokens and arrays that release 1.1 stored are used") {
    dp::single_communicator const comm;

    index_fixture const tokens("tokens");
    dp::token_records const documents(comm, tokens.data, tokens.data.list(""), tokens.cache(),
                                      {.token_bytes = 2, .end_of_document = 0});
    CHECK(read_all(documents) == texts{"1 2 0", "3"});
    CHECK(tokens.was_enough());

    index_fixture const npy("npy");
    dp::npy_records const rows(comm, npy.data, npy.data.list(""), npy.cache());
    CHECK(rows.read({1, 1})[0].to_vector<int>() == std::vector{4, 5, 6});
    CHECK(npy.was_enough());

    index_fixture const megatron("megatron");
    CHECK(read_all(dp::map_megatron(comm, megatron.data, megatron.data.list(""), megatron.cache())) ==
          texts{"1 2 1 3 4", "7"});
    CHECK(megatron.was_enough());

    index_fixture const spans("token_store");
    auto const store = dp::open_token_store(comm, DATAPARALLEL_TESTS_DIR "/fixtures/1.1/token_store", spans.cache());
    CHECK(read_all(store) == texts{"1 2 1 3 4", "7"});
    CHECK(std::ranges::equal(store.trained_spans()[0], std::vector<dp::token_span>{{1, 1}, {3, 2}}));
    CHECK(std::ranges::equal(store.sequences()[0], std::vector{2U, 3U}));
    CHECK(store.dropped_records() == 1);
    CHECK(spans.was_enough());
}

TEST_CASE("the planners' tables that release 1.1 stored are used") {
    std::vector<std::uint32_t> lengths(40);
    for (std::uint32_t k = 0; k < lengths.size(); ++k) lengths[k] = 1 + k * 5 % 13;
    index_fixture const tables("planners");
    auto const cached = dp::cached_lengths(dp::single_communicator(), lengths, tables.cache());
    auto const shuffled = dp::indices(40) | dp::shuffle({.seed = 7});
    auto const lanes =
        dp::indices(40) | dp::block_shuffle({.seed = 7, .block_size = 5, .buffer_blocks = 2, .lanes = 2});
    auto const pieces_planned = [&](dp::column const& column) {
        std::vector<dp::piece> all;
        for (dp::plan const& plan : {shuffled | dp::pack(column, {.max_tokens = 16, .window = 10}),
                                     shuffled | dp::bucket(column, {.max_tokens = 32, .window = 10}),
                                     lanes | dp::pack(column, {.max_tokens = 16, .batches_per_step = 2})})
            for (auto const step : plan)
                for (auto const batch : step) std::ranges::copy(batch.pieces(), std::back_inserter(all));
        auto const rows = shuffled | dp::concatenate(column, {.length = 16});
        for (dp::index row = 0; row < rows.size(); ++row) std::ranges::copy(rows.pieces(row), std::back_inserter(all));
        return all;
    };
    CHECK((pieces_planned(cached) == pieces_planned(lengths)));
    CHECK(tables.was_enough());
}
