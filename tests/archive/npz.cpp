#include "helpers.hpp"

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/format/npz.hpp>
#include <dataparallel/load/loader.hpp>

#include <numeric>

namespace {

/// A zip file from libarchive, for the tests that need no NumPy. Its one array `x` has these bytes.
std::string npz_of_bytes(std::string const& values, char const* compression) {
    auto header = "{'descr': '|u1', 'fortran_order': False, 'shape': (" + std::to_string(values.size()) + ",), }";
    header.resize(118, ' ');
    auto const array = "\x93NUMPY\1\0\x76\0"s + header + values;
    std::string file(array.size() + 1000, '\0');
    std::size_t used = 0;
    archive* const out = archive_write_new();
    archive_write_set_format_zip(out);
    archive_write_set_format_option(out, "zip", "compression", compression);
    archive_write_open_memory(out, file.data(), file.size(), &used);
    archive_entry* const entry = archive_entry_new();
    archive_entry_set_pathname(entry, "x.npy");
    archive_entry_set_filetype(entry, AE_IFREG);
    archive_entry_set_size(entry, std::ssize(array));
    archive_write_header(out, entry);
    archive_write_data(out, array.data(), array.size());
    archive_entry_free(entry);
    REQUIRE(archive_write_free(out) == ARCHIVE_OK);
    return file.substr(0, used);
}

} // namespace

TEST_CASE("the .npz files of NumPy are read") {
    tool_folder const folder;
    folder.run("mkdir stored deflated");
    if (!folder.run_python("write_npz.py")) return;
    auto const disk = folder.storage();

    for (char const* const kind : {"stored", "deflated"}) {
        dp::npz_records const records(disk, dp::list_files(disk, {.folder = kind}));
        REQUIRE(records.size() == 3);
        CHECK(std::ranges::equal(records.lengths("x"), std::array{2U, 3U, 4U}));
        CHECK(records.lengths("y")[2] == 1);
        CHECK(records.lengths("größe")[2] == 0);
        CHECK_THROWS_WITH(records.lengths("z")[1], says("1.npz' has no array 'z'"));
        auto const sample = records.read({1, 2})[1]; // It outlives its block.
        CHECK(std::ranges::equal(sample.names(), texts{"x", "y", "größe"}));
        CHECK(std::ranges::equal(sample["x"].shape(), std::array{4U, 2U, 3U}));
        std::vector<float> expected(24);
        std::iota(expected.begin(), expected.end(), 0.0F);
        CHECK(std::ranges::equal(sample["x"].values<float>(), expected));
        CHECK(sample["y"].values<std::int64_t>()[0] == 2);
        CHECK(sample["größe"].size() == 0);
        CHECK_THROWS_WITH(sample["z"], says("no array 'z'; there are 'x', 'y'"));
    }

    auto const wide = storage_of({{"wide.npz", read_file(folder / "wide.npz")}});
    dp::npz_records const labels(wide, wide.list(""), {.arrays = {"label"}});
    auto const label = labels.read({0, 1})[0];
    CHECK(label["label"].values<std::int32_t>()[0] == 7);
    CHECK_FALSE(label.contains("image"));
    CHECK(wide.stats().bytes < 400'000); // Of 8 MiB, for the index and the record.

    auto const open = [&](char const* name, dp::npz_records_options const& options = {}) {
        return dp::npz_records(disk, {disk.stat(name)}, options);
    };
    CHECK_THROWS_WITH(open("objects.npz"), says("'objects.npz' has the array 'x'") && says("Python objects"));
    CHECK(open("objects.npz", {.arrays = {"y"}}).read({0, 1})[0]["y"].size() == 1);
    CHECK_THROWS_WITH(open("columns.npz"), says("column order"));
    CHECK_THROWS_WITH(open("model.pt"), says("'model/data.pkl', which is no .npy file"));
    CHECK_THROWS_WITH(open("wide.npz", {.arrays = {"lable"}}), says("no array 'lable'; it has 'image', 'label'"));
    CHECK_THROWS_WITH(open("none.npz"), says("has no arrays"));
    CHECK(is_refused_in_little_memory("raise max_record_bytes",
                                      [&] { open("zeros.npz", {.max_record_bytes = 1 << 26}); }));
}

TEST_CASE("a cut or damaged .npz file never gives other values") {
    std::string const values = "twelve bytes";
    auto const whole = npz_of_bytes(values, GENERATE("store", "deflate"));
    auto const unpack = [](std::string const& file) {
        return text_of(dp::npz_arrays(std::as_bytes(std::span(file)))["x"].bytes());
    };
    CHECK(unpack(whole) == values);
    for (std::size_t at = 0; at < whole.size(); ++at) {
        INFO(at);
        CHECK_THROWS_AS(unpack(whole.substr(0, at)), dp::data_error);
        auto damaged = whole;
        damaged[at] ^= 4;
        try {
            auto const found = unpack(damaged);
            CHECK(found == values);
        } catch (dp::data_error const&) { // NOLINT(bugprone-empty-catch): that is right too
        }
    }
}

TEST_CASE("npz_records names other formats, keeps to its limit, and makes a damaged file a bad record") {
    auto const good = npz_of_bytes(std::string(5000, 'a'), "store");
    auto from = storage_of({{"a", good}, {"b", std::string(good).replace(2000, 1, "b")}, {"c", good}});
    dp::npz_records const records(from, from.list(""));
    CHECK(records.bytes({1, 2}) == 2 * 5128);
    CHECK_THROWS_WITH(dp::npz_records(from, from.list(""), {.max_record_bytes = 5000}),
                      says("'a' has the array 'x'") && says("limit of 5000"));
    from.write("c", "\x93NUMPY\1");
    CHECK_THROWS_WITH(dp::npz_records(from, from.list("")), says("'c' is a NumPy array") && says("npy_records"));

    auto const block = records.read({0, 3});
    CHECK(block[0]["x"].size() == 5000);
    CHECK_THROWS_WITH(block[1], says("record 0 of 'b': the file is cut or damaged in its array 'x'"));
    CHECK_THROWS_WITH(block[2], says("record 0 of 'c'") && says("changed"));
    from.fail_reads("a");
    CHECK_THROWS_AS(records.read({0, 1}), dp::storage_error);
    CHECK_THROWS_AS(dp::npz_records(from, from.list("")), dp::storage_error);
}

TEST_CASE("ranks index .npz files once, and load them in buckets of their lengths") {
    scratch_folder const cache;
    memory_storage from;
    for (std::size_t k = 1; k <= 20; ++k)
        from.write(std::to_string(100 + k), npz_of_bytes(std::string(k, 'x'), "deflate"));
    auto const open = [&](auto& comm) {
        return dp::npz_records(comm, from, from.list(""), {.directory = cache.path()});
    };
    auto const opened = dp::testing::run_ranks(2, open);
    from.reset_stats();
    CHECK(dp::testing::run_ranks(3, open)[2].size() == 20);
    CHECK(from.stats().reads == 0);

    dp::plan const plan = dp::indices(20) | dp::bucket(opened[1].lengths("x"), {.max_tokens = 40});
    std::multiset<std::uint64_t> sizes;
    for (auto const& batch : dp::loader([&](std::uint64_t) { return dp::plan(plan); }, opened[0],
                                        [](dp::npz_arrays const& sample) { return sample["x"].size(); }, dp::collect)) {
        CHECK(std::ranges::max(batch.data) * batch.data.size() <= 40);
        sizes.insert(batch.data.begin(), batch.data.end());
    }
    CHECK(std::ranges::equal(sizes, std::views::iota(1U, 21U)));
}
