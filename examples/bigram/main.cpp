// Trains a bigram language model with data, context and tensor parallelism.
//
//   bigram --backend shm                                   8 processes: dp=2 cp=2 tp=2
//   mpirun -n 8 bigram
//   bigram --stop-after 20 --save model && bigram --resume model --ranks 4 --cp 4 --tp 1

#include "corpus.hpp"
#include "model.hpp"
#include "snapshot.hpp"

#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/load/feed.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/pack.hpp>

#include <support/ranks.hpp>

namespace {

struct settings {
    int cp = 2;
    int tp = 2;
    bool one_per_cp_group = false;
    bool contiguous = false;
    bool by_row = false;
    corpus_options corpus;
    std::uint64_t seed = 7;
    std::uint64_t epochs = 2;
    std::uint64_t max_tokens = 2048;
    std::uint64_t batches_per_step = 4;
    /// It is part of the plan, so one that suits several meshes lets a run move among them.
    std::uint64_t multiple_of = 8;
    std::uint64_t stop_after = dp::no_limit;
    std::filesystem::path save;
    std::filesystem::path resume;
    std::filesystem::path record;
    std::filesystem::path compare;
};

/// Records the step's gradient and loss, or compares them with those of an earlier run.
void audit(dp::any_communicator& comm, settings const& given, snapshot step, double loss) {
    step.values.push_back(loss);
    auto const at = dp::parse_checkpoint(step.checkpoint);
    std::string const name = std::to_string(at.epoch) + '-' + std::to_string(at.step);
    if (!given.record.empty()) dp::from_rank_zero(comm, [&] { write_snapshot(given.record / name, step); });
    if (!given.compare.empty()) dp::run_together(comm, [&] { require_equal(step, given.compare / name); });
}

/// Ends a step whose batches have all gone through the model.
void finish_step(dp::any_communicator& comm, settings const& given, bigram_model& model, dp::fed_step const& step,
                 dp::checkpoint const& after) {
    double const loss = model.reduce();
    if (!given.record.empty() || !given.compare.empty()) audit(comm, given, {to_string(after), model.gradient()}, loss);
    model.update();
    if (comm.rank() == 0)
        std::printf("epoch %ju step %3ju: %ju targets, loss %.6f\n", std::uintmax_t{step.epoch},
                    std::uintmax_t{after.step}, std::uintmax_t{step.targets},
                    loss * step.denominator / static_cast<double>(std::max<std::uint64_t>(1, step.targets)));
}

void train(dp::any_communicator& comm, settings const& given) {
    dp::mesh const mesh({.cp = given.cp, .tp = given.tp, .ownership = {.one_per_cp_group = given.one_per_cp_group}},
                        comm);
    if (comm.rank() == 0) std::printf("%s\n", to_string(mesh).c_str());

    bigram_model model(comm, mesh, given.corpus.vocabulary);
    // An epoch's last step is short. With the mean step as the denominator, its targets weigh as much as all others.
    dp::feed_options options{.loader = {.epochs = given.epochs},
                             .cp = {.split = given.contiguous ? dp::cp_split::contiguous : dp::cp_split::zigzag,
                                    .scope = given.by_row ? dp::cp_scope::row : dp::cp_scope::sequence},
                             .denominator = dp::loss_denominator::mean_targets};
    if (!given.resume.empty()) {
        auto const saved = dp::from_rank_zero(comm, [&] { return read_snapshot(given.resume); });
        model.restore(saved.values);
        options.loader.resume = dp::parse_checkpoint(saved.checkpoint);
    }

    auto const open = [&](dp::any_communicator& owners) { return open_corpus(owners, given.corpus); };
    auto const plan_of = [&](token_files const& files, std::uint64_t epoch) {
        return dp::indices(files.size()) | dp::shuffle({.seed = given.seed, .epoch = epoch}) |
               dp::pack(files.lengths(), {.max_tokens = given.max_tokens,
                                          .multiple_of = given.multiple_of,
                                          .batches_per_step = given.batches_per_step,
                                          .oversize = dp::oversize::split});
    };
    dp::feed batches(comm, mesh, plan_of, open, options);

    std::uint64_t steps = 0;
    for (auto const& batch : batches) {
        model.backward(batch.data.tokens, batch.data.labels, batch.weight);
        if (!batch.ends_step) continue;
        finish_step(comm, given, model, batch.step, batches.checkpoint());
        if (++steps == given.stop_after) break;
    }

    if (given.save.empty()) return;
    snapshot const saved{to_string(batches.checkpoint()), model.state()};
    dp::from_rank_zero(comm, [&] { write_snapshot(given.save, saved); });
}

} // namespace

int main(int argc, char** argv) {
    CLI::App app("Trains a bigram language model with data, context and tensor parallelism.");
    rank_runner runner(app, 8);
    settings given;
    auto const add_count = [&](char const* name, auto& value, char const* meaning, int most = 1 << 24) {
        return app.add_option(name, value, meaning)->check(CLI::Range(1, most));
    };
    app.option_defaults()->always_capture_default();
    add_count("--cp", given.cp, "Context-parallel ranks");
    add_count("--tp", given.tp, "Tensor-parallel ranks; the rest are data-parallel");
    app.add_flag("--one-per-cp-group", given.one_per_cp_group, "One loader for a whole context-parallel group");
    app.add_flag("--contiguous", given.contiguous, "Contiguous slices, in place of a zigzag");
    app.add_flag("--by-row", given.by_row, "Slice the whole row, in place of each sequence");
    app.add_option("--text", given.corpus.text, "A folder of fortune files")->check(CLI::ExistingDirectory);
    app.add_option("--cache", given.corpus.cache, "Where the tokens are kept");
    add_count("--vocabulary", given.corpus.vocabulary, "Number of tokens", 4096);
    add_count("--every", given.corpus.every, "Take one text of so many");
    app.add_option("--seed", given.seed, "Of the shuffle");
    add_count("--epochs", given.epochs, "Passes over the text");
    add_count("--max-tokens", given.max_tokens, "Slots in a batch");
    add_count("--batches-per-step", given.batches_per_step, "Batches in a step of the whole job");
    add_count("--multiple-of", given.multiple_of, "What lengths are rounded up to");
    add_count("--stop-after", given.stop_after, "Steps to take")->default_str("all");
    app.add_option("--save", given.save, "Write the model and its checkpoint to this file at the end");
    app.add_option("--resume", given.resume, "Go on from a saved file, on any mesh");
    app.add_option("--record", given.record, "Write each step's loss and gradient into this folder");
    app.add_option("--compare", given.compare, "Fail unless they equal those recorded in this folder");
    CLI11_PARSE(app, argc, argv);
    return runner.run([&](dp::any_communicator& comm) { train(comm, given); });
}
