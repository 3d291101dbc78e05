#pragma once

#include <dataparallel/core/random.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/peer/peer_cache.hpp>
#include <dataparallel/testing/memory_storage.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <support/catch.hpp>
#include <support/files.hpp>

using namespace std::chrono_literals;

inline std::string noise(std::size_t size, std::uint64_t seed) {
    std::string bytes(size + 8, '\0');
    dp::detail::random_stream random(seed);
    for (std::size_t at = 0; at < size; at += 8) {
        std::uint64_t const word = random.next();
        std::memcpy(&bytes[at], &word, sizeof word);
    }
    bytes.resize(size);
    return bytes;
}

inline std::span<std::byte const> bytes_of(std::string const& text) { return std::as_bytes(std::span(text)); }

inline std::string read_part(dp::peer_cache const& cache, std::string_view name, std::uint64_t offset,
                             std::size_t size) {
    std::string bytes(size, '\0');
    cache.read(name, offset, std::as_writable_bytes(std::span(bytes)));
    return bytes;
}

inline std::string read_whole(dp::peer_cache const& cache, std::string_view name) {
    return read_part(cache, name, 0, cache.stat(name).size);
}

/// The first name of the form PREFIX0, PREFIX1, ... whose home that rank serves.
inline std::string name_at_home(dp::peer_cache const& cache, int rank, std::string const& prefix = "object") {
    for (int number = 0;; ++number)
        if (auto name = prefix + std::to_string(number); cache.home_of(name) == rank) return name;
}

inline void at_once(std::size_t threads, std::function<void(std::size_t)> const& work) {
    dp::testing::run_ranks(threads, [&](dp::any_communicator& comm) {
        dp::barrier(comm);
        work(static_cast<std::size_t>(comm.rank()));
    });
}

/// Returns false after half a minute.
inline bool eventually(std::function<bool()> const& holds) {
    for (int tries = 0; tries < 3000; ++tries, std::this_thread::sleep_for(10ms))
        if (holds()) return true;
    return false;
}

/// Files "0", "1", ... of equal size.
struct data_set {
    std::size_t files = 0;
    std::size_t size = 0;

    void write_to(dp::testing::memory_storage& source) const {
        for (std::size_t file = 0; file < files; ++file) source.write(std::to_string(file), noise(size, file));
    }

    bool reads_right(dp::peer_cache const& cache, std::size_t file) const {
        return read_part(cache, std::to_string(file), 0, size) == noise(size, file);
    }

    std::size_t wrong_reads(dp::peer_cache const& cache, std::size_t first = 0) const {
        std::size_t wrong = 0;
        for (std::size_t file = first; file < files; ++file) wrong += reads_right(cache, file) ? 0U : 1U;
        return wrong;
    }

    std::uint64_t bytes() const { return files * size; }
};

/// Where a job keeps its files, and in what pieces.
struct keeping {
    dp::peer_placement placement = dp::peer_placement::home;
    std::uint64_t chunk_bytes = 0; ///< 0 leaves the default, under which the tests' files are whole.

    bool follows_readers() const { return placement == dp::peer_placement::first_reader; }
};

/// Runs the test under both placements, with whole files and with chunks. A slow one gets each of the four once.
inline keeping each_keeping(std::uint64_t chunk_bytes, bool is_slow = false) {
    int const number = GENERATE_COPY(take(is_slow ? 2 : 4, values({0, 3, 1, 2})));
    return {number % 2 == 0 ? dp::peer_placement::home : dp::peer_placement::first_reader,
            number < 2 ? 0 : chunk_bytes};
}

/// The ranks of a job in one process. They start together, and then a test calls them from its own thread.
struct cluster {
    /// Rank r uses the directory `layout[r]`. Starting again is a new job.
    void start(std::vector<int> const& layout, dp::peer_cache_options const& options = {.capacity = 1 << 30}) {
        start_on(source, layout, options);
    }

    template <class Source>
    void start_on(Source const& from, std::vector<int> const& layout, dp::peer_cache_options const& options) {
        ranks.clear();
        ranks = dp::testing::run_ranks(layout.size(), [&](dp::any_communicator& comm) {
            auto const mine = options_for(layout[static_cast<std::size_t>(comm.rank())], options);
            return std::make_shared<dp::peer_cache>(comm, from, mine);
        });
    }

    dp::peer_cache_options options_for(int node, dp::peer_cache_options options) const {
        options.directory = directory(node);
        options.placement = way.placement;
        if (way.chunk_bytes != 0) options.chunk_bytes = way.chunk_bytes;
        return options;
    }

    /// Of a job whose first two ranks are a node.
    dp::peer_cache& other_than_serving() const { return (*this)[1 - ranks[0]->serving_rank()]; }

    dp::peer_cache& operator[](std::integral auto rank) const { return *ranks[static_cast<std::size_t>(rank)]; }

    std::filesystem::path directory(int node) const { return scratch / std::to_string(node); }
    std::filesystem::path folder(int node) const { return directory(node) / "dataparallel-cache"; }

    std::vector<std::filesystem::path> object_files(int node) const {
        std::vector<std::filesystem::path> found;
        for (auto const& entry : std::filesystem::directory_iterator(folder(node)))
            if (entry.path().has_extension()) found.push_back(entry.path());
        return found;
    }

    /// Deals a shuffled epoch to the ranks, and returns the bytes that it took from the source.
    std::uint64_t run_epoch(data_set const& data, int epoch) const {
        auto const before = source.stats().bytes;
        std::size_t position = 0;
        std::size_t wrong = 0;
        for (auto const file : dp::indices(data.files) | dp::shuffle({.seed = 1, .epoch = epoch}))
            wrong += data.reads_right(*ranks[position++ % ranks.size()], file) ? 0U : 1U;
        CHECK(wrong == 0);
        return source.stats().bytes - before;
    }

    dp::peer_traffic total(dp::peer_traffic dp::peer_cache_stats::* counter) const {
        dp::peer_traffic sum;
        for (auto const& rank : ranks) {
            auto const one = rank->stats().*counter;
            sum = {sum.objects + one.objects, sum.bytes + one.bytes};
        }
        return sum;
    }

    std::uint64_t total(std::uint64_t dp::peer_cache_stats::* counter) const {
        std::uint64_t sum = 0;
        for (auto const& rank : ranks) sum += rank->stats().*counter;
        return sum;
    }

    keeping way;
    scratch_folder scratch;
    dp::testing::memory_storage source;
    std::vector<std::shared_ptr<dp::peer_cache>> ranks;
};
