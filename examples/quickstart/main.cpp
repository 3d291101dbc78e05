// From a text file to tensors and a training loop. docs/tutorials/first-steps.md walks through it.
//
// Usage: mpirun -n 4 quickstart TEXT_FILE FOLDER [STEPS]
// FOLDER gets the tokens and the saved run. The program stops after STEPS, and the next start goes on from there.

#include <bigram/model.hpp>
#include <bigram/snapshot.hpp>

#include <dataparallel/comm/mpi_backend.hpp>
#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/comm/shm_backend.hpp>
#include <dataparallel/format/lines.hpp>
#include <dataparallel/format/token_store.hpp>
#include <dataparallel/load/feed.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/plan/stats.hpp>

#include <charconv>
#include <iomanip>
#include <iostream>

namespace dp = dataparallel;
namespace fs = std::filesystem;

namespace {

/// Each byte is a token, and a line feed ends the sample.
std::vector<std::uint8_t> tokenise(std::string_view line) {
    std::vector<std::uint8_t> tokens(line.begin(), line.end());
    tokens.push_back('\n');
    return tokens;
}

void show(char const* name, auto const& numbers) {
    std::cout << "  " << std::left << std::setw(10) << name << std::right << std::setw(4) << numbers.size() << " x ";
    for (auto const number : numbers | std::views::take(12)) std::cout << std::setw(5) << number;
    std::cout << (numbers.size() > 12 ? " ...\n" : "\n");
}

void show_tensors(auto const& data) {
    std::cout << "rank 0's first batch packs " << data.shape.sequences << " samples:\n";
    show("tokens", data.tokens);
    show("labels", data.labels);
    show("positions", data.positions);
    show("offsets", data.offsets);
}

void train(dp::any_communicator& comm, fs::path const& text, fs::path const& folder, std::uint64_t stop_after) {
    dp::local_storage const disk({.root = text.parent_path()});
    dp::line_records const lines(comm, disk, {disk.stat(text.filename().string())}, {.directory = folder});
    auto const store = dp::make_token_store(comm, lines, tokenise, {.directory = folder, .key = "bytes-v1"});
    if (store.size() == 0) throw std::runtime_error(text.string() + " has no text");

    auto const plan_of = [&](std::uint64_t epoch) {
        return dp::indices(store.size()) | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::pack(store.lengths(), {.max_tokens = 256, .batches_per_step = 12, .oversize = dp::oversize::split});
    };
    bool const speaks = comm.rank() == 0;
    if (speaks) std::cout << lines.size() << " lines on " << comm.size() << " ranks\n";
    if (speaks) std::cout << "an epoch: " << to_string(dp::stats(plan_of(0))) << '\n';

    dp::mesh const mesh({}, comm);
    bigram_model model(comm, mesh, 256);
    dp::feed_options options{.loader = {.epochs = 2, .data_identity = store.identity()}};

    fs::path const saved_run = folder / "run";
    if (dp::from_rank_zero(comm, [&] { return fs::exists(saved_run); })) {
        snapshot const saved = dp::from_rank_zero(comm, [&] { return read_snapshot(saved_run); });
        model.restore(saved.values);
        options.loader.resume = dp::parse_checkpoint(saved.checkpoint);
    }

    std::uint64_t steps = 0;
    bool is_first = true;
    dp::feed batches(comm, mesh, plan_of, store, options);
    for (auto const& batch : batches) {
        if (speaks && std::exchange(is_first, false)) show_tensors(batch.data);
        model.backward(batch.data.tokens, batch.data.labels, batch.weight);
        if (!batch.ends_step) continue;
        double const loss = model.reduce();
        model.update();
        if (speaks && (batch.step.number % 20 == 0 || batch.ends_epoch))
            std::cout << "epoch " << batch.step.epoch << " step " << batch.step.number << ": loss " << loss << '\n';
        if (++steps == stop_after) break;
    }

    snapshot const now{to_string(batches.checkpoint()), model.state()};
    dp::from_rank_zero(comm, [&] { write_snapshot(saved_run, now); });
    if (speaks) std::cout << "saved the run after " << steps << " more steps\n";
}

std::uint64_t parse_steps(std::string_view text) {
    std::uint64_t steps = 0;
    if (std::from_chars(text.begin(), text.end(), steps).ptr != text.end() || steps == 0)
        throw std::runtime_error("STEPS must be a positive number, and not '" + std::string(text) + "'");
    return steps;
}

} // namespace

int main(int argc, char** argv) try {
    if (argc != 3 && argc != 4) throw std::runtime_error("usage: quickstart TEXT_FILE FOLDER [STEPS]");
    std::uint64_t const stop_after = argc == 4 ? parse_steps(argv[3]) : std::uint64_t{dp::no_limit};

    dp::any_communicator comm = dp::connect({dp::shm_backend(), dp::mpi_backend()});
    dp::run_together(comm, [&] { train(comm, fs::absolute(argv[1]), argv[2], stop_after); });
} catch (std::exception const& problem) {
    std::cerr << "error: " + std::string(problem.what()) + '\n';
    return 1;
}
