#include <dataparallel/collate/collate.hpp>
#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/collate/online.hpp>
#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <comm/support.hpp>

#include <memory>
#include <numeric>
#include <ranges>

namespace {

struct rollout {
    std::vector<int> tokens;
    double reward = 0;

    void serialize(auto& archive) { archive(tokens, reward); }
    friend bool operator==(rollout const&, rollout const&) = default;
};

struct sendable_box {
    std::unique_ptr<int> value = std::make_unique<int>();

    void serialize(auto& archive) { archive(*value); }
};

/// The rollouts of a whole job, and which of them each rank holds.
struct rollout_job {
    rollout_job(std::vector<std::uint64_t> const& held, std::uint64_t longest, std::uint64_t seed = 1) {
        std::inclusive_scan(held.begin(), held.end(), std::back_inserter(starts));
        for (dp::index number = 0; number < starts.back(); ++number) {
            std::uint64_t const bits = dp::detail::digest_of(seed, number);
            std::uint64_t const length = number == 0 ? longest : 1 + (bits >> 8) % (longest >> bits % 5);
            std::vector<int> tokens(length);
            std::iota(tokens.begin(), tokens.end(), static_cast<int>(number));
            all.push_back({std::move(tokens), static_cast<double>(number)});
            lengths.push_back(length);
            prompts.push_back(length / 3);
            images.push_back(bits % 4);
        }
    }

    template <class T>
    std::span<T const> part(any_comm const& comm, std::vector<T> const& values) const {
        auto const rank = static_cast<std::size_t>(comm.rank());
        return std::span(values).subspan(starts[rank], starts[rank + 1] - starts[rank]);
    }

    dp::online_step<rollout> divide(any_comm const& comm, dp::divide_options const& options) const {
        return dp::divide_online(comm, part(comm, all),
                                 {.lengths = part(comm, lengths), .prompts = part(comm, prompts)}, options);
    }

    std::vector<std::uint64_t> starts{0};
    std::vector<rollout> all;
    std::vector<std::uint64_t> lengths;
    std::vector<std::uint64_t> prompts;
    std::vector<std::uint64_t> images;
};

/// Counts the bytes that reach this rank from the others, in any call.
struct counting_communicator {
    static constexpr dp::comm_refinements refinements{.all_to_all = true};

    int rank() const { return inner.rank(); }
    int size() const { return inner.size(); }
    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        inner.all_gather(mine, all);
        received += all.size() - mine.size();
    }
    void all_to_all(std::span<std::span<std::byte const> const> to, std::span<std::span<std::byte> const> from,
                    std::uint64_t /*longest*/) {
        dp::all_to_all(inner, to, from);
        for (auto const part : from) received += part.size();
    }

    any_comm inner;
    std::uint64_t received = 0;
};

/// Each rank's sum over its slice of each sample's tokens.
std::vector<std::vector<std::int64_t>> slice_sums(dp::online_step<rollout> const& step) {
    std::vector<std::vector<std::int64_t>> sums;
    dp::token_batch<> whole;
    dp::token_batch<> slice;
    for (dp::batch_view const batch : step) {
        dp::collate(batch, [&](dp::index number) { return std::span(step.sample(number).tokens); }, whole);
        ensure(whole.shape.targets == batch.targets() && whole.shape.is_filler == batch.is_filler());
        dp::cp_slice(whole, slice, batch.cp_shard());
        auto& of_batch = sums.emplace_back(batch.size());
        for (std::size_t slot = 0; slot < slice.tokens.size(); ++slot)
            if (slice.mask[slot] != 0) of_batch[dp::count(slice.segments[slot] - 1)] += slice.tokens[slot];
    }
    return sums;
}

} // namespace

