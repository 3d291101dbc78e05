// Trains a bigram language model with data, context and tensor parallelism.
//
//   bigram --backend shm                                   8 processes: dp=2 cp=2 tp=2
//   mpirun -n 8 bigram
//   bigram --stop-after 20 --save model && bigram --resume model --ranks 4 --cp 4 --tp 1

#include "feeder.hpp"
#include "model.hpp"
#include "snapshot.hpp"

#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/collate/loss.hpp>
#include <dataparallel/comm/rank_zero.hpp>
#include <dataparallel/mesh/owners.hpp>
#include <dataparallel/mesh/sharing.hpp>

#include <support/ranks.hpp>

namespace {

struct settings {
    int cp = 2;
    int tp = 2;
    bool one_per_cp_group = false;
    bool contiguous = false;
    bool by_row = false;
    corpus_options corpus;
    feed_options feed;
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
void finish_step(dp::any_communicator& comm, settings const& given, bigram_model& model, micro_batch const& last) {
    double const loss = model.reduce();
    if (!given.record.empty() || !given.compare.empty()) audit(comm, given, {last.checkpoint, model.gradient()}, loss);
    model.update();
    auto const at = dp::parse_checkpoint(last.checkpoint);
    if (comm.rank() == 0)
        std::printf("epoch %ju step %3ju: %ju targets, loss %.6f\n", std::uintmax_t{at.epoch}, std::uintmax_t{at.step},
                    std::uintmax_t{last.step_targets}, loss);
}

void train(dp::any_communicator& comm, settings const& given) {
    dp::mesh const mesh({.cp = given.cp, .tp = given.tp, .ownership = {.one_per_cp_group = given.one_per_cp_group}},
                        comm);
    dp::cp_options const slicing{.split = given.contiguous ? dp::cp_split::contiguous : dp::cp_split::zigzag,
                                 .scope = given.by_row ? dp::cp_scope::row : dp::cp_scope::sequence};
    // The multiple is part of the plan, so it is an option: one that suits several meshes lets a run move among them.
    if (given.feed.multiple_of % mesh.multiple_of(slicing) != 0)
        throw dp::config_error("this mesh needs a --multiple-of that " + std::to_string(mesh.multiple_of(slicing)) +
                               " divides");
    if (comm.rank() == 0) std::printf("%s\n", to_string(mesh).c_str());

    bigram_model model(comm, mesh, given.corpus.vocabulary);
    snapshot saved;
    if (!given.resume.empty()) {
        saved = dp::from_rank_zero(comm, [&] { return read_snapshot(given.resume); });
        model.restore(saved.values);
    }

    auto loader = dp::open_on_owners(comm, mesh, [&](dp::any_communicator& owners) {
        return feeder(open_corpus(owners, given.corpus), given.feed, mesh.data_shard(), saved.checkpoint);
    });
    auto const load = [&](micro_batch& next) { return loader && loader->next(next); };

    dp::sharing_group peers(comm, mesh);
    micro_batch batch;
    dp::token_batch<std::int32_t> slice;
    for (std::uint64_t steps = 0; steps < given.stop_after && peers.next(batch, load);) {
        dp::cp_slice(batch.whole, slice, mesh.cp_shard(), slicing);
        model.backward(slice, dp::loss_weight(slice.shape, batch.step_targets, {.averaged_over = model.replicas()}));
        if (batch.checkpoint.empty()) continue;
        finish_step(comm, given, model, batch);
        saved.checkpoint = batch.checkpoint;
        ++steps;
    }

    if (given.save.empty()) return;
    saved.values = model.state();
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
    app.add_option("--seed", given.feed.seed, "Of the shuffle");
    add_count("--epochs", given.feed.epochs, "Passes over the text");
    add_count("--max-tokens", given.feed.max_tokens, "Slots in a batch");
    add_count("--batches-per-step", given.feed.batches_per_step, "Batches in a step of the whole job");
    add_count("--multiple-of", given.feed.multiple_of, "What lengths are rounded up to");
    add_count("--stop-after", given.stop_after, "Steps to take")->default_str("all");
    app.add_option("--save", given.save, "Write the model and its checkpoint to this file at the end");
    app.add_option("--resume", given.resume, "Go on from a saved file, on any mesh");
    app.add_option("--record", given.record, "Write each step's loss and gradient into this folder");
    app.add_option("--compare", given.compare, "Fail unless they equal those recorded in this folder");
    CLI11_PARSE(app, argc, argv);
    return runner.run([&](dp::any_communicator& comm) { train(comm, given); });
}
