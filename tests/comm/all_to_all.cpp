#include "support.hpp"

#include <dataparallel/comm/all_to_all.hpp>
#include <dataparallel/comm/local_ranks.hpp>
#include <dataparallel/testing/check_communicator.hpp>
#include <dataparallel/testing/scripted_communicator.hpp>

#include <list>
#include <map>
#include <ranges>

namespace {

struct addressed_note {
    int from = 0;
    std::map<std::string, std::vector<int>> lists;

    void serialize(auto& archive) {
        if (from < 0) throw std::runtime_error("no sender");
        archive(from, lists);
    }
    friend bool operator==(addressed_note const&, addressed_note const&) = default;
};

addressed_note note_between(int from, int to) { return {from, {{"to", std::vector<int>(dp::count(from * to), to)}}}; }

void exchange_every_kind(any_comm const& comm) {
    int const me = comm.rank();
    std::vector<addressed_note> notes;
    std::vector<bool> flags;
    std::vector<float> const numbers(100, static_cast<float>(me));
    std::vector<std::span<float const>> spans;
    for (int rank = 0; rank < comm.size(); ++rank) {
        notes.push_back(note_between(me, rank));
        flags.push_back(rank < me);
        spans.push_back(std::span(numbers).first(dp::count(me + rank)));
    }
    auto const got_notes = dp::all_to_all(comm, notes);
    auto const got_flags = dp::all_to_all(comm, flags);
    auto const got_numbers = dp::all_to_all(comm, spans);
    auto const got_copies = dp::all_to_all(
        comm, spans | std::views::transform([](auto part) { return std::vector(part.begin(), part.end()); }));
    ensure(got_copies == got_numbers && std::ssize(got_notes) == comm.size());
    for (int rank = 0; rank < comm.size(); ++rank) {
        ensure(got_notes[dp::count(rank)] == note_between(rank, me) && got_flags[dp::count(rank)] == (me < rank));
        ensure(got_numbers[dp::count(rank)] == std::vector(dp::count(me + rank), static_cast<float>(rank)));
    }
    std::vector<std::string> const nothing(notes.size());
    ensure(dp::all_to_all(comm, nothing) == nothing);
}

/// As one written before `all_to_all` existed may be.
struct copies_refinements : minimal_communicator {
    static constexpr dp::comm_refinements refinements{.all_to_all = true};
};

struct swaps_parts : minimal_communicator {
    static constexpr dp::comm_refinements refinements{.all_to_all = true};

    static void all_to_all(std::span<std::span<std::byte const> const> to, std::span<std::span<std::byte> const> from,
                           std::uint64_t /*longest*/) {
        for (std::size_t rank = 0; rank < to.size(); ++rank)
            std::copy_n(to[rank].begin(), std::min(to[rank].size(), from[rank].size()), from[rank].begin());
    }
};

} // namespace

TEST_CASE("all_to_all moves objects, numbers and views of uneven sizes") {
    int const ranks = GENERATE(1, 2, 7);
    CHECK_NOTHROW(dp::testing::run_ranks(ranks, [](any_comm& comm) {
        exchange_every_kind(comm);
        exchange_every_kind(minimal_communicator{comm});
        exchange_every_kind(copies_refinements{{comm}});
    }));
}

TEST_CASE("all_to_all passes through shared memory whose slots are smaller than its table") {
    CHECK_NOTHROW(dp::run_local_ranks({.ranks = 10, .buffer_bytes = 128}, exchange_every_kind));
}

TEST_CASE("all_to_all on a communicator with only all_gather takes bounded memory") {
    auto const largest = dp::testing::run_ranks(3, [](any_comm& comm) {
        std::size_t most = 0;
        minimal_communicator const counted{comm, [&](auto& sent) { most = std::max(most, sent.size()); }};
        std::vector<std::string> parts(3);
        if (comm.rank() == 1) parts[2] = std::string(12 << 20, 'x') + "end";
        auto const got = dp::all_to_all(counted, parts);
        ensure(got[1] == (comm.rank() == 2 ? std::string(12 << 20, 'x') + "end" : ""));
        return 3 * most;
    });
    CHECK(largest[0] <= 4 << 20);
}