TEST_CASE("the online division gives each rank the batches of divide, and their samples") {
    auto const held = GENERATE(values<std::vector<std::uint64_t>>(
        {{20}, {0, 64, 0}, {8, 8, 8, 8, 8, 8, 8, 8}, {0, 1, 0, 0, 0}, {3, 0, 17, 1, 9, 0}}));
    bool const by_columns = GENERATE(false, true);
    std::uint64_t const ranks = held.size();
    rollout_job const job(held, 100 * std::min<std::uint64_t>(4, std::bit_floor(ranks)));
    auto const options_for = [&](auto const& costs, auto const& images) {
        dp::divide_options options{.max_tokens = 128, .max_cp = 4, .sample_cost = dp::cost::transformer(8)};
        if (by_columns) options.sample_cost = dp::column(costs);
        if (by_columns) options.budgets.push_back({images, 5});
        return options;
    };
    auto const whole = dp::indices(job.all.size()) | dp::steps(job.lengths, {.samples = job.all.size()}) |
                       dp::mask_prompts(job.prompts);

    CHECK_NOTHROW(dp::testing::run_ranks(ranks, [&](any_comm& comm) {
        auto const step = job.divide(comm, options_for(job.part(comm, job.prompts), job.part(comm, job.images)));
        auto options = options_for(job.prompts, job.images);
        options.rank = comm.rank();
        options.ranks = ranks;
        auto const offline = whole | dp::divide(options);
        dp::step_view const right = offline[0];
        ensure(step.size() == right.size() && step.samples() == job.all.size() && step.batches() == right.batches());
        ensure(step.tokens() == whole[0].tokens() && step.targets() == whole[0].targets());
        for (std::uint64_t slot = 0; slot < step.size(); ++slot) {
            dp::batch_view const batch = step[slot];
            ensure(std::ranges::equal(batch, right[slot]) && batch.is_filler() == right[slot].is_filler());
            ensure(batch.cp_shard().rank == right[slot].cp_shard().rank.value());
            ensure(batch.cp_shard().ranks == right[slot].cp_shard().ranks.value());
            for (dp::index const number : batch) ensure(step.sample(number) == job.all[number]);
        }

        auto const sums = dp::send_back(comm, step, slice_sums(step), std::plus());
        std::vector<std::vector<rollout>> copies;
        for (dp::batch_view const batch : step) {
            auto& of_batch = copies.emplace_back();
            if (batch.is_filler() || batch.cp_shard().rank != 0) continue;
            for (dp::index const number : batch) of_batch.push_back(step.sample(number));
        }
        auto const mine = job.part(comm, job.all);
        ensure(std::ranges::equal(dp::send_back(comm, step, copies), mine));
        ensure(std::ranges::equal(sums, mine, {}, {}, [](rollout const& one) {
            return std::accumulate(one.tokens.begin(), one.tokens.end(), std::int64_t{0});
        }));
    }));
}

