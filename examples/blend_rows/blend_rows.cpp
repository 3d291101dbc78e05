// The GPT recipe on real text, with bytes as tokens, in a run that changes on the way: it adds a source, doubles its
// rows and anneals. Every start runs the same code on another number of ranks. It fails if any token comes twice within
// its source's first pass. docs/tutorials/pretraining.md walks through it.
//
// Usage: blend_rows [MIXTURE.svg]

#include "mixture_picture.hpp"

#include <bigram/model.hpp>
#include <bigram/snapshot.hpp>
#include <support/fortunes.hpp>

#include <dataparallel/load/blended_rows.hpp>
#include <dataparallel/load/feed.hpp>
#include <dataparallel/records/computed_records.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <fstream>
#include <iostream>
#include <map>
#include <set>
#include <tuple>

namespace dp = dataparallel;

namespace {

using text_records = dp::computed_records<std::vector<std::uint8_t>>;
using corpus = std::map<std::string, std::vector<std::string>>;

dp::named_source source_of(corpus const& texts, std::string const& name, double weight) {
    return {name, weight, texts.at(name) | std::views::transform(&std::string::size)};
}

text_records records_of(std::vector<std::string> const& documents) {
    return {documents.size(),
            [&documents](dp::index k) { return std::vector<std::uint8_t>(documents[k].begin(), documents[k].end()); }};
}

/// One start of the job, the first or any later one. It stops before step `stop`, and returns the run there.
snapshot train(dp::any_communicator& comm, corpus const& texts, dp::run_recipe const& recipe,
               std::optional<snapshot> const& saved, std::uint64_t stop) {
    dp::mesh const mesh({}, comm);
    bigram_model model(comm, mesh, 256);
    if (saved) model.restore(saved->values);

    dp::blend_run const run(recipe, saved ? std::optional(dp::parse_checkpoint(saved->checkpoint)) : std::nullopt);
    if (comm.rank() == 0)
        std::cout << "From step " << run.plan()[0].number() << " on " << comm.size() << " ranks, with rows of "
                  << recipe.row_length << ". By the end:\n"
                  << to_string(run.forecast());

    std::vector<text_records> sources;
    sources.reserve(recipe.sources.size());
    for (dp::named_source const& source : recipe.sources) sources.push_back(records_of(texts.at(source.name)));
    auto const plan_of = [&](std::uint64_t) { return run.plan(); };
    dp::feed batches(comm, mesh, plan_of, dp::blended_rows(run, sources),
                     dp::collate_tokens<>{{.drop_last_token = true}});
    double loss = 0;
    for (auto const& batch : batches) {
        model.backward(batch.data.tokens, batch.data.labels, batch.weight);
        if (!batch.ends_step) continue;
        loss = model.reduce();
        model.update();
        if (batch.step.number + 1 == stop) break;
    }
    if (comm.rank() == 0) std::cout << "Stopped before step " << stop << ", with a loss of " << loss << ".\n\n";
    return {to_string(batches.checkpoint()), model.state()};
}

/// From the history alone: each step's tokens by source. It counts those that came before in `repeats`.
mixture read_history(dp::blend_run const& run, std::uint64_t steps, std::uint64_t& repeats) {
    mixture found;
    std::set<std::tuple<std::string, dp::index, std::uint64_t>> seen;
    for (dp::source_forecast const& source : run.forecast())
        found.sources.push_back({source.name, std::vector<double>(steps)});
    for (std::uint64_t step = 0; step < steps; ++step) {
        std::vector<dp::document_use> uses = run.documents_in(step);
        for (std::size_t k = 0; k < uses.size(); ++k) {
            dp::document_use const& use = uses[k];
            // A row's last token is only a label.
            bool const ends_row =
                k + 1 == uses.size() || uses[k + 1].batch != use.batch || uses[k + 1].entry != use.entry;
            std::uint64_t const inputs = use.length - (ends_row ? 1 : 0);
            std::ranges::find(found.sources, use.source, &mixture::source::name)->tokens[step] +=
                static_cast<double>(inputs);
            for (std::uint64_t token = 0; token < inputs && use.pass == 0; ++token)
                if (!seen.emplace(use.source, use.document, use.offset + token).second) ++repeats;
        }
    }
    return found;
}

} // namespace

int main(int argc, char** argv) try {
    corpus texts;
    for (labelled_text const& fortune : read_fortunes()) texts[fortune.label].push_back(fortune.text);

    // In a real run, each of these is a job that reads the saved run from a file and writes it back.
    std::optional<snapshot> saved;
    auto const start_job = [&](dp::run_recipe const& present, int ranks, std::uint64_t stop) {
        std::optional<snapshot> const before = saved;
        dp::testing::run_ranks(ranks, [&](dp::any_communicator& comm) {
            snapshot after = train(comm, texts, present, before, stop);
            if (comm.rank() == 0) saved = std::move(after);
        });
    };

    dp::run_recipe recipe{.sources = {source_of(texts, "computers", 0.6), source_of(texts, "people", 0.4)},
                          .seed = 7,
                          .row_length = 32,
                          .batching = dp::batch_options{.size = 4, .batches_per_step = 12},
                          .ramp = dp::ramp_options{.start = 3, .increment = 3, .every = 5},
                          .until = {.step = 120}};
    start_job(recipe, /*ranks=*/4, /*stop=*/40);

    recipe.sources.insert(recipe.sources.begin(), source_of(texts, "science", 0.25));
    start_job(recipe, /*ranks=*/3, /*stop=*/80);

    recipe.row_length = 64;
    recipe.until = {.step = 160};
    recipe.sources.push_back(source_of(texts, "literature", 0));
    recipe.schedule = {{.from = {.step = 110},
                        .to = {.step = 150},
                        .weights = {{"computers", 0.1}, {"people", 0.1}, {"science", 0.4}, {"literature", 0.4}}}};
    start_job(recipe, /*ranks=*/2, /*stop=*/160);

    if (!saved) throw dp::error("no job saved a checkpoint");
    dp::checkpoint const at = dp::parse_checkpoint(saved->checkpoint);
    dp::blend_run const run(recipe, at);
    std::uint64_t repeats = 0;
    mixture history = read_history(run, at.step, repeats);
    history.events = {{40, "a source is added"}, {80, "the rows double"}, {110, "annealing"}};
    dp::document_use const first = run.documents_in(100).front();
    std::cout << "Step 100 began with document " << first.document << " of " << first.source
              << ", which was used in steps";
    for (std::uint64_t const step : run.steps_with(first.source, first.document)) std::cout << ' ' << step;
    std::cout << ".\nThe checkpoint has " << to_string(at).size() << " bytes. " << repeats
              << " tokens repeated within a first pass.\n";

    if (argc > 1 && !(std::ofstream(argv[1]) << mixture_picture(history) << std::flush))
        throw std::runtime_error(std::string("cannot write ") + argv[1]);
    return repeats == 0 && at.step == 160 ? 0 : 1;
} catch (std::exception const& problem) {
    std::cerr << "error: " << problem.what() << '\n';
    return 1;
}
