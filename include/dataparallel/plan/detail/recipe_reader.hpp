#pragma once

// Checks a `run_recipe`, by itself and against a history, and turns it into a stage's.

#include <dataparallel/plan/detail/plan_tables.hpp>
#include <dataparallel/plan/detail/run_history_text.hpp>
#include <dataparallel/plan/detail/source_draws.hpp>
#include <dataparallel/plan/run_recipe.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace dataparallel::detail {

inline run_time time_of(run_point const& point, std::string_view what) {
    if (point.step && point.tokens) fail<config_error>("blend_run: ", what, " has a step and tokens; set one of them");
    if (point.step) return {run_unit::steps, std::min(point.step->value(), max_run_units)};
    return point.tokens ? run_time{run_unit::tokens, std::min(point.tokens->value(), max_run_units)} : run_time();
}

/// Planning no samples makes the planner check its options.
inline stage_batching batching_of(run_recipe const& recipe) {
    stage_batching made;
    plan empty;
    if (auto const* const fixed = std::get_if<batch_options>(&recipe.batching)) {
        if (fixed->groups) fail<config_error>("blend_run: batch cannot have groups here; leave them unset");
        empty = order() | batch(*fixed);
        made = {run_planner::batch, fixed->size, fixed->batches_per_step.value_or(1)};
    } else if (auto const* const whole = std::get_if<steps_options>(&recipe.batching)) {
        empty = order() | steps(column(), *whole);
        made = {whole->tokens ? run_planner::steps_by_tokens : run_planner::steps_by_samples, 1,
                whole->tokens.value_or(whole->samples.value_or(1))};
    } else {
        auto const& packed = std::get<pack_options>(recipe.batching);
        if (packed.groups || packed.oversize == oversize::split)
            fail<config_error>("blend_run: pack cannot have groups or oversize::split here; truncate or skip long "
                               "samples, or set row_length");
        empty = order() | pack(column(), packed);
        made = {run_planner::pack,
                packed.max_tokens,
                packed.batches_per_step.value_or(1),
                0,
                0,
                packed.max_samples,
                packed.multiple_of,
                static_cast<std::uint64_t>(packed.oversize),
                packed.min_length,
                packed.max_length,
                packed.window};
    }
    made.width_is_set = empty.state().width_is_set ? 1 : 0;
    made.tail = static_cast<std::uint64_t>(empty.state().drops_tail ? tail::drop : tail::keep);
    if (recipe.ramp) {
        (void)(empty | ramp(*recipe.ramp));
        made.ramp_start = recipe.ramp->start;
        made.ramp_increment = recipe.ramp->increment;
        made.ramp_every = recipe.ramp->every;
        made.ramp_steps_before = recipe.ramp->steps_before;
    }
    return made;
}

/// Of a source's first `items` items. It reads their lengths, unless those are cached.
inline source_version version_of(order const& all, column const& lengths, std::uint64_t items) {
    source_version version{.items = items, .items_digest = all.source().prefix(items).digest};
    if (lengths.size() == 0) return version;
    order const part = slice(all, 0, items);
    auto const summary = plan_tables(lengths).of(part).get("source-summary-v1", [&] {
        std::uint64_t tokens = 0;
        digest values;
        for_each_block(part.source(), [&](std::span<index> block) {
            lengths.gather(block, "a source's lengths");
            for (std::uint64_t const length : block) {
                tokens = checked_add(tokens, length, "blend_run: the sum of a source's lengths");
                values.add(length);
            }
        });
        return number_list{tokens, values.value() | 1};
    });
    version.tokens = summary[0];
    version.lengths_digest = summary[1];
    return version;
}

class recipe_reader {
public:
    /// Adds the recipe's new sources to `history`, and new versions of the others, for a stage after its last.
    recipe_reader(run_recipe const& given, run_history& history) : given_(given), history_(history) {
        check_shape();
        recipe.seed = given.seed;
        recipe.row_length = given.row_length;
        recipe.overlap = given.row_length == 0 ? 0 : given.overlap.value();
        recipe.batching = batching_of(given);
        recipe.until = time_of(given.until, "until");
        recipe.by_tokens = given.unit == blend_unit::tokens && given.row_length == 0 ? 1 : 0;
        recipe.lanes = given.lanes;
        recipe.buffer = given.buffer;
        read_names();
        for (named_source const& source : given.sources) read_source(source);
        for (std::size_t k = 0; k < given.sources.size(); ++k)
            recipe.weights.push_back(weight_of(k, given.sources[k].weight));
        read_schedule();
    }

