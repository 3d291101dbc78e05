#include "two_processes.hpp"

#include <dataparallel/comm/single_communicator.hpp>

#include <future>

namespace {

/// Makes the first call for a name that starts with "stuck" hang until `release`. What it gives out owns its state.
class first_call_hangs {
public:
    first_call_hangs() = default;
    first_call_hangs(first_call_hangs const&) = delete;
    first_call_hangs& operator=(first_call_hangs const&) = delete;
    ~first_call_hangs() { release(); }

    std::function<void(std::string_view)> hook() const {
        return [shared = state_](std::string_view name) {
            if (name.starts_with("stuck") && !shared->has_begun.exchange(true)) shared->is_released.wait(false);
        };
    }

    dp::testing::memory_storage source() const {
        return dp::testing::memory_storage(
            {.on_read = [call = hook()](std::string_view name, auto, auto) { call(name); }});
    }

    void add_decoder(dp::peer_cache_options& options) const {
        options.key = "copy";
        options.decode = [call = hook()](std::string_view name, std::span<std::byte const> stored) {
            call(name);
            return std::vector<std::byte>(stored.begin(), stored.end());
        };
    }

    bool begins() const {
        return eventually([this] { return state_->has_begun.load(); });
    }

    void release() const {
        state_->is_released = true;
        state_->is_released.notify_all();
    }

    bool is_let_go() const { return state_.use_count() == 1; }

private:
    struct state {
        std::atomic<bool> has_begun = false;
        std::atomic<bool> is_released = false;
    };
    std::shared_ptr<state> state_ = std::make_shared<state>();
};

struct storage_with_hooked_stat : dp::testing::memory_storage {
    dp::file_info stat(std::string_view name) const {
        before_stat(name);
        return memory_storage::stat(name);
    }

    std::function<void(std::string_view)> before_stat;
};

} // namespace

TEST_CASE("a read or a decoder that never returns: close names the file on every rank, and the folder is free") {
    bool const in_decoder = GENERATE(false, true);
    bool const has_timeout = GENERATE(false, true);
    first_call_hangs const fault;
    cluster job;
    if (in_decoder == has_timeout) job.way = {dp::peer_placement::first_reader, 1};
    std::vector<dp::testing::rank_outcome> outcomes;
    {
        auto source = in_decoder ? dp::testing::memory_storage() : fault.source();
        for (int number = 0; number < 64; ++number) source.write("stuck" + std::to_string(number), "abcde");
        std::atomic<bool> read_right = false;
        outcomes = dp::testing::try_ranks({.ranks = 3}, [&](dp::any_communicator& comm) {
            auto options = job.options_for(comm.rank() / 2, {.capacity = 9, .timeout = 4s, .busy_timeout = 500ms});
            if (in_decoder) fault.add_decoder(options);
            dp::peer_cache cache(comm, source, options);
            if (comm.rank() != cache.serving_rank())
                read_right = read_part(cache, name_at_home(cache, 2, "stuck"), 0, 3) == "abc";
            dp::barrier(comm);
            has_timeout ? cache.close(2s) : cache.close();
        });
        CHECK(read_right);
    }
    for (auto const& outcome : outcomes)
        CHECK_THAT(outcome.message, says(in_decoder ? "decoding 'stuck" : "reading 'stuck"));

    // The call that was left behind keeps the storage and the decoder, and does not touch the next job's folder.
    job.start({0, 1});
    auto const other_chunks = job.total(&dp::peer_cache_stats::cached).objects;
    CHECK(other_chunks <= (in_decoder || has_timeout ? 0U : 2U));
    CHECK_FALSE(fault.is_let_go());
    fault.release();
    CHECK(eventually([&] { return fault.is_let_go(); }));
    CHECK(job.object_files(0).size() + job.object_files(1).size() == other_chunks);
}

TEST_CASE("unwinding ends although a worker never returns from the source") {
    first_call_hangs const fault;
    cluster job;
    job.source = fault.source();
    job.start({0, 1}, {.capacity = 9, .timeout = 2s, .busy_timeout = 200ms});
    auto const name = name_at_home(job[0], 1, "stuck");
    job.source.write(name, "abc");
    CHECK(read_part(job[0], name, 0, 3) == "abc");
    // These would otherwise join the fetch that is stuck.
    CHECK(read_part(job[1], name, 0, 3) == "abc");
    CHECK(read_part(job[1], name, 1, 2) == "bc");
    CHECK(fault.begins());
    CHECK_NOTHROW(job.start({0, 1}));
}

