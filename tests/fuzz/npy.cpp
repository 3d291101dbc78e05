#include "fuzz.hpp"

#include <dataparallel/format/npy.hpp>
#include <dataparallel/testing/memory_storage.hpp>

void fuzz(std::string_view input) {
    dp::testing::memory_storage from;
    from.write("a", input);
    dp::npy_records const whole(from, from.list(""), {.whole_files = true});
    auto const block = whole.read({0, 1});
    require(input.ends_with(dp::detail::as_text(block[0].bytes())));
    require(block[0].to_vector<double>().size() == block[0].size());

    dp::npy_records const rows(from, from.list(""));
    require(rows.size() == whole.lengths()[0]);
    if (rows.size() != 0) require(input.ends_with(dp::detail::as_text(rows.read({rows.size() - 1, 1})[0].bytes())));
}
