#pragma once

// Needs the CMake component `format`.

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/cache/detail/checked_file.hpp>
#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/plan/detail/plan_tables.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

/// Each table is a cache of its own. Ranks make their plans on any thread and at any time, so they meet at the cache's
/// lock and not in a collective: the first to come builds the table, and the others wait for it.
class cached_tables final : public table_store {
public:
    cached_tables(build_once_options options, std::uint64_t values) : options_(std::move(options)), values_(values) {}

    std::uint64_t column_digest() const override { return values_; }

    shared_table<std::uint64_t> get(std::string_view kind, std::uint64_t key, table_maker const& make) const override {
        auto options = options_;
        options.key = cache_key(kind).add("lengths", values_).add("plan", key);
        std::exception_ptr failure;
        auto const build = [&](disk::path const& staging) {
            std::vector<std::uint64_t> table;
            try {
                table = make();
            } catch (...) {
                failure = std::current_exception();
                throw;
            }
            checked_file::write<std::uint64_t>(staging / "table", table);
        };
        try {
            return checked_file::map<std::uint64_t>(build_once(single_communicator(), options, build) / "table",
                                                    "cached_lengths: the table");
        } catch (cache_error const&) {
            if (failure) std::rethrow_exception(failure); // A planner's error is the same as without a cache.
            throw;
        }
    }

private:
    build_once_options options_;
    std::uint64_t values_;
};

/// Lengths that it keeps alive, and checks as it reads them if they are mapped.
class checked_lengths final : public column_source {
public:
    explicit checked_lengths(shared_table<std::uint32_t> table) : table_(std::move(table)) {}

    void gather(std::span<index> positions, std::string_view /*what*/) const override {
        constexpr std::size_t lookahead = 32;
        for (std::size_t k = 0; k < positions.size(); ++k) {
            __builtin_prefetch(&table_.unchecked()[positions[std::min(k + lookahead, positions.size() - 1)]]);
            positions[k] = table_[positions[k]];
        }
    }

    void fill(index first, std::span<index> out, std::string_view /*what*/) const override {
        std::ranges::copy(table_.checked(first, out.size()), out.begin());
    }

private:
    shared_table<std::uint32_t> table_;
};

inline std::uint64_t checksum_of_column(column const& values) {
    checksum all;
    for_each_block(values.size(), [&](index first, std::span<index> block) {
        values.fill(first, block, "lengths");
        all.add(std::as_bytes(block));
    });
    return all.value();
}

/// Values from all over the column, which show most cases of a key that should have changed.
inline std::uint64_t digest_of_some(column const& values) {
    constexpr std::uint64_t samples = 64;
    digest all;
    for (std::uint64_t k = 0; k < samples && values.size() != 0; ++k)
        all.add(values.at(static_cast<index>(uint128{values.size() - 1} * k / (samples - 1)), "lengths"));
    return all.value();
}

/// Collective. `mapped` is null, or has the lengths.
inline column with_cached_tables(any_communicator const& comm, column lengths, build_once_options options,
                                 stored_bytes const* mapped) {
    std::uint64_t const values = run_together(comm, [&] {
        if (options.directory.empty()) fail<config_error>("cached_lengths: directory is empty; set it to a folder");
        lengths.refuse_sequences("cached_lengths", "give them to the planner without a cache");
        options.directory = std::filesystem::absolute(options.directory);
        lengths = lengths.kept();
        std::uint64_t const content = mapped != nullptr     ? mapped->digest()
                                      : options.key.empty() ? checksum_of_column(lengths)
                                                            : digest_of_some(lengths);
        return digest_of(options.key, lengths.size(), content);
    });
    check_agreement(comm, values, "the lengths or the key of cached_lengths");
    lengths.set_tables(std::make_shared<cached_tables const>(std::move(options), values));
    return lengths;
}

} // namespace detail

/// Collective. The same lengths, with a cache for the tables that `concatenate`, and `pack` and `bucket` with a window,
/// work out in a pass over them. Each table is built once and mapped from then on. Plans and checkpoints are the same
/// as without the cache, and making a plan is still no collective.
///
/// If `cache.key` is empty, this call reads the lengths to tell them from others. Otherwise the key stands for them,
/// and must change when they do. A named container is copied, and a view is borrowed.
inline column cached_lengths(any_communicator const& comm, column lengths, build_once_options const& cache) {
    return detail::with_cached_tables(comm, std::move(lengths), cache, nullptr);
}

/// As above, for the lengths of Megatron files, which it keeps alive. Those from `map_megatron` need no key and no
/// pass.
template <class Source>
    requires requires(Source const& source) {
        { source.length_table() } -> std::convertible_to<detail::shared_table<std::uint32_t>>;
    }
column cached_lengths(any_communicator const& comm, Source const& source, build_once_options const& cache) {
    detail::shared_table<std::uint32_t> const& table = source.length_table();
    return detail::with_cached_tables(comm, column(std::make_shared<detail::checked_lengths>(table), table.size()),
                                      cache, table.stored());
}

} // namespace dataparallel
