#include "forked.hpp"
#include "sources.hpp"

#include <dataparallel/comm/local_ranks.hpp>

#include <support/files.hpp>

#include <array>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

namespace {

using text_parts = std::vector<std::vector<std::string>>;
using parts_edit = std::function<void(text_parts&)>;

/// Three parts of 1,100 lines that are all equally long.
text_parts sound_parts() {
    text_parts parts(3);
    for (std::size_t line = 0; line < 3300; ++line) parts[line / 1100].push_back(std::to_string(10'000 + line));
    return parts;
}

void drop_a_line(text_parts& parts) { parts[1].erase(parts[1].begin() + 700); }

/// The library cannot see into it.
struct opaque_line {
    std::string text;
};

template <class Record>
dp::stream_source<Record> source_of(text_parts const& parts) {
    return {.parts = parts.size(), .open = [parts](std::uint64_t part) {
                return [lines = parts[part], next = std::size_t{0}]() mutable {
                    return next < lines.size() ? std::optional(Record{lines[next++]}) : std::nullopt;
                };
            }};
}

constexpr dp::batch_options twelve_a_step{.size = 4, .batches_per_step = 3};

dp::stream_options strided(std::uint64_t shuffle_buffer = 0) {
    return {.shuffle_buffer = shuffle_buffer, .split = dp::stream_split::strided};
}

/// What each of three ranks throws at the end of the stream that `make` gives it.
template <class Make>
std::vector<std::string> errors_of(Make const& make) {
    std::vector<std::string> errors;
    for (auto const& outcome : dp::testing::try_ranks({.ranks = 3}, [&](dp::any_communicator& comm) {
             for (auto steps = make(comm); steps.next();) {
             }
         }))
        errors.push_back(outcome.message);
    return errors;
}

template <class Record>
std::uint64_t content_digest_of(Record const& record) {
    dp::detail::digest all;
    dp::detail::add_content(all, record);
    return all.value();
}

} // namespace

TEST_CASE("a copy of a part that differs is an error on every rank, before a wrong record comes") {
    auto const edit = GENERATE(parts_edit(drop_a_line), parts_edit([](text_parts& parts) { parts[1][700][0] = 'x'; }),
                               parts_edit([](text_parts& parts) { std::swap(parts[1][700], parts[1][701]); }),
                               parts_edit([](text_parts& parts) { parts[1].clear(); }),
                               parts_edit([](text_parts& parts) { std::swap(parts[0], parts[2]); }),
                               parts_edit([](text_parts& parts) { parts[2].pop_back(); }),
                               parts_edit([](text_parts& parts) { parts[2].emplace_back("13300"); }));
    auto const options = strided(GENERATE(0U, 100U));
    auto const run = [&](bool edited) {
        return dp::testing::run_ranks(3, [&](dp::any_communicator& comm) {
            auto parts = sound_parts();
            if (edited && comm.rank() == 1) edit(parts);
            dp::stream steps(comm, source_of<std::string>(parts), twelve_a_step, options);
            std::vector<std::string> lines;
            bool const refused = throws_saying<dp::data_error>("different data: rank 1 has", [&] {
                for (auto const& step : steps) lines.insert(lines.end(), step[0].begin(), step[0].end());
            });
            return std::tuple(refused, lines, steps.checkpoint().step);
        });
    };
    auto const sound = run(false);
    auto const broken = run(true);
    for (std::size_t rank = 0; rank < 3; ++rank) {
        auto const& [refused, lines, steps] = broken[rank];
        CHECK_FALSE(std::get<0>(sound[rank]));
        CHECK(refused);
        CHECK(lines.size() == 4 * steps);
        CHECK(std::ranges::mismatch(lines, std::get<1>(sound[rank])).in1 - lines.begin() == std::ssize(lines));
    }
}

TEST_CASE("processes that read their own copies of files learn which line is missing", "[fork]") {
    scratch_folder const folder;
    auto const path_of = [&](int rank, std::uint64_t part) {
        return folder.path() / dp::detail::message(rank, '-', part);
    };
    for (int rank = 0; rank < 2; ++rank) {
        auto parts = sound_parts();
        if (rank == 1) drop_a_line(parts);
        for (std::size_t part = 0; part < parts.size(); ++part) {
            std::ofstream out(path_of(rank, part));
            for (auto const& line : parts[part]) out << line << '\n';
        }
    }
    CHECK_NOTHROW(dp::run_local_ranks({.ranks = 2}, [&](dp::any_communicator& comm) {
        dp::stream_source<std::string> const source{
            .parts = 3, .open = [&](std::uint64_t part) {
                return [in = std::make_shared<std::ifstream>(path_of(comm.rank(), part))] {
                    std::string line;
                    return std::getline(*in, line) ? std::optional(line) : std::nullopt;
                };
            }};
        dp::stream steps(comm, source, {.size = 4, .batches_per_step = 2});
        bool const refused = throws_saying<dp::data_error>("record 700 of part 1", [&] {
            while (steps.next()) {
            }
        });
        if (!refused) throw std::logic_error("the missing line was not named");
        dp::barrier(comm);
    }));
}

TEST_CASE("records of any class are compared by their places, their lengths and the source's digest") {
    auto const errors = [](parts_edit const& edit, bool with_length, bool with_digest) {
        return errors_of([&](dp::any_communicator& comm) {
            auto parts = sound_parts();
            if (comm.rank() == 2) edit(parts);
            auto source = source_of<opaque_line>(parts);
            if (with_digest) source.digest = [](opaque_line const& line) { return std::stoull(line.text); };
            auto const length = [](opaque_line const& line) { return line.text.size(); };
            return with_length ? dp::stream(comm, source, length, twelve_a_step, strided())
                               : dp::stream(comm, source, twelve_a_step, strided());
        });
    };
    for (auto const& error : errors(drop_a_line, false, false))
        CHECK_THAT(error, says("rank 2 has record 0 of part 2") && says("have record 1099 of part 1"));
    for (auto const& error : errors([](text_parts& parts) { parts[0][5] += '0'; }, true, false))
        CHECK_THAT(error, says("rank 2 has record 5 of part 0"));
    for (auto const& error : errors([](text_parts& parts) { parts[0][5][0] = '9'; }, false, true))
        CHECK_THAT(error, says("rank 2 has record 5 of part 0"));
}

TEST_CASE("a source's digest lets records differ in what it leaves out") {
    for (auto const& error : errors_of([](dp::any_communicator& comm) {
             auto parts = sound_parts();
             parts[0][5] += std::to_string(comm.rank());
             auto source = source_of<std::string>(parts);
             source.digest = [](std::string const& line) { return std::stoull(line.substr(0, 5)); };
             return dp::stream(comm, source, twelve_a_step, strided());
         }))
        CHECK(error.empty());
}

TEST_CASE("nested containers are compared by content, and addresses are not") {
    using nested = std::map<std::string, std::pair<std::optional<float>, std::vector<std::array<int, 2>>>>;
    nested const record{{"a", {1.F, {{1, 2}}}}};
    CHECK(content_digest_of(record) == content_digest_of(nested(record)));
    for (nested const& other : {nested{{"b", {1.F, {{1, 2}}}}}, nested{{"a", {std::nullopt, {{1, 2}}}}},
                                nested{{"a", {2.F, {{1, 2}}}}}, nested{{"a", {1.F, {{2, 1}}}}}})
        CHECK(content_digest_of(other) != content_digest_of(record));
    std::array const numbers{1, 2};
    CHECK(content_digest_of(std::tuple(numbers.data(), std::filesystem::path("/a"))) ==
          content_digest_of(std::tuple(&numbers[1], std::filesystem::path("/b"))));
}

TEST_CASE("a copy that lost a line before a checkpoint's place, or ends before it, fails the resume on every rank") {
    auto options = strided(GENERATE(0U, 20U));
    dp::stream before(dp::single_communicator(), source_of<std::string>(sound_parts()), twelve_a_step, options);
    for (int step = 0; step < 160; ++step) before.next();
    options.resume = before.checkpoint();
    auto const errors = [&](std::size_t lines_lost) {
        return errors_of([&](dp::any_communicator& comm) {
            auto parts = sound_parts();
            if (comm.rank() == 0)
                for (auto& part : parts) part.erase(part.begin(), part.begin() + static_cast<int>(lines_lost));
            return dp::stream(comm, source_of<std::string>(parts), twelve_a_step, options);
        });
    };
    for (auto const& error : errors(0)) CHECK(error.empty());
    for (auto const& error : errors(1)) CHECK_THAT(error, says("different data: rank 0 has"));
    for (auto const& error : errors(1090)) CHECK_THAT(error, says("ends before"));
}

TEST_CASE("a part that one rank of a strided stream cannot open throws on all, and keeps its type there") {
    auto const kinds = dp::testing::run_ranks(3, [](dp::any_communicator& comm) {
        auto source = source_of<std::string>(sound_parts());
        source.open = [open = source.open, fails = comm.rank() == 1](std::uint64_t part) {
            return fails && part == 2 ? throw std::domain_error("no such file") : open(part);
        };
        dp::stream steps(comm, source, twelve_a_step, strided());
        auto const read = [&] {
            while (steps.next()) {
            }
        };
        return comm.rank() == 1 ? throws_saying<std::domain_error>("no such file", read)
                                : throws_saying<dp::error>("rank 1: no such file", read);
    });
    CHECK(std::ranges::count(kinds, true) == 3);
}

TEST_CASE("a step costs one collective at most, and under a stride none unless it reads") {
    auto const collectives = [](dp::stream_options const& options, int size) {
        auto const calls_until = [&](std::size_t steps_taken) {
            return dp::testing::try_ranks({.ranks = 3},
                                          [&](dp::any_communicator& comm) {
                                              dp::stream steps(comm, source_of<std::string>(sound_parts()),
                                                               {.size = size, .batches_per_step = 3}, options);
                                              for (std::size_t step = 0; step < steps_taken; ++step) steps.next();
                                          })[0]
                .calls.size();
        };
        return calls_until(4) - calls_until(0);
    };
    CHECK(collectives({.split = dp::stream_split::parts}, 4) == 4);
    CHECK(collectives(strided(), 4) == 1);
    CHECK(collectives(strided(), 256) == 4); // Three windows in each step.
}

TEST_CASE("a forked child keeps the steps that were taken, and leaves its parent's stream alone", "[fork]") {
    std::shared_ptr<std::FILE> file(std::tmpfile(), [](std::FILE* open) { std::fclose(open); });
    for (int number = 0; number < 5000; ++number) std::fwrite(&number, sizeof number, 1, file.get());
    std::fseek(file.get(), 0, SEEK_SET);
    dp::stream_source<int> source{.open = [in = std::move(file)](std::uint64_t) {
        return [in] {
            int number = 0;
            return std::fread(&number, sizeof number, 1, in.get()) == 1 ? std::optional(number) : std::nullopt;
        };
    }};
    auto steps = std::make_unique<dp::stream<int>>(dp::single_communicator(), std::exchange(source, {}),
                                                   dp::batch_options{.size = 2});
    auto const first = steps->next();
    CHECK(result_in_child([&] {
              bool const refuses = throws_saying<dp::config_error>("forked child", [&] { steps->next(); });
              steps.reset();
              auto const anew = read_all({dp::single_communicator(), numbered_parts({3}), {.size = 2}});
              return refuses && first && (*first)[0][1] == 1 && anew.real_records() == std::vector{0, 1, 2};
          }) == 1);
    auto const rest = read_all(std::move(*steps)).real_records();
    CHECK(std::ranges::equal(rest, std::views::iota(2, 5000)));
}
