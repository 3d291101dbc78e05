#include "helpers.hpp"

#include <dataparallel/format/compressed_lines.hpp>
#include <dataparallel/format/npz.hpp>
#include <dataparallel/format/tar.hpp>

#include <format/index_fixture.hpp>

TEST_CASE("the indexes of archives that release 1.1 stored are used") {
    dp::single_communicator const comm;

    index_fixture const tar("tar");
    dp::tar_records const samples(comm, tar.data, tar.data.list(""), tar.cache());
    CHECK(std::ranges::equal(samples.lengths("txt"), std::vector{3U, 5U, 3U, 5U}));
    auto const block = samples.read({0, 4});
    CHECK((block[0].text("cls") == "1" && block[1].key == "b" && block[3].text("txt") == "three"));
    CHECK(tar.was_enough());

    index_fixture const text("compressed_lines");
    dp::compressed_line_records const lines(comm, text.data, text.data.list(""), text.cache());
    CHECK(std::ranges::equal(lines.lengths(), std::vector{3U, 5U}));
    CHECK(read_all(lines) == texts{"one", "three"});
    CHECK(text.was_enough());

    index_fixture const npz("npz");
    dp::npz_records const arrays(comm, npz.data, npz.data.list(""), npz.cache());
    CHECK(arrays.lengths("x")[0] == 3);
    CHECK(arrays.read({0, 1})[0]["x"].to_vector<int>() == std::vector{4, 5, 6});
    CHECK(npz.was_enough());
}