    stage_recipe recipe;
    /// For each source of the history.
    std::vector<source_data> data;
    bool changes_sources = false;

private:
    template <class... Parts>
    [[noreturn]] static void refuse(named_source const& source, Parts const&... parts) {
        fail<config_error>("blend_run: the source '", source.name, "' ", parts...);
    }

    void check_shape() const {
        if (given_.sources.empty() || given_.sources.size() > max_blend_sources)
            fail<config_error>("blend_run: there are ", given_.sources.size(), " sources; give from 1 to ",
                               max_blend_sources);
        if (std::max(given_.row_length, given_.overlap) > max_row_length)
            fail<config_error>("blend_run: row_length is ", given_.row_length, " and overlap is ", given_.overlap,
                               "; the limit of each is ", max_row_length);
        if (require_positive(given_.lanes, "blend_run: lanes") > max_order_lanes)
            fail<config_error>("blend_run: lanes is ", given_.lanes, ", past the limit of ", max_order_lanes);
        if (given_.lanes > 1) require_positive(given_.buffer, "blend_run: there are several lanes, but buffer");
        if (!history_.stages.empty() && (history_.stages[0].recipe.row_length == 0) != (given_.row_length == 0))
            fail<checkpoint_error>("blend_run: row_length is ", given_.row_length, " but the run began with ",
                                   history_.stages[0].recipe.row_length, "; a run has rows always or never");
    }

    void read_names() {
        for (named_source const& source : given_.sources) {
            if (source.name.empty())
                fail<config_error>("blend_run: source ", places_.size(), " has no name; give each one");
            if (!places_.try_emplace(source.name, places_.size()).second)
                refuse(source, "is listed twice; give each source its own name");
        }
        recipe.sources.assign(places_.size(), no_limit);
        for (auto const& [name, versions] : history_.sources) {
            if (auto const listed = places_.find(name); listed != places_.end())
                recipe.sources[listed->second] = data.size();
            else
                absent_.push_back(data.size());
            // Items that were just numbered can be made again.
            bool const was_numbered = versions.back().items_digest == order().source().prefix(0).digest;
            data.push_back({name, was_numbered ? std::optional(indices(versions.back().items)) : std::nullopt});
        }
    }

    void read_source(named_source const& source) {
        order const items = source.items ? source.items->kept() : indices(source.lengths.size());
        if (items.source().lanes().lanes > 1 || !items.changes().empty())
            refuse(
                source,
                "has items with lanes or changes of weights; give them plain, and set the recipe's lanes and schedule");
        if (source.lengths.sequences())
            refuse(source, "has samples of several sequences, which only a plain blend takes; use one");
        column const lengths = source.lengths.kept();
        source_version version = version_of(items, lengths, items.size());
        version.identity_digest = digest_of(source.identity);
        version.seed = given_.seed;
        version.block_size = source.block_size;
        std::uint64_t& listed = recipe.sources[recipe.pass_limits.size()];
        recipe.pass_limits.push_back(source.max_passes + 1);
        if (listed == no_limit.value()) {
            require_new(source, version);
            listed = data.size();
            data.emplace_back();
            history_.sources.push_back({source.name, {}});
        }
        data[listed] = {source.name, items, lengths};
        auto& versions = history_.sources[listed].versions;
        if (!versions.empty()) {
            version.stage = versions.back().stage;
            if (version == versions.back()) return;
            require_continued(source, items, version, versions.back());
        }
        version.stage = history_.stages.size();
        versions.push_back(version);
        changes_sources = true;
    }

    /// Under another name, a source would start again.
    void require_new(named_source const& source, source_version const& now) const {
        for (std::size_t const gone : absent_) {
            source_version const& then = history_.sources[gone].versions.back();
            if (now.tokens != 0 && now.lengths_digest == then.lengths_digest && now.items_digest == then.items_digest &&
                now.identity_digest == then.identity_digest)
                fail<checkpoint_error>("blend_run: the new source '", source.name, "' has the lengths of '",
                                       data[gone].name,
                                       "', which is gone; keep the old name or, if it is other data, set its identity");
        }
    }

