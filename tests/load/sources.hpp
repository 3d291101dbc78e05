#pragma once

#include <dataparallel/load/loader.hpp>
#include <dataparallel/order/block_shuffle.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>

#include <support/catch.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

/// Record k is the number k and counts as 10 bytes. Copies share a log of the reads.
struct numbers {
    struct block {
        dp::record_run run;
        std::shared_ptr<dp::record_run> alive;

        dp::index operator[](std::size_t k) const {
            if (k >= run.size) throw dp::config_error("a block was asked for a record that it lacks");
            return run.first + k;
        }
    };
    struct log {
        std::mutex mutex;
        std::vector<dp::record_run> reads;
        std::vector<std::weak_ptr<dp::record_run>> blocks;
    };

    std::uint64_t records = 0;
    std::uint64_t unit_size = 1;
    std::function<void(dp::record_run)> on_read = {};
    std::shared_ptr<log> seen = std::make_shared<log>();

    std::uint64_t size() const { return records; }
    dp::record_origin origin(dp::index record) const { return {record < 100 ? "a.bin" : "b.bin", record % 100}; }
    std::uint64_t bytes(dp::record_run run) const { return 10 * run.size; }
    dp::record_run unit(dp::index record) const {
        dp::index const first = record - record % unit_size;
        return {first, std::min(unit_size, records - first)};
    }
    block read(dp::record_run run) const {
        if (on_read) on_read(run);
        block made{run, std::make_shared<dp::record_run>(run)};
        std::scoped_lock const lock(seen->mutex);
        seen->reads.push_back(run);
        seen->blocks.push_back(made.alive);
        return made;
    }

    std::vector<dp::record_run> reads() const {
        std::scoped_lock const lock(seen->mutex);
        return seen->reads;
    }
    std::uint64_t records_read() const {
        std::uint64_t total = 0;
        for (auto const run : reads()) total += run.size;
        return total;
    }
    std::uint64_t records_in_memory() const {
        std::scoped_lock const lock(seen->mutex);
        std::uint64_t total = 0;
        for (auto const& held : seen->blocks)
            if (auto const run = held.lock()) total += run->size;
        return total;
    }
};

using plan_function = std::function<dp::plan(std::uint64_t)>;
using number_transform = std::function<dp::index(dp::index, dp::sample_context const&)>;
using number_batch = std::pmr::vector<dp::index>;
using number_batches = std::vector<number_batch>;
using number_loader = dp::loader<number_batch>;

inline number_loader load_numbers(
    plan_function plan_of, numbers source, dp::loader_options options = {},
    number_transform transform = [](dp::index record, auto const&) { return record; }) {
    return {std::move(plan_of), std::move(source), std::move(transform), dp::collect, std::move(options)};
}

inline plan_function always(dp::plan const& plan) {
    return [plan](std::uint64_t) { return plan; };
}

inline plan_function in_sequence(int size, int batch_size) {
    return always(dp::indices(size) | dp::batch({.size = batch_size}));
}

inline number_batches take(number_loader& loader, std::size_t most = dp::no_limit) {
    number_batches taken;
    while (taken.size() < most) {
        auto batch = loader.next();
        if (!batch) break;
        taken.push_back(std::move(batch->data));
    }
    return taken;
}

auto first_batch(auto&& loader) {
    auto const first = loader.begin();
    REQUIRE((first != loader.end()));
    return std::move(*first);
}

inline number_batches take_all(number_loader loader) { return take(loader); }

inline number_batches planned(plan_function const& plan_of, dp::data_shard shard = {}, std::uint64_t epochs = 1) {
    number_batches all;
    for (std::uint64_t epoch = 0; epoch < epochs; ++epoch)
        for (auto const step : plan_of(epoch) | dp::deal(shard))
            for (auto const batch : step) all.emplace_back(batch.begin(), batch.end());
    return all;
}

/// Waits for what must come; the limit only guards against a hang.
inline bool eventually(std::function<bool()> const& holds) {
    for (int tries = 0; tries < 60'000 && !holds(); ++tries) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return holds();
}

/// Gives a loader the chance to go further than it may.
inline void let_it_run() { std::this_thread::sleep_for(std::chrono::milliseconds(30)); }
