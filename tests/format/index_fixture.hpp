#pragma once

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/storage/local.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <support/files.hpp>

#include <filesystem>
#include <map>
#include <string>

/// A copy of the caches in tests/fixtures/1.1/indexes/NAME/cache, and the files in `data` beside it that they are of.
class index_fixture {
public:
    explicit index_fixture(std::string const& name) {
        auto const folder = std::filesystem::path(DATAPARALLEL_TESTS_DIR "/fixtures/1.1/indexes") / name;
        std::filesystem::copy(folder / "cache", copy_.path(), std::filesystem::copy_options::recursive);
        before_ = manifests();
        if (!exists(folder / "data")) return;
        // A key covers the files' times, which this storage numbers alike in each run.
        for (auto const& file : dp::local_storage({.root = folder / "data"}).list(""))
            data.write(file.name, read_file(folder / "data" / file.name));
    }

    dp::build_once_options cache() const { return {.directory = copy_.path(), .verify = true}; }

    /// Whether all that was opened since was found, and nothing was built.
    bool was_enough() const { return manifests() == before_; }

    dp::testing::memory_storage data;

private:
    using file_times = std::map<std::filesystem::path, std::filesystem::file_time_type>;

    file_times manifests() const {
        file_times found;
        for (auto const& entry : std::filesystem::recursive_directory_iterator(copy_.path()))
            if (entry.path().filename() == "manifest") found[entry.path()] = entry.last_write_time();
        return found;
    }

    scratch_folder copy_;
    file_times before_;
};
