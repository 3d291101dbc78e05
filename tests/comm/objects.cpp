#include "support.hpp"

#include <dataparallel/comm/launch.hpp>
#include <dataparallel/comm/object_bytes.hpp>
#include <dataparallel/core/cp_shard.hpp>
#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/core/piece.hpp>
#include <dataparallel/core/random.hpp>
#include <dataparallel/core/token_span.hpp>
#include <dataparallel/storage/storage.hpp>
#include <dataparallel/stream/stream_checkpoint.hpp>

#include <support/files.hpp>

#include <filesystem>
#include <list>
#include <map>
#include <unordered_set>
#include <variant>

namespace {

struct detection {
    std::string label;
    std::array<float, 4> box{};
    std::optional<dp::count> track;

    void serialize(auto& archive) { archive(label, box, track); }
    bool operator==(detection const& other) const {
        return label == other.label && box == other.box && track.has_value() == other.track.has_value();
    }
};

struct scene {
    std::vector<detection> found;
    std::vector<scene> parts;
    bool operator==(scene const&) const = default;
};
void serialize(auto& archive, scene& value) { archive(value.found, value.parts); }

struct reluctant {
    bool refuses = false;
    void serialize(auto& archive) {
        if (refuses) throw std::runtime_error("this value would rather stay where it is");
        archive(refuses);
    }
};

struct not_opted_in {
    int number;
};

struct tagged_piece : dp::piece {
    int tag = 0;
};

template <class T>
concept can_broadcast = requires(any_comm comm, T&& value) { dp::broadcast(comm, std::forward<T>(value), 0); };

static_assert(!dp::sendable<int*> && !dp::sendable<char const*> && !dp::sendable<std::vector<int*>> &&
              !dp::sendable<std::span<int*>> && !dp::sendable<std::pair<int, void*>> && !dp::sendable<not_opted_in> &&
              dp::sendable<std::vector<std::string_view>>);
static_assert(!dp::sendable<std::variant<int, int*>> && !dp::sendable<tagged_piece>);
static_assert(can_broadcast<int&> && can_broadcast<std::span<int>> && !can_broadcast<int> &&
              !can_broadcast<int const&> && !can_broadcast<std::span<int const>> && !can_broadcast<std::string_view&> &&
              !can_broadcast<std::vector<int>> && !can_broadcast<std::vector<std::string_view>&>);

using assortment =
    std::tuple<bool, dp::op, std::chrono::milliseconds, std::filesystem::path, std::vector<bool>,
               std::map<std::string, std::list<int>>, std::unordered_set<int>, std::vector<std::tuple<>>, scene>;

assortment assortment_of(int rank) {
    auto const size = static_cast<std::size_t>(rank);
    scene const inner{{{std::string(size * 50, 'x'), {1, 2, 3, 4}, 7}, {"é", {}, std::nullopt}}, {}};
    return {rank == 1,
            dp::op::max,
            std::chrono::seconds(rank),
            "a/b",
            std::vector<bool>(size, true),
            {{"", {}}, {"k", {rank, -1}}},
            {rank, 5, 9},
            std::vector<std::tuple<>>(size),
            scene{{}, {inner}}};
}

} // namespace

TEST_CASE("objects of uneven size travel") {
    CHECK_NOTHROW(dp::testing::run_ranks(3, [](any_comm& comm) {
        auto mine = assortment_of(comm.rank());
        std::vector const all{assortment_of(0), assortment_of(1), assortment_of(2)};
        ensure(dp::all_gather(comm, mine) == all);
        ensure(dp::gather(comm, mine, 1) == (comm.rank() == 1 ? all : std::vector<assortment>()));
        dp::broadcast(comm, mine, 2);
        ensure(mine == all[2]);
    }));
}

TEST_CASE("views travel by their content") {
    CHECK_NOTHROW(dp::testing::run_ranks(2, [](any_comm& comm) {
        std::vector<std::string> words{std::string(comm.rank() == 0 ? 0 : 30, 'w'), "end"};
        ensure(dp::all_gather(comm, std::string_view(words[0]))[1] == std::string(30, 'w'));
        ensure(dp::all_gather(comm, std::views::iota(0, comm.rank() + 1)) ==
               std::vector<std::vector<int>>{{0}, {0, 1}});
        dp::broadcast(comm, std::span(words), 1);
        ensure(words[0].size() == 30);
    }));
}

TEST_CASE("durations of other units, and enums of other sizes, are other types") {
    auto const mixing = [](auto sent, auto received) {
        return shared_error(2, [=](any_comm& comm) {
            auto const take_part = [&](auto value) { dp::broadcast(comm, value, 0); };
            comm.rank() == 0 ? take_part(sent) : take_part(received);
        });
    };
    CHECK_THAT(mixing(std::chrono::seconds(5), std::chrono::milliseconds()), says("different calls"));
    CHECK_THAT(mixing(dp::op::max, std::errc::io_error), says("different calls"));
}

TEST_CASE("a value that cannot be serialized is an error on every rank") {
    auto const cause = says("rank 1 could not serialize its value: this value would rather stay where it is");
    CHECK_THAT(shared_error(3, [](any_comm& comm) { (void)dp::gather(comm, reluctant{comm.rank() == 1}); }), cause);
    CHECK_THAT(shared_error(3,
                            [](any_comm& comm) {
                                reluctant value{true};
                                dp::broadcast(comm, value, 1);
                            }),
               cause);
}

