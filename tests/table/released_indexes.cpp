#include "tables.hpp"

#include <dataparallel/comm/single_communicator.hpp>

#include <format/index_fixture.hpp>

TEST_CASE("the index of tables that release 1.1 stored is used") {
    index_fixture const table("table");
    dp::table_records const rows(dp::single_communicator(), table.data, table.data.list(""), table.cache(),
                                 {.columns = {"ids"}, .labels = "labels"});
    CHECK(std::ranges::equal(rows.lengths("ids"), std::vector{3U, 1U, 3U, 1U}));
    auto const block = rows.read({0, 4});
    for (std::size_t const first_of_file : {0U, 2U}) {
        CHECK(list_copy(block[first_of_file].list<int>("ids")) == std::vector{1, 2, 3});
        CHECK(std::ranges::equal(rows.trained_spans()[first_of_file], std::vector<dp::token_span>{{1, 2}}));
    }
    CHECK(table.was_enough());
}
