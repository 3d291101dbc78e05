// Trains a text classifier on several ranks with dynamic batches. A run that is stopped resumes on any number of ranks
// and ends where an uninterrupted one does.

#include "corpus.hpp"
#include "model.hpp"
#include "saved_run.hpp"

#include <support/progress.hpp>
#include <support/ranks.hpp>

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/testing/laws.hpp>

#include <cinttypes>
#include <cstdio>

namespace {

struct settings {
    std::string data = fortunes_folder;
    std::string state;
    std::uint64_t epochs = 3;
    std::uint64_t max_tokens = 512;
    std::uint64_t stop_after = dp::no_limit;
};

void evaluate(dp::any_communicator& comm, embedding_bag const& model, corpus const& data, dp::order const& held_out) {
    std::vector<double> scores(2); // Loss, and right answers.
    std::vector<double> per_class(data.classes);
    auto const mine = held_out | dp::shard({.rank = comm.rank(), .ranks = comm.size(), .tail = dp::tail::keep});
    for (dp::index const sample : mine) {
        auto const [loss, correct] = model.run(data.texts[sample], data.labels[sample]);
        scores[0] += loss;
        scores[1] += correct ? 1 : 0;
        ++per_class[data.labels[sample]];
    }
    dp::all_reduce(comm, scores, dp::op::sum);
    dp::all_reduce(comm, per_class, dp::op::sum);
    auto const texts = static_cast<double>(held_out.size());
    if (comm.rank() == 0)
        std::printf("  held-out loss %.9f, accuracy %.2f%% (majority class %.2f%%)\n", scores[0] / texts,
                    100 * scores[1] / texts, 100 * std::ranges::max(per_class) / texts);
}

/// Names the data in checkpoints, so that a run does not resume on other texts of the same lengths.
std::string identity_of(corpus const& data) {
    std::vector<std::size_t> numbers = data.labels;
    for (auto const& text : data.texts) numbers.insert(numbers.end(), text.begin(), text.end());
    return std::to_string(dp::testing::fingerprint(numbers));
}

void train(dp::any_communicator& comm, corpus const& data, settings const& with) {
    dp::splits const parts =
        dp::indices(data.texts.size()) | dp::shuffle({.seed = 1}) | dp::split({.train = 9, .validation = 1});
    auto const plan_of = [&](std::uint64_t epoch) {
        return parts.train | dp::shuffle({.seed = 7, .epoch = epoch}) |
               dp::pack(data.lengths,
                        {.max_tokens = with.max_tokens, .batches_per_step = 12, .oversize = dp::oversize::truncate});
    };
    bool const speaks = comm.rank() == 0;
    if (speaks && !data.lone_labels.empty())
        std::printf("labels with only one text, which may be misspelt: %zu, such as '%s'\n", data.lone_labels.size(),
                    data.lone_labels.front().c_str());
    std::string const identity = identity_of(data);
    embedding_bag model(data.words, data.classes);
    std::uint64_t seen = 0; // A digest of which samples came in which step.

    dp::checkpoint at = dp::make_checkpoint(plan_of(0), {.data_identity = identity});
    if (std::filesystem::exists(with.state)) at = load_run(with.state, seen, model);
    dp::check_agreement(comm, dp::to_string(at), "the saved run");
    auto const save = [&] {
        if (!with.state.empty())
            dp::run_together(comm, [&] { dp::on_rank_zero(comm, [&] { save_run(with.state, at, seen, model); }); });
    };

    std::vector<double> gradient(model.weights.size());
    for (std::uint64_t steps_taken = 0; at.epoch < with.epochs;) {
        dp::plan const plan = plan_of(at.epoch);
        dp::plan const rest = plan | dp::resume(at, {.data_identity = identity});
        if (speaks)
            std::printf("epoch %" PRIu64 " from step %" PRIu64 " on %d ranks: %s\n", at.epoch, at.step, comm.size(),
                        dp::to_string(dp::stats(rest)).c_str());
        for (progress_bar bar("training", plan.size(), speaks);
             auto step : rest | dp::deal({.rank = comm.rank(), .ranks = comm.size()})) {
            if (steps_taken++ == with.stop_after) break;
            std::ranges::fill(gradient, 0);
            std::uint64_t seen_here = 0;
            for (auto batch : step) {
                double const weight = batch.is_filler() ? 0 : 1 / static_cast<double>(step.samples());
                for (auto const [sample, offset, length] : batch.pieces()) {
                    model.run(std::span(data.texts[sample]).subspan(offset, length), data.labels[sample], gradient,
                              weight);
                    if (!batch.is_filler())
                        seen_here += dp::sample_key(sample, {.epoch = at.epoch, .draw = step.number()}) >> 32;
                }
            }
            dp::all_reduce(comm, gradient, dp::op::sum);
            seen += dp::all_reduce(comm, seen_here, dp::op::sum);
            model.update(gradient);
            at.step = step.number() + 1;
            bar.show(at.step);
        }
        if (at.step < plan.size()) {
            if (speaks) std::printf("  stopped after step %" PRIu64 " of %" PRIu64 "\n", at.step, plan.size());
            return save();
        }
        evaluate(comm, model, data, parts.validation);
        at = dp::make_checkpoint(plan_of(at.epoch + 1), {.epoch = at.epoch + 1, .data_identity = identity});
        save();
    }
    if (speaks) std::printf("finished %" PRIu64 " epochs; digest of the batches %" PRIx64 "\n", at.epoch, seen);
}

} // namespace

int main(int argc, char** argv) {
    settings with;
    CLI::App app("Trains an embedding-bag text classifier on several ranks.");
    app.option_defaults()->always_capture_default();
    app.add_option("--data", with.data, "A folder of fortune files, or a file of lines 'label<TAB>text'")
        ->check(CLI::ExistingPath);
    app.add_option("--epochs", with.epochs, "Passes over the data")->check(CLI::PositiveNumber);
    app.add_option("--max-tokens", with.max_tokens, "Words in a batch")->check(CLI::PositiveNumber);
    auto* const state = app.add_option("--state", with.state, "Save the run here, and resume it if the file exists");
    app.add_option("--stop-after", with.stop_after, "Stop after this many steps")
        ->check(CLI::NonNegativeNumber)
        ->default_str("")
        ->needs(state);
    rank_runner ranks(app);
    CLI11_PARSE(app, argc, argv);
    return ranks.run([&](dp::any_communicator& comm) {
        corpus const data(std::filesystem::is_regular_file(with.data) ? read_labelled_lines(with.data)
                                                                      : read_fortunes(with.data));
        train(comm, data, with);
    });
}
