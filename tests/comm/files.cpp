#include "support.hpp"

#include <dataparallel/comm/gather_through_files.hpp>

#include <support/files.hpp>

TEST_CASE("ranks share a temporary directory, which is then removed") {
    scratch_folder const parent;
    auto const paths = dp::testing::run_ranks(3, [&](any_comm& comm) {
        auto path = dp::with_temporary_directory(comm, {.directory = parent / "new"}, [&](auto const& folder) {
            ensure(std::filesystem::status(folder).permissions() == std::filesystem::perms::owner_all);
            write_file(folder / std::to_string(comm.rank()), "mine");
            dp::barrier(comm);
            ensure(read_file(folder / "2") == "mine");
            return folder;
        });
        ensure(!std::filesystem::exists(path));
        return path;
    });
    CHECK(paths == std::vector(3, paths[0]));
    CHECK(paths[0].parent_path() == parent / "new");
}

TEST_CASE("a temporary directory is removed after a failure") {
    scratch_folder const parent;
    auto const kind = GENERATE(dp::testing::fault_kind::throws, dp::testing::fault_kind::dies);
    int const call = GENERATE(0, 1, 2, 3, 4);
    int const rank = GENERATE(0, 1);
    CHECK_THROWS_WITH(dp::testing::run_ranks({.ranks = 2, .faults = {{.rank = rank, .call = call, .kind = kind}}},
                                             [&](any_comm& comm) {
                                                 dp::with_temporary_directory(
                                                     comm, {.directory = parent.path()},
                                                     [&](auto const& /*folder*/) { dp::barrier(comm); });
                                             }),
                      says("injected"));
    CHECK(std::filesystem::is_empty(parent.path()));
}

TEST_CASE("a directory that cannot be made is an error on every rank") {
    scratch_folder const parent;
    write_file(parent / "file", "");
    CHECK_THAT(shared_error<dp::storage_error>(2,
                                               [&](any_comm& comm) {
                                                   (void)dp::gather_through_files(
                                                       comm, std::string(), {.directory = parent / "file" / "below"});
                                               }),
               says("file/below") && says("Not a directory"));
}

TEST_CASE("values are gathered through files") {
    scratch_folder const parent;
    auto const gathered = dp::testing::run_ranks(3, [&](any_comm& comm) {
        return dp::gather_through_files(comm, std::string(static_cast<std::size_t>(comm.rank()) * 3, 'x'),
                                        {.directory = parent.path(), .root = 1});
    });
    CHECK(gathered == std::vector<std::vector<std::string>>{{}, {"", "xxx", "xxxxxx"}, {}});
    CHECK(std::filesystem::is_empty(parent.path()));
    CHECK_THAT(shared_error<dp::config_error>(
                   2, [](any_comm& comm) { (void)dp::gather_through_files(comm, std::string(), {.root = 2}); }),
               says("root is 2"));
}

TEST_CASE("a file that the root cannot see, or that changed, is an error on every rank") {
    scratch_folder const parent;
    bool const hidden = GENERATE(true, false);
    CHECK_THAT(shared_error<dp::storage_error>(
                   2,
                   [&](any_comm& comm) {
                       auto const spoil_the_next = [&](int /*rank*/, std::string const& /*value*/) {
                           auto const next = std::filesystem::directory_iterator(parent.path())->path() / "rank-1";
                           hidden ? (void)std::filesystem::remove(next) : write_file(next, std::string(11, 'x'));
                       };
                       dp::gather_through_files(comm, std::string("abc"),
                                                {.directory = parent.path(), .visibility_timeout = {}}, spoil_the_next);
                   }),
               says(hidden ? "`directory` that all ranks share" : "not what its rank wrote"));
    CHECK(std::filesystem::is_empty(parent.path()));
}