    static void require_continued(named_source const& source, order const& items, source_version const& now,
                                  source_version const& then) {
        if (now.lengths_digest == 0 && then.lengths_digest != 0 && then.items != 0)
            fail<checkpoint_error>("blend_run: the source '", source.name, "' had lengths, and now has none; give ",
                                   "them, also with weight 0, or leave the source out");
        if (now.items < then.items)
            fail<checkpoint_error>("blend_run: the source '", source.name, "' shrank from ", then.items, " to ",
                                   now.items, " documents; restore it, or list it under a new name to start it again");
        source_version const part = now.items == then.items ? now : version_of(items, source.lengths, then.items);
        char const* what = nullptr;
        if (part.lengths_digest != then.lengths_digest && then.lengths_digest != 0) what = "lengths";
        if (part.items_digest != then.items_digest) what = "items";
        if (now.identity_digest != then.identity_digest) what = "identity";
        if (what != nullptr && then.items != 0)
            fail<checkpoint_error>("blend_run: the source '", source.name, "' was replaced: the ", what,
                                   " of its first ", then.items,
                                   " documents changed; add documents only at its end, or list it under a new name");
    }

    /// The bits of a weight. A source that gets one must be fit to draw from.
    std::uint64_t weight_of(std::size_t place, double weight) const {
        named_source const& source = given_.sources[place];
        if (read_weight(weight, message("blend_run: the source '", source.name, "'"), place).mantissa == 0) return 0;
        source_version const& version = history_.sources[recipe.sources[place]].versions.back();
        if (version.items == 0)
            refuse(source, "is empty but has a positive weight; give it lengths or items, or weight 0");
        bool const counts_tokens = given_.row_length != 0 || recipe.batching.planner != run_planner::batch ||
                                   recipe.by_tokens != 0 || given_.until.tokens ||
                                   (!given_.schedule.empty() && given_.schedule[0].from.tokens);
        if (counts_tokens && version.tokens == 0)
            refuse(source, "has no tokens, which this recipe counts; give its lengths");
        if (std::max(version.items, version.tokens) > max_run_units / 4)
            refuse(source, "is past the limit of ", max_run_units / 4, " documents or tokens");
        if (given_.lanes > 1 && source.block_size == 0)
            refuse(source, "has no block_size, so every lane would read from all of it; set one");
        if (given_.buffer == 0 && source.block_size != 0)
            refuse(source, "has blocks, which would not be shuffled; set the recipe's buffer");
        if (recipe.until.unit == run_unit::none && source.max_passes == no_limit.value())
            refuse(source, "has no max_passes and until is not set, so the run would never end; set one of them");
        return std::bit_cast<std::uint64_t>(weight);
    }

    void read_schedule() {
        for (scheduled_weights const& change : given_.schedule) {
            std::string const what = message("entry ", recipe.schedule.size(), " of the schedule");
            run_time const from = time_of(change.from, what);
            run_time const to = change.to.step || change.to.tokens ? time_of(change.to, what) : from;
            stage_shift const* const before = recipe.schedule.empty() ? nullptr : &recipe.schedule.back();
            if (from.unit == run_unit::none || to.unit != from.unit ||
                (before != nullptr && before->from.unit != from.unit))
                fail<config_error>("blend_run: ", what,
                                   " has no `from`, or another unit; give all times in steps, or all in tokens");
            if (to.value < from.value || (before != nullptr && from.value < before->to))
                fail<config_error>("blend_run: ", what, " is from ", from.value, " to ", to.value,
                                   "; list the times in ascending sequence");
            stage_shift shift{from, to.value, {}, {}};
            std::set<std::size_t> named;
            for (auto const& [name, weight] : change.weights) {
                auto const listed = places_.find(name);
                if (listed == places_.end())
                    fail<config_error>("blend_run: ", what, " names '", name,
                                       "', which is not among the sources; list it, with weight 0 if it comes later");
                if (!named.insert(listed->second).second)
                    fail<config_error>("blend_run: ", what, " names '", name, "' twice; give it one weight");
                shift.sources.push_back(listed->second);
                shift.weights.push_back(weight_of(listed->second, weight));
            }
            recipe.schedule.push_back(std::move(shift));
        }
    }

    run_recipe const& given_;
    run_history& history_;
    /// In the recipe's list.
    std::map<std::string_view, std::size_t> places_;
    /// The history's sources that the recipe lacks.
    std::vector<std::size_t> absent_;
};

} // namespace dataparallel::detail
