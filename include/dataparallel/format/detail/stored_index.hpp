#pragma once

// Finds counts or offsets once, by all ranks together, and keeps them in a cache. docs/format.md gives its layout.

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/os/mapping.hpp>
#include <dataparallel/records/same_files.hpp>

#include <filesystem>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <vector>

namespace dataparallel::detail {

inline os::file open_index(std::filesystem::path const& folder, int flags) {
    return {folder / "index", flags, [](os::failure const& failure) { fail<cache_error>(failure.text()); }};
}

/// Numbers in memory, or in a mapped file whose pages the ranks of a node share.
class number_column {
public:
    number_column() = default;

    explicit number_column(std::vector<std::uint64_t> numbers) {
        auto const held = std::make_shared<std::vector<std::uint64_t> const>(std::move(numbers));
        numbers_ = *held;
        owner_ = held;
    }

    explicit number_column(os::file const& file) {
        auto const held = std::make_shared<os::mapping const>(file);
        numbers_ = {reinterpret_cast<std::uint64_t const*>(held->bytes().data()),
                    held->bytes().size() / sizeof(std::uint64_t)};
        owner_ = held;
    }

    std::span<std::uint64_t const> numbers() const { return numbers_; }

private:
    std::shared_ptr<void const> owner_;
    std::span<std::uint64_t const> numbers_;
};

/// Gives the numbers that belong to the bytes from `first` up to `end` of the joined files.
using index_scan = std::function<std::vector<std::uint64_t>(std::uint64_t first, std::uint64_t end)>;

/// Collective. `kind` names the index and its version; `settings` is a digest of the options that change it.
/// `adopt` gives the numbers to `table`. If it throws on any rank, or ranks then differ in size, all throw.
inline void stored_index(any_communicator const& comm, file_table const& table, build_once_options options,
                         std::string_view kind, std::uint64_t settings, std::uint64_t part_bytes,
                         index_scan const& scan, std::function<void(number_column)> const& adopt) {
    constexpr std::uint64_t max_parts = 4096;
    check_same_files(comm, table.files());

    // Copies on different nodes have times of their own, and a change in any of them calls for a new index.
    digest times;
    for (auto const& file : table.files()) times.add(static_cast<std::uint64_t>(file.modified));
    auto const all_times = all_gather(comm, times.value());
    cache_key key(kind);
    key.add("key", options.key).add("files", listing_digest(table.files())).add("settings", settings);
    for (auto const copy : std::set(all_times.begin(), all_times.end())) key.add("times", copy);
    options.key = key;

    auto const total = joined_offsets(table.files()).back();
    auto const parts = std::clamp<std::uint64_t>(ceil_div(total, part_bytes), 1, max_parts);
    auto const stride = ceil_div(total, parts);
    auto const folder = build_once(
        comm, options, parts,
        [&](std::uint64_t part, std::filesystem::path const& staging) {
            auto const numbers = scan(part * stride, part + 1 == parts ? no_limit.value() : (part + 1) * stride);
            open_index(staging, O_WRONLY | O_CREAT).write(std::as_bytes(std::span(numbers)));
        },
        [&](std::filesystem::path const& finished, std::filesystem::path const& staging) {
            auto const whole = open_index(staging, O_WRONLY | O_CREAT);
            for (std::uint64_t part = 0; part < parts; ++part)
                open_index(finished / std::to_string(part), O_RDONLY).for_each_chunk([&](auto chunk) {
                    whole.write(chunk);
                });
        });
    run_together(comm, [&] { adopt(number_column(open_index(folder, O_RDONLY))); });
    check_agreement(comm, table.size(), "the number of records in their copies of the files or of the index");
}

} // namespace dataparallel::detail
