#include "plans.hpp"
#include "released_plan.hpp"

#include <support/files.hpp>

#include <dataparallel/plan/stored.hpp>

TEST_CASE("the plan and the checkpoint of release 1.0 open whole") {
    std::filesystem::path const folder = DATAPARALLEL_TESTS_DIR "/fixtures/1.0/plan";
    dp::plan const stored = dp::open_plan(folder / "epoch.plan");
    CHECK(fingerprint(stored) == fingerprint(released_plan()));
    CHECK(dp::to_string(dp::stats(stored)) == dp::to_string(dp::stats(released_plan())));
    dp::checkpoint const at = dp::parse_checkpoint(read_file(folder / "checkpoint.txt"));
    CHECK(at.epoch == 2);
    for (dp::plan const& plan : {stored, released_plan()})
        CHECK((plan | dp::resume(at, {.data_identity = "corpus-v1"}))[0].number() == 120);
}

TEST_CASE("a stored plan that is cut short, damaged, foreign or later is refused") {
    scratch_folder const folder;
    dp::save_plan(pack_all(random_lengths(9, 12), {.max_tokens = 8, .oversize = dp::oversize::split}), folder / "plan");
    std::string const bytes = read_file(folder / "plan");
    auto const read_all = [&](std::string const& content) {
        write_file(folder / "other", content);
        return fingerprint(dp::open_plan(folder / "other"));
    };
    for (std::size_t k = 0; k < bytes.size(); ++k) {
        CHECK_THROWS_WITH(read_all(bytes.substr(0, k)), says("cut short"));
        std::string changed = bytes;
        changed[k] ^= 4;
        CHECK_THROWS_AS(read_all(changed), dp::data_error);
    }
    CHECK_THROWS_WITH(read_all(bytes + "x"), says("longer"));
    CHECK_THROWS_WITH(read_all("length,count\n"), says("not a stored plan"));
    CHECK_THROWS_WITH(read_all(std::string(bytes).replace(8, 1, "\2")), says("format version 2"));
    CHECK_THROWS_AS(dp::open_plan(folder / "missing"), dp::storage_error);
    CHECK_THROWS_AS(dp::open_plan(folder.path()), dp::storage_error);
}

TEST_CASE("saving replaces a file whole, under readers too, or leaves nothing") {
    scratch_folder const folder;
    dp::plan const fixed = shuffled(5000) | dp::batch({.size = 2});
    dp::save_plan(fixed, folder / "plan");
    dp::plan const opened = dp::open_plan(folder / "plan");
    dp::save_plan(dp::plan(), folder / "plan");
    CHECK(batches_of(opened) == batches_of(fixed));
    CHECK_THROWS_WITH((dp::save_plan(std::vector{0, -1} | dp::batch({}), folder / "plan")), says("-1"));
    CHECK_THROWS_WITH(dp::save_plan(resumed_at(fixed, 1), folder / "plan"), says("resumed"));
    CHECK_THROWS_WITH(dp::save_plan(fixed, folder / "no" / "plan"), says("No such file"));
    CHECK(dp::open_plan(folder / "plan").empty());
    CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("a stored plan keeps the ends of samples, and refuses spans and sequences") {
    scratch_folder const folder;
    dp::plan const ends = pack_all({8}, {.max_tokens = 3, .oversize = dp::oversize::keep_end});
    dp::save_plan(ends, folder / "plan");
    auto const answer = dp::train_on(std::vector<std::vector<dp::token_span>>{{{1, 6}}});
    dp::plan const opened = dp::open_plan(folder / "plan") | answer;
    CHECK(opened[0][0].pieces()[0] == dp::piece{0, 5, 3});
    CHECK(opened[0].targets() == 1);
    CHECK_THROWS_WITH(dp::save_plan(ends | answer, folder / "plan"), says("apply them to what open_plan returns"));
    dp::plan const pair = dp::indices(1) | dp::batch(dp::sequence_lengths(std::vector<std::vector<int>>{{5, 7}}), {});
    CHECK_THROWS_WITH(dp::save_plan(pair, folder / "plan"), says("make the plan again from its sequence_lengths"));
}