TEST_CASE("one rank's mistake in all_to_all is an error on all") {
    using strings = std::vector<std::string>;
    auto const too_few = [](any_comm& comm) { (void)dp::all_to_all(comm, strings(comm.rank() == 1 ? 2 : 3)); };
    CHECK_THAT(shared_error<dp::config_error>(3, too_few), says("rank 1: all_to_all: there are 2 parts for 3 ranks"));

    auto const unsendable = [](any_comm& comm) {
        (void)dp::all_to_all(comm, std::vector<addressed_note>(3, {comm.rank() == 2 ? -1 : 0, {}}));
    };
    CHECK_THAT(shared_error(3, unsendable), says("rank 2: no sender"));

    auto const rooms_swapped = [](any_comm& comm) {
        strings rooms{"a", "bb", "ccc"};
        strings const parts(3, rooms[dp::count(comm.rank())]);
        if (comm.rank() == 1) std::swap(rooms[0], rooms[2]);
        dp::all_to_all(comm, parts, rooms);
    };
    CHECK_THAT(shared_error(3, rooms_swapped),
               says("rank 1: all_to_all: rank 0 sends 1 bytes where this rank expects 3"));

    auto const other_forms = [](any_comm& comm) {
        std::vector<std::vector<int>> parts(3);
        if (comm.rank() == 0) (void)dp::all_to_all(comm, parts);
        if (comm.rank() == 1) dp::all_to_all(comm, std::vector<std::vector<int>>(3), parts);
        if (comm.rank() == 2) (void)dp::all_to_all(comm, std::vector<std::list<int>>(3));
    };
    CHECK_THAT(shared_error(3, other_forms),
               says("rank 0 is in all_to_all [") && says("rank 1 is in all_to_all into spans") && says("rank 2 is in"));
}

TEST_CASE("a rank that dies or stalls in all_to_all is named") {
    using dp::testing::fault_kind;
    auto const kind = GENERATE(fault_kind::dies, fault_kind::stalls);
    auto const outcomes = dp::testing::try_ranks(
        {.ranks = 3, .faults = {{.rank = 2, .call = 1, .kind = kind, .in = dp::collective::all_to_all}}},
        exchange_every_kind);
    CHECK_THAT(outcomes[0].message,
               says(kind == fault_kind::dies ? "rank 2 died in all_to_all" : "rank 2 did not arrive"));
}

TEST_CASE("all_to_all allocates nothing for a damaged length") {
    auto const damaged_call = GENERATE(0, 1);
    auto const outcomes = dp::testing::try_ranks({.ranks = 2}, [&](any_comm& comm) {
        int calls = 0;
        auto const damage = [&](std::vector<std::byte>& sent) {
            // The sixth byte of the header's first length, or of the size that follows the table.
            if (calls++ == damaged_call && comm.rank() == 1)
                sent[damaged_call == 0 ? sizeof(dp::collective_call) + 5 : 29] = std::byte{1};
        };
        (void)dp::all_to_all(minimal_communicator{comm, damage}, std::vector<std::string>(2, "part"));
    });
    CHECK_THAT(outcomes[0].message, says("from rank 1 is corrupt"));
}

TEST_CASE("the conformance suite finds a faulty all_to_all") {
    auto const check = [](any_comm& comm) { dp::testing::check_communicator(swaps_parts{{comm}}, {.max_bytes = 100}); };
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 3}, check))
        CHECK_THAT(outcome.message, says("all_to_all of small parts"));
}

TEST_CASE("a script answers all_to_all") {
    dp::testing::scripted_communicator comm({.rank = 5, .ranks = 64});
    std::vector<addressed_note> notes;
    notes.reserve(64);
    for (int rank = 0; rank < 64; ++rank) notes.push_back(note_between(5, rank));
    CHECK(dp::all_to_all(comm, notes) == notes);
    comm.answer(dp::collective::all_to_all, [](int rank) { return note_between(rank, 5); });
    CHECK(dp::all_to_all(comm, notes)[63] == note_between(63, 5));

    std::vector<std::vector<int>> const nothing(64);
    std::vector<std::vector<int>> rooms(64);
    rooms[9].resize(2);
    CHECK_THROWS_WITH(dp::all_to_all(comm, nothing, rooms), says("rank 9 sends 0 bytes where this rank expects 8"));
    comm.answer(dp::collective::all_to_all, [](int rank) { return std::vector<int>(rank == 9 ? 2 : 0, rank); });
    dp::all_to_all(comm, nothing, rooms);
    CHECK(rooms[9] == std::vector{9, 9});
    CHECK_THROWS_WITH(dp::all_to_all(comm, std::vector<int>(3)), says("3 parts for 64 ranks"));
    CHECK(dp::all_gather(comm, 1) == std::vector(64, 1));
}