TEST_CASE("in the online division a rank receives little more than the samples that it gets") {
    rollout_job const job(std::vector<std::uint64_t>(8, 8), 60'000);
    auto const shares = dp::testing::run_ranks(8, [&](any_comm& comm) {
        counting_communicator counted{comm};
        auto const step = job.divide(counted, {.max_tokens = 16'384, .max_cp = 4});
        std::vector<bool> is_from_others(job.all.size());
        for (dp::batch_view const batch : step)
            for (dp::index const number : batch) is_from_others[number] = number / 8 != dp::count(comm.rank());
        std::uint64_t bytes = 0;
        for (std::size_t number = 0; number < job.all.size(); ++number)
            if (is_from_others[number]) bytes += job.lengths[number] * sizeof(int) + sizeof(double);
        return static_cast<double>(counted.received) / static_cast<double>(bytes);
    });
    CHECK(std::ranges::min(shares) >= 1);
    CHECK(std::ranges::max(shares) <= 1.05); // with the lengths and all checks
}

TEST_CASE("the online division takes views, types that only move, no samples, and any communicator") {
    CHECK_NOTHROW(dp::testing::run_ranks(3, [](any_comm& threads) {
        minimal_communicator const comm{threads};
        std::vector<std::string_view> const words{"one", "three"};
        std::vector const lengths{3, 5};
        std::vector const prompts(comm.rank() == 1 ? 2 : 0, 3);
        auto const step = dp::divide_online(comm, words, {.lengths = lengths, .prompts = prompts}, {.max_tokens = 8});
        ensure(step.tokens() == 24 && step.targets() == 6 + 2 + 6);
        std::vector<std::vector<bool>> is_long;
        for (dp::batch_view const batch : step) {
            is_long.emplace_back();
            for (dp::index const number : batch) is_long.back().push_back(step.sample(number) == "three");
        }
        ensure(dp::send_back(comm, step, is_long) == std::vector{false, true});

        std::vector<sendable_box> boxes(2);
        for (auto& box : boxes) *box.value = comm.rank();
        auto const moved = dp::divide_online(comm, boxes, {.lengths = lengths}, {.max_tokens = 8});
        for (dp::index const number : moved[0]) ensure(std::cmp_equal(*moved.sample(number).value, number / 2));

        auto const none = dp::divide_online(comm, std::vector<int>(), {}, {.max_tokens = 8});
        ensure(none.empty() && none.samples() == 0 && none.targets() == 0);
        ensure(dp::send_back(comm, none, std::vector<std::vector<int>>()).empty());
        ensure(error_of<dp::config_error>([&] { (void)none.sample(4); }).find("sample 4") != std::string::npos);
    }));
}

TEST_CASE("a mistake in the online division is an error on every rank") {
    rollout_job const job({2, 2, 2}, 100);
    auto const with_on_rank_1 = [&](dp::divide_options const& odd, dp::divide_options const& usual) {
        return [&job, odd, usual](any_comm& comm) { (void)job.divide(comm, comm.rank() == 1 ? odd : usual); };
    };
    dp::divide_options const fine{.max_tokens = 128};
    CHECK_THAT(shared_error(3, with_on_rank_1({.max_tokens = 128, .max_cp = 2}, fine)),
               says("disagree on the options of divide_online") && says("rank 1 has \"max_tokens=128 max_cp=2"));
    CHECK_THAT(shared_error(3, with_on_rank_1({.max_tokens = 128, .sample_cost = dp::cost::transformer(1)},
                                              {.max_tokens = 128, .sample_cost = dp::cost::transformer(2)})),
               says("sample_cost") && says("rank 1 has"));
    CHECK_THAT(shared_error<dp::config_error>(3, with_on_rank_1({.ranks = 8, .max_tokens = 128}, fine)),
               says("rank 1: divide_online: the options say rank 0 of 8"));
    CHECK_THAT(shared_error<dp::config_error>(3, with_on_rank_1({}, {})), says("max_tokens is 0"));

    auto const with_lengths = [&](std::vector<int> const& on_rank_2) {
        return [&fine, on_rank_2](any_comm& comm) {
            (void)dp::divide_online(comm, std::vector{7, 8}, {comm.rank() == 2 ? on_rank_2 : std::vector{1, 1}}, fine);
        };
    };
    CHECK_THAT(shared_error<dp::data_error>(3, with_lengths({5, 200})),
               says("rank 2: divide_online: sample 1 has length 200") && says("max_cp to 2"));
    CHECK_THAT(shared_error<dp::data_error>(3, with_lengths({5, -1})), says("rank 2: lengths[1] is -1"));
    CHECK_THAT(shared_error<dp::config_error>(3, with_lengths({5})), says("2 samples but lengths has 1"));

    auto const other_type = [&](any_comm& comm) {
        if (comm.rank() == 0) (void)dp::divide_online(comm, std::vector<float>(), {}, fine);
        if (comm.rank() != 0) (void)dp::divide_online(comm, std::vector<int>(), {}, fine);
    };
    CHECK_THAT(shared_error(3, other_type), says("the type of the samples") && says("rank 0 has"));
}

TEST_CASE("wrong results to send back are an error on every rank") {
    rollout_job const job({4, 4, 4}, 100);
    using sums = std::vector<std::vector<std::int64_t>>;
    auto const spoiled_by = [&](void (*spoil)(sums&)) {
        return [&job, spoil](any_comm& comm) {
            auto const step = job.divide(comm, {.max_tokens = 1000});
            auto results = slice_sums(step);
            if (comm.rank() == 1) spoil(results);
            (void)dp::send_back(comm, step, results);
        };
    };
    CHECK_THAT(shared_error<dp::data_error>(3, spoiled_by([](sums& results) { results.clear(); })),
               says("rank 1: send_back: there are results for 0 batches but the step has 1"));
    CHECK_THAT(shared_error<dp::data_error>(3, spoiled_by([](sums& results) { results[0].resize(50); })),
               says("rank 1: send_back: batch 0 has") && says("but 50 results"));

    auto const other_step = [&](any_comm& comm) {
        std::array const two{job.divide(comm, {.max_tokens = 1000}),
                             rollout_job({4, 4, 4}, 100, 2).divide(comm, {.max_tokens = 1000})};
        auto const& step = two[comm.rank() == 2 ? 1 : 0];
        (void)dp::send_back(comm, step, slice_sums(step));
    };
    CHECK_THAT(shared_error(3, other_step), says("the arguments of send_back: rank 2 has \"step"));

    auto const other_communicator = [&](any_comm& comm) {
        auto const step = job.divide(comm, {.max_tokens = 1000});
        dp::run_together(comm, [&] { (void)dp::send_back(dp::single_communicator(), step, slice_sums(step)); });
    };
    CHECK_THAT(shared_error<dp::config_error>(3, other_communicator), says("the communicator is rank 0 of 1"));
}