TEST_CASE("close leaves behind a caller's own thread that is in the source, which then gets an error") {
    first_call_hangs const fault;
    cluster job;
    job.source = fault.source();
    job.source.write("stuck", "abc");
    dp::peer_cache cache(dp::single_communicator(), job.source, {.directory = job.directory(0), .capacity = 9});
    auto reading = std::async(std::launch::async, [cache] { return read_whole(cache, "stuck"); });
    CHECK(fault.begins());
    CHECK_THROWS_WITH(cache.close(50ms), says("reading 'stuck'"));
    CHECK_NOTHROW(job.start({0}));
    fault.release();
    CHECK_THROWS_WITH(reading.get(), says("closed"));
}

TEST_CASE("every wait for a background publish that never ends is an error that names it") {
    first_call_hangs const fault;
    cluster job;
    dp::peer_cache cache(dp::single_communicator(), storage_with_hooked_stat{job.source, fault.hook()},
                         {.directory = job.directory(0), .capacity = 9, .busy_timeout = 50ms});
    cache.publish("stuck", {}, {.background = true});
    auto const names_it = says("publishing 'stuck'");
    CHECK_THROWS_WITH(cache.flush(), names_it);
    CHECK_THROWS_WITH(cache.publish("other", {}), names_it);
    CHECK_THROWS_WITH(cache.withdraw("other"), names_it);
    for (int pending = 1; pending < 8; ++pending) cache.publish("other", {}, {.background = true});
    CHECK_THROWS_WITH(cache.publish("other", {}, {.background = true}), names_it);
    if (GENERATE(false, true)) CHECK_THROWS_WITH(cache.close(), names_it);
}

TEST_CASE("close with a timeout names a rank that is late, which then does not wait for the others") {
    int const nodes = GENERATE(1, 2);
    int const late = GENERATE(0, 1);
    cluster job;
    std::atomic<bool> has_given_up = false;
    std::array<std::string, 2> errors;
    dp::testing::run_ranks(2, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, job.source, {.directory = job.directory(comm.rank() % nodes), .capacity = 1});
        if (comm.rank() == late) eventually([&] { return has_given_up.load(); });
        try {
            cache.close(comm.rank() == late ? 1h : 50ms);
        } catch (dp::comm_error const& problem) {
            errors[comm.rank() == late ? 1 : 0] = problem.what();
        }
        has_given_up = true;
        dp::barrier(comm);
    });
    CHECK_THAT(errors[0], says("rank " + std::to_string(late) + " has not finished"));
    CHECK_THAT(errors[1], says("rank " + std::to_string(1 - late)));
}

TEST_CASE("close with a timeout succeeds where nothing is late") {
    cluster job;
    dp::peer_cache alone(dp::single_communicator(), job.source, {.directory = job.directory(2), .capacity = 1});
    CHECK_NOTHROW(alone.close(0ms));
    CHECK_NOTHROW(dp::testing::run_ranks(3, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, job.source, {.directory = job.directory(comm.rank() / 2), .capacity = 1});
        cache.close(std::chrono::milliseconds::max());
    }));
}

namespace {

/// Notes whether its deadline is ever suspended.
struct deadline_watcher {
    static constexpr dp::comm_refinements refinements{.deadline = true};

    int rank() const { return 0; }
    int size() const { return 1; }
    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) const {
        std::ranges::copy(mine, all.begin());
    }
    bool suspend_deadline(bool suspended) {
        was_suspended = was_suspended || suspended;
        return false;
    }

    bool was_suspended = false;
};

} // namespace

TEST_CASE("the communicator's deadline holds throughout opening and closing") {
    cluster job;
    deadline_watcher comm;
    dp::peer_cache(comm, job.source, {.directory = job.directory(0), .capacity = 1}).close();
    CHECK_FALSE(comm.was_suspended);
}
