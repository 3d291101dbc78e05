#include "fuzz.hpp"

#include <arrow/util/config.h> // Lint merges this file with the others that include Arrow.
#include <dataparallel/format/table.hpp>
#include <dataparallel/testing/memory_storage.hpp>

/// The input is a table with the columns `ids` and `text`, or else the state.json of a folder.
void fuzz(std::string_view input) {
    dp::testing::memory_storage from;
    from.write("a", input);
    if (input.starts_with('{')) from.write("state.json", input);
    dp::table_records const rows(
        from, from.list(""),
        {.columns = {"ids", "text"}, .labels = "ids", .unit_bytes = 64, .max_unit_bytes = 1 << 22});
    auto const lengths = rows.lengths("ids");
    for (dp::index record = 0; record < std::min<std::uint64_t>(rows.size(), 20); ++record) {
        auto const block = rows.read({record, 1});
        require(block[0].list<double>("ids").size() == lengths[record]);
        require(std::string(block[0].text("text")).size() == block[0].bytes("text").size());
    }
}
