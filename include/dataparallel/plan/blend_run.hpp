#pragma once

// Needs only the standard library.

#include <dataparallel/plan/checkpoint_text.hpp>
#include <dataparallel/plan/detail/document_steps.hpp>
#include <dataparallel/plan/detail/run_state.hpp>
#include <dataparallel/plan/run_recipe.hpp>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel {

/// What a source will have given by the end of a run, skipped steps included.
struct source_forecast {
    std::string name;
    /// 0 in a run of rows.
    std::uint64_t samples = 0;
    /// Without rows, they are counted by the source's mean length.
    std::uint64_t tokens = 0;
    double passes = 0;
};

/// A line for each source, under a heading.
inline std::string to_string(std::vector<source_forecast> const& sources) {
    std::size_t widest = 6;
    for (source_forecast const& source : sources) widest = std::max(widest, source.name.size());
    bool const has_samples = std::ranges::any_of(sources, &source_forecast::samples);
    auto const cell = [](std::string const& text) {
        return std::string(16 - std::min<std::size_t>(text.size(), 15), ' ') + text;
    };
    auto const line = [&](std::string name, std::string const& samples, std::string const& tokens,
                          std::string const& passes) {
        name.resize(widest, ' ');
        return name + (has_samples ? cell(samples) : "") + cell(tokens) + cell(passes) + '\n';
    };
    std::string text = line("source", "samples", "tokens", "passes");
    for (auto const& [name, samples, tokens, passes] : sources) {
        long long const thousandths = std::llround(std::min(passes, 1e15) * 1000);
        text += line(name, std::to_string(samples), std::to_string(tokens),
                     detail::message(thousandths / 1000, '.', std::to_string(1000 + thousandths % 1000).substr(1)));
    }
    return text;
}

/// A document, or a stretch of one, in a step.
struct document_use {
    std::string source;
    index document = 0;
    /// In tokens. Both are 0 where the lengths are not known.
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    /// The passes over the source before this one.
    std::uint64_t pass = 0;
    /// The batch's place in the whole job's step, and the place of the sample or the row in the batch.
    std::uint64_t batch = 0;
    std::uint64_t entry = 0;

    friend bool operator==(document_use const&, document_use const&) = default;
};

/// A blend of named sources whose recipe may change at every start. Each source goes on with what it has not yet given
/// in its pass. The whole run is one epoch. It is immutable, cheap to copy and safe to read from many threads.
class blend_run {
public:
    /// Goes on from `saved`, a checkpoint of this run, or else starts at step 0. If the recipe is the one that `saved`
    /// was made with, the steps are those of an uninterrupted run. Otherwise it applies from the checkpoint's step on.
    /// Throws `checkpoint_error`, naming the source, if one has shrunk or was replaced. It does not communicate.
    explicit blend_run(run_recipe const& recipe, std::optional<checkpoint> const& saved = std::nullopt)
        : state_(std::make_shared<detail::run_state const>(recipe, saved)) {}

    /// The steps that are neither done nor skipped, with their numbers in the run. Its checkpoints hold the history.
    dataparallel::plan plan() const { return state_->rest(); }

    /// What the plan's indices are of. Its sources are the recipe's, and its items are documents or, in a run of rows,
    /// the numbers of `rows(source)`. Both the indices and those numbers start anew when the recipe changes.
    blend_view blend() const { return state_->present().blend(); }

    /// The rows that the recipe's source number `source` gives under this recipe.
    token_rows rows(count source) const {
        std::vector<token_rows> const& all = state_->present().rows();
        if (all.empty())
            detail::fail<config_error>(
                "blend_run: the run has no rows; set row_length, or read whole documents with blended_records");
        detail::check_positions(source, 1, all.size(), "a recipe's list of sources");
        return all[source];
    }

