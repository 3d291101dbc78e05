#pragma once

// Finds counts or offsets once, by all ranks together, and keeps them in a cache. docs/format.md gives its layout.

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/records/same_files.hpp>

#include <boost/interprocess/file_mapping.hpp>
#include <boost/interprocess/mapped_region.hpp>

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// Numbers in memory, or in a mapped file whose pages the ranks of a node share.
class number_column {
public:
    number_column() = default;

    explicit number_column(std::vector<std::uint64_t> numbers) {
        auto const held = std::make_shared<std::vector<std::uint64_t> const>(std::move(numbers));
        numbers_ = *held;
        owner_ = held;
    }

    explicit number_column(std::filesystem::path const& file) try {
        namespace ipc = boost::interprocess;
        if (std::filesystem::file_size(file) == 0) return;
        auto const held =
            std::make_shared<ipc::mapped_region const>(ipc::file_mapping(file.c_str(), ipc::read_only), ipc::read_only);
        numbers_ = {static_cast<std::uint64_t const*>(held->get_address()), held->get_size() / sizeof(std::uint64_t)};
        owner_ = held;
    } catch (std::exception const& failure) {
        fail<cache_error>("cannot map '", file.string(), "': ", failure.what());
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
    auto const create = [](disk::path const& folder) {
        return disk::handle::open(folder / "index", O_WRONLY | O_CREAT);
    };
    auto const folder = build_once(
        comm, options, parts,
        [&](std::uint64_t part, disk::path const& staging) {
            auto const numbers = scan(part * stride, part + 1 == parts ? no_limit.value() : (part + 1) * stride);
            create(staging).write({reinterpret_cast<char const*>(numbers.data()), std::span(numbers).size_bytes()});
        },
        [&](disk::path const& finished, disk::path const& staging) {
            auto const whole = create(staging);
            for (std::uint64_t part = 0; part < parts; ++part)
                disk::handle::open(finished / std::to_string(part) / "index").for_each_chunk([&](auto chunk) {
                    whole.write(chunk);
                });
        });
    run_together(comm, [&] { adopt(number_column(folder / "index")); });
    check_agreement(comm, table.size(), "the number of records in their copies of the files or of the index");
}

} // namespace dataparallel::detail
