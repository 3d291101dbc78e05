// The loader, build_once and the peer cache on thread ranks, under ThreadSanitizer, which fails the program if it sees
// a race. The first run ends in an exception, and the second resumes it.

#include "trainer.hpp"

#include <dataparallel/testing/memory_storage.hpp>
#include <dataparallel/testing/thread_ranks.hpp>
#include <support/files.hpp>

#include <iostream>

namespace {

/// Ranks read, hold, announce and publish the same names at once. Returns the number of wrong results.
int share_names(std::filesystem::path const& folder, dp::peer_placement placement) {
    dp::testing::memory_storage source;
    std::array<std::string, 3> const names{"small", "large", "made"};
    auto const content_of = [](std::string const& name) { return std::string(name == "large" ? 100 : 30, name[0]); };
    for (auto const& name : std::span(names).first(2)) source.write(name, content_of(name));
    std::atomic<int> wrong = 0;
    dp::testing::run_ranks(4, [&](dp::any_communicator& comm) {
        dp::peer_cache cache(comm, source,
                             {.directory = folder / std::to_string(comm.rank() / 2),
                              .capacity = 600,
                              .placement = placement,
                              .keep_remote = true,
                              .chunk_bytes = 10});
        auto const made = content_of("made");
        for (int round = 0; round < 20; ++round) {
            cache.publish("made", std::as_bytes(std::span(made)));
            for (auto const& name : names) {
                std::string bytes(content_of(name).size(), '\0');
                cache.read(name, 0, std::as_writable_bytes(std::span(bytes)));
                wrong += bytes != content_of(name);
                if (name == "made") continue;
                auto const held = cache.hold(name);
                wrong += read_file(cache.hold(name, {.local_file = true}).path()) != bytes;
                if (round % 4 == comm.rank()) cache.announce(name);
            }
        }
        cache.close();
    });
    return wrong;
}

} // namespace

int main() {
    scratch_folder const folder;
    auto const run = [&](int ranks, fault const& planned, dp::peer_placement placement) {
        fault_progress progress{};
        auto const outcomes = dp::testing::try_ranks({.ranks = ranks}, [&](dp::any_communicator& comm) {
            dp::run_together(
                comm, [&] { trainer::train(comm, folder.path(), {planned, comm.rank(), progress}, placement, true); });
        });
        return std::ranges::count_if(outcomes, [](auto const& outcome) { return outcome.ok(); });
    };
    auto const before = run(6, {.kind = fault_kind::exception, .rank = 2, .moment = 60}, dp::peer_placement::home);
    auto const after = run(4, {}, dp::peer_placement::first_reader);
    auto const once = std::ranges::count(trainer::model::load(folder.path()).counts, 1);
    std::cout << before << " ranks missed the fault, " << after << " resumed, " << once << " samples came once\n";
    int const wrong = share_names(folder / "shared", dp::peer_placement::home) +
                      share_names(folder / "shared", dp::peer_placement::first_reader);
    std::cout << wrong << " reads of shared names were wrong\n";
    return wrong == 0 && before == 0 && after == 4 && once == trainer::epochs * trainer::samples ? 0 : 1;
}