TEST_CASE("a corrupt length is refused before anything is allocated") {
    // The opening has the call in 24 bytes, the message's length in 8, a flag and a check in 4, and then the message.
    std::size_t const damaged = GENERATE(24U, 27U, 28U, 31U, 36U, 40U, 43U);
    CHECK_THAT(shared_error(2,
                            [&](any_comm& comm) {
                                minimal_communicator const faulty{comm, [&](auto& sent) {
                                                                      if (comm.rank() == 1)
                                                                          sent.at(damaged) ^= std::byte{0x40};
                                                                  }};
                                (void)dp::all_gather(faulty, std::string("abc"));
                            }),
               says("from rank 1 is corrupt") && says("length"));
}

TEST_CASE("a message that is cut or damaged anywhere gives an error or a value") {
    auto const whole = dp::detail::encode(assortment_of(2));
    for (std::size_t size = 0; size < whole.size(); ++size)
        REQUIRE_THROWS_AS(dp::detail::decode<assortment>(whole.substr(0, size), 0), dp::comm_error);
    CHECK_THROWS_WITH(dp::detail::decode<assortment>(whole + "x", 0), says("left over"));

    dp::detail::random_stream random(1);
    int refused = 0;
    for (int round = 0; round < 2000; ++round) {
        auto bytes = whole;
        bytes[random.below(bytes.size())] = static_cast<char>(random.next());
        refused += error_of([&] { (void)dp::detail::decode<assortment>(bytes, 0); }).empty() ? 0 : 1;
    }
    CHECK(refused > 200);
}

TEST_CASE("a variant travels with the number of its type") {
    using choice = std::variant<std::monostate, int, int, std::string>;
    std::vector<choice> const all{{}, choice(std::in_place_index<1>, 7), choice(std::in_place_index<2>, 7), "text"};
    CHECK_NOTHROW(dp::testing::run_ranks(4, [&](any_comm& comm) {
        choice mine = all[dp::count(comm.rank())];
        ensure(dp::all_gather(comm, mine) == all);
        dp::broadcast(comm, mine, 2);
        ensure(mine == all[2]);
    }));
    CHECK_THAT(
        shared_error(2, [&](any_comm& comm) { dp::check_agreement(comm, all[dp::count(comm.rank() + 1)], "it"); }),
        says("rank 0 has 7 as type 1; rank 1 has 7 as type 2"));
    CHECK_THROWS_WITH(dp::detail::decode<choice>(std::string("\4\0\0\0", 4), 0), says("4 types holds number 4"));
}

TEST_CASE("the library's small structs travel with every field") {
    auto const sent =
        std::tuple(dp::file_info{"a/b", 1, -2}, dp::piece{1, 2, 3}, dp::token_span{4, 5}, dp::data_shard{2, 3},
                   dp::stream_checkpoint{1, 2, 3, 4, 5, 6, {{1, 2, 3, 4, 5, 6, 7}}, true},
                   dp::launch_info{dp::launcher::slurm, 2, 4, std::nullopt, 3});
    CHECK(dp::from_bytes<std::remove_const_t<decltype(sent)>>(dp::to_bytes(sent)) == sent);
    auto const shard = dp::from_bytes<dp::cp_shard>(dp::to_bytes(dp::cp_shard{1, 4}));
    CHECK((shard.rank == 1 && shard.ranks == 4));
}

TEST_CASE("packed bytes come back, and any damage to them is refused") {
    auto const whole = dp::to_bytes(assortment_of(2));
    CHECK(dp::from_bytes<assortment>(whole) == assortment_of(2));
    CHECK(dp::from_bytes<std::string>(dp::to_bytes(std::string_view("a view"))) == "a view");
    for (std::size_t at = 0; at < whole.size(); ++at) {
        REQUIRE_THROWS_AS(dp::from_bytes<assortment>(std::span(whole).first(at)), dp::data_error);
        auto damaged = whole;
        damaged[at] ^= std::byte{1} << (at % 8);
        REQUIRE_THROWS_AS(dp::from_bytes<assortment>(damaged), dp::data_error);
    }
    CHECK_THROWS_WITH(dp::from_bytes<float>(dp::to_bytes(1)), says("another type"));
    CHECK_THROWS_AS(dp::from_bytes<dp::piece>(dp::to_bytes(dp::token_span())), dp::data_error);
    auto later = whole;
    later[4] = std::byte{2};
    CHECK_THROWS_WITH(dp::from_bytes<assortment>(later), says("format version 2"));
}

TEST_CASE("packed bytes of version 1 open") {
    using stored = std::map<std::string, std::variant<std::optional<double>, dp::file_info>>;
    stored const expected{{"file", dp::file_info{"a", 2, 3}}, {"loss", 0.5}};
    auto const bytes = read_file(DATAPARALLEL_TESTS_DIR "/fixtures/1.1/object.bytes");
    CHECK((dp::from_bytes<stored>(std::as_bytes(std::span(bytes))) == expected));
}