    /// For each source that the run has ever had, as they first appeared. It reads no data.
    std::vector<source_forecast> forecast() const {
        detail::stage_plan const& present = state_->present();
        detail::stage_draws const& draws = present.draws();
        detail::plan_state const& state = state_->rest().state();
        std::uint64_t const planned = std::max<std::uint64_t>(1, present.planned().state().list->size());
        std::vector<std::uint64_t> const drawn = draws.schedule().draws_before(
            state.context.runs_of ? state.list->samples(0, state.batches)
                                  : static_cast<index>(detail::uint128{draws.size()} * state.batches / planned));
        std::vector<std::uint64_t> units;
        for (detail::source_place const& place : draws.start().sources) units.push_back(place.units_given());
        for (std::size_t k = 0; k < drawn.size(); ++k)
            units[draws.recipe().sources[k]] += drawn[k] * draws.recipe().units_per_draw();
        bool const has_rows = draws.recipe().row_length != 0;
        std::vector<source_forecast> all;
        for (std::size_t k = 0; k < units.size(); ++k) {
            detail::source_place const& place = draws.start().sources[k];
            all.push_back({state_->history().sources[k].name, has_rows ? 0 : units[k],
                           has_rows ? units[k] : place.tokens_in(units[k]), place.passes_in(units[k])});
        }
        return all;
    }

    /// What a step of the whole job held or will hold, also if it is skipped, batch by batch. It reads no tokens.
    std::vector<document_use> documents_in(count step) const {
        detail::check_positions(step, 1, state_->rest().state().steps, "a run");
        auto const stage = state_->stage(state_->stage_of(step));
        step_view const held = stage->planned()[step - stage->draws().stage().first_step];
        std::vector<document_use> uses;
        for (std::uint64_t slot = 0; slot < held.size(); ++slot) {
            batch_view const batch = held[slot];
            for (std::uint64_t entry = 0; entry < batch.size(); ++entry) {
                auto const [number, draw] = stage->draw_of(batch[entry]);
                detail::source_draws const& source = stage->source(number);
                auto const add = [&](piece const& part, std::uint64_t pass) {
                    uses.push_back({source.data().name, part.sample, part.offset, part.length, pass, slot, entry});
                };
                if (source.recipe().row_length != 0) {
                    source.for_each_piece(draw, add);
                } else {
                    piece const kept = batch.has_lengths() ? batch.pieces()[entry] : piece();
                    add({source.document(draw), kept.offset, kept.length}, source.place_of(draw).pass);
                }
            }
        }
        return uses;
    }

    /// The steps before the checkpoint that held some of a document and were not skipped, ascending. A row's overlap
    /// does not count. It reads no tokens; with a buffer or under `pack` it goes through the indices of those steps.
    std::vector<std::uint64_t> steps_with(std::string_view source, count document) const {
        detail::run_history const& history = state_->history();
        auto const named = std::ranges::find(history.sources, source, &detail::source_history::name);
        if (named == history.sources.end())
            detail::fail<config_error>("blend_run: the run has never had a source '", source,
                                       "'; forecast() lists the names");
        std::vector<std::uint64_t> found;
        for (std::size_t k = 0; k < history.stages.size(); ++k) {
            detail::stage_history const& stage = history.stages[k];
            auto const& listed = stage.recipe.sources;
            auto const place = std::ranges::find(listed, static_cast<std::uint64_t>(named - history.sources.begin()));
            if (place == listed.end() || state_->end_of(k) == stage.first_step) continue;
            for (std::uint64_t const step :
                 detail::steps_with_document(*state_->stage(k), state_->end_of(k) - stage.first_step,
                                             static_cast<std::size_t>(place - listed.begin()), document))
                found.push_back(stage.first_step + step);
        }
        detail::plan_state const& state = state_->rest().state();
        std::erase_if(found,
                      [&](std::uint64_t step) { return state.kept_before(step + 1) == state.kept_before(step); });
        std::ranges::sort(found);
        found.erase(std::unique(found.begin(), found.end()), found.end());
        return found;
    }

private:
    std::shared_ptr<detail::run_state const> state_;
};

} // namespace dataparallel
