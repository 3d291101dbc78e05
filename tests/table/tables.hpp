#pragma once

#include <support/catch.hpp>
#include <support/files.hpp>

#include <dataparallel/format/table.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

/// Where write_files.py wrote.
inline std::filesystem::path table_folder() {
    char const* const folder = std::getenv("DATAPARALLEL_TABLE_FILES");
    if (folder == nullptr) throw std::runtime_error("set DATAPARALLEL_TABLE_FILES to the folder of write_files.py");
    return folder;
}

/// A file, or all those of a folder.
inline dp::table_records open_table(std::string const& name, dp::table_records_options const& options) {
    dp::local_storage const disk({.root = table_folder()});
    bool const is_folder = std::filesystem::is_directory(table_folder() / name);
    return {disk, is_folder ? dp::list_files(disk, {.folder = name}) : std::vector{disk.stat(name)}, options};
}

inline dp::testing::memory_storage table_in_memory(std::string const& name) {
    dp::testing::memory_storage storage;
    storage.write("table", read_file(table_folder() / name));
    return storage;
}

/// write_files.py has the same rule.
inline std::vector<int> tokens_of_row(std::uint64_t row, std::uint64_t longest = 23) {
    std::vector<int> tokens(row * 5 % longest);
    for (std::uint64_t k = 0; k < tokens.size(); ++k) tokens[k] = static_cast<int>((row * 31 + k * 7) % 100);
    return tokens;
}

template <class T>
std::vector<T> list_copy(std::span<T const> items) {
    return {items.begin(), items.end()};
}
