#include "sources.hpp"

#include <atomic>
#include <chrono>
#include <future>
#include <string>

namespace {

/// Blocks some calls until it is opened, and counts those that begin afterwards.
struct blocker {
    std::promise<void> opening;
    std::shared_future<void> opened = opening.get_future().share();
    std::atomic<bool> is_open = false;
    std::atomic<int> blocked = 0;
    std::atomic<int> late_calls = 0;

    void pass(bool blocks) {
        if (is_open) ++late_calls;
        if (!blocks) return;
        ++blocked;
        opened.wait();
    }
    void open() {
        is_open = true;
        opening.set_value();
    }
};

/// Long enough for the batches that are not stuck, on a loaded machine.
constexpr std::chrono::milliseconds short_timeout(1000);

struct stuck_case {
    std::string where;
    std::string named;
    std::size_t batches_before = 0;
    bool in_blocks = false;
};

/// Two epochs of 120 samples in 30 batches. The call that `stuck.where` names blocks. Every function shares `gate`.
number_loader stuck_loader(stuck_case const& stuck, std::shared_ptr<blocker> const& gate,
                           dp::loader_options const& options) {
    auto const pass = [gate, where = stuck.where](std::string const& here, bool now) {
        gate->pass(now && here == where);
    };
    numbers const source{.records = 120, .unit_size = stuck.in_blocks ? 8U : 1U, .on_read = [pass](dp::record_run run) {
                             pass("read", run.first <= 106 && 106 < run.end());
                         }};
    return {[pass](std::uint64_t epoch) {
                pass(epoch == 0 ? "first plan_of" : "plan_of", true);
                return in_sequence(120, 4)(epoch);
            },
            source,
            [pass](dp::index record) { return pass("transform", record == 106), record; },
            [pass](std::span<dp::index> samples, dp::load_context const& context) {
                return pass("collate", samples[0] == 104), dp::collect(samples, context);
            },
            options,
            [pass](std::uint64_t) { return pass("make_state", true), 0; }};
}

} // namespace

TEST_CASE("a call that never returns is named at the timeout, and the loader can be left and made anew") {
    auto const stuck = GENERATE(
        stuck_case{"read", "the read of sample 104 (record 4 of 'b.bin') to sample 107 (record 7 of 'b.bin')", 26},
        stuck_case{"read", "the read of sample 104 (record 4 of 'b.bin') to sample 111", 26, true},
        stuck_case{"transform", "the transform of sample 106 (record 6 of 'b.bin')", 26},
        stuck_case{"collate", "the collation of batch 0 of step 26", 26},
        stuck_case{"plan_of", "plan_of for epoch 1", 30}, stuck_case{"make_state", "make_state of worker", 0});
    CAPTURE(stuck.named);
    auto const gate = std::make_shared<blocker>();
    dp::loader_options options{.epochs = 2, .timeout = short_timeout};
    number_batches all;
    {
        auto loader = stuck_loader(stuck, gate, options);
        all = take(loader, stuck.batches_before);
        CHECK_THROWS_WITH(loader.next(), says("within 1000 ms") && says(stuck.named));
        CHECK_THROWS_AS(loader.next(), dp::error);
        if (stuck.where == "read") CHECK_THROWS_AS(loader.next(), dp::storage_error);
        CHECK(loader.stats().batches == stuck.batches_before);
        CHECK(loader.stats().waiting >= short_timeout);
        options.resume = loader.checkpoint();
    }
    CHECK(gate.use_count() > 1);

    options.timeout = std::chrono::milliseconds::max();
    std::ranges::copy(take_all(load_numbers(in_sequence(120, 4), {120}, options)), std::back_inserter(all));
    CHECK(all == planned(in_sequence(120, 4), {}, 2));

    gate->open();
    CHECK(eventually([&] { return gate.use_count() == 1; }));
    CHECK(gate->late_calls == 0);
}

TEST_CASE("on_wait can end a wait, and does not put off the timeout") {
    auto const gate = std::make_shared<blocker>();
    int calls = 0;
    dp::loader_options options{.on_wait = [&] {
        if (gate->blocked != 0 && ++calls == 3) throw dp::error("interrupted");
    }};
    bool const is_late = GENERATE(false, true);
    if (is_late) options = {.timeout = std::chrono::milliseconds(220), .on_wait = [&] { ++calls; }};
    dp::loader loader(
        in_sequence(8, 1), numbers{8}, [gate](dp::index record) { return gate->pass(record == 0), record; },
        dp::collect, options);
    CHECK_THROWS_WITH(loader.next(), says(is_late ? "within 220 ms" : "interrupted"));
    CHECK_THROWS_AS(loader.next(), dp::error);
    CHECK(calls >= 3);
    CHECK(loader.checkpoint().step == 0);
    gate->open();
}

TEST_CASE("a first plan that never comes ends the constructor") {
    auto const gate = std::make_shared<blocker>();
    CHECK_THROWS_WITH(stuck_loader({"first plan_of", ""}, gate, {.timeout = short_timeout}),
                      says("plan_of for epoch 0"));
    gate->open();
    CHECK(eventually([&] { return gate.use_count() == 1; }));
    CHECK_THROWS_AS(
        load_numbers(in_sequence(4, 1), {4}, {.resume = dp::checkpoint{}, .timeout = std::chrono::hours(1)}),
        dp::checkpoint_error);
}

TEST_CASE("a loader that is left in mid-epoch does not wait for a stuck call, and frees the finished batches") {
    auto const gate = std::make_shared<blocker>();
    auto const batch_data = std::make_shared<int>();
    {
        dp::loader const loader(
            in_sequence(8, 1), numbers{8}, [gate](dp::index record) { return gate->pass(record == 0), record; },
            [shared = std::weak_ptr(batch_data)](std::span<dp::index>) { return shared.lock(); },
            {.timeout = short_timeout});
        CHECK(eventually([&] { return gate->blocked == 1 && batch_data.use_count() == 8; }));
    }
    CHECK(batch_data.use_count() == 1);
    gate->open();
    CHECK(eventually([&] { return gate.use_count() == 1; }));
}

TEST_CASE("the destructor waits for a call that is only slow, with or without a timeout") {
    dp::loader_options options;
    if (GENERATE(false, true)) options.timeout = std::chrono::hours(1);
    std::atomic<int> begun = 0;
    std::atomic<int> ended = 0;
    {
        auto const loader = load_numbers(in_sequence(100, 2), {100}, options, [&](dp::index record, auto const&) {
            ++begun;
            let_it_run();
            ++ended;
            return record;
        });
        CHECK(eventually([&] { return begun > 0; }));
    }
    CHECK(ended == begun);
}

TEST_CASE("a timeout that cannot work is refused") {
    CHECK_THROWS_WITH(load_numbers(in_sequence(4, 1), {4}, {.timeout = std::chrono::seconds(0)}), says("timeout is 0"));
    CHECK_THROWS_WITH(load_numbers(in_sequence(4, 1), {4}, {.workers = 0, .timeout = short_timeout}),
                      says("needs threads"));
}
