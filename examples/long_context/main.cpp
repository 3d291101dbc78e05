// Two trainers whose steps are divided by cost, with a context-parallel size for each sample: texts.hpp and
// rollouts.hpp.
//
//   long_context texts --backend shm                       8 processes
//   long_context texts --steps 5 --save model && long_context texts --resume model --ranks 3 --max-tokens 2048
//   mpirun -n 8 long_context rollouts --max-tokens 64

#include "rollouts.hpp"
#include "texts.hpp"

#include <support/ranks.hpp>

int main(int argc, char** argv) {
    CLI::App app("Trains on samples of very different lengths, in steps that are divided by cost.");
    rank_runner runner(app, 8);
    settings given;
    auto const positive = CLI::Range(1, 1 << 24);
    app.option_defaults()->always_capture_default();
    app.add_option("--max-tokens", given.max_tokens, "Slots of one rank in a batch")->check(positive);
    app.add_option("--max-cp", given.max_cp, "The most ranks that a sample is spread over")->check(positive);
    app.add_option("--steps", given.steps, "Steps to take")->check(positive);
    app.add_option("--record", given.record, "Write each step's loss and gradient into this folder");
    app.add_option("--compare", given.compare, "Fail unless they equal those recorded in this folder");
    app.require_subcommand(1)->fallthrough();

    auto* const texts = app.add_subcommand("texts", "Learn to predict the letters of texts");
    texts->add_option("--text", given.text, "A folder of fortune files")->check(CLI::ExistingDirectory);
    texts->add_option("--every", given.every, "Take one text of so many")->check(positive);
    texts->add_option("--save", given.save, "Write the model and its checkpoint to this file at the end");
    texts->add_option("--resume", given.resume, "Go on from a saved file, on any ranks");
    app.add_subcommand("rollouts", "Learn from rewards, through the online division");
    CLI11_PARSE(app, argc, argv);

    auto* const train = texts->parsed() ? train_on_texts : train_on_rollouts;
    return runner.run([&](dp::any_communicator& comm) { dp::run_together(comm, [&] { train(comm, given); }); });
}
