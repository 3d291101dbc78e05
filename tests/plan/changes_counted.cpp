// Random changes of a run, checked by a count of every token that knows nothing of passes or stages.

#include "plans.hpp"

#include <dataparallel/plan/blend_run.hpp>

#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace {

struct counted_source {
    length_list lengths;
    /// By document and then token, how often it was given; without rows there is one count for a document.
    std::vector<std::vector<std::uint64_t>> given{};
    /// The steps that held each document.
    std::map<dp::index, std::set<std::uint64_t>> steps{};

    /// The sum of `term(count)`.
    std::uint64_t sum(auto term) const {
        std::uint64_t found = 0;
        for (auto const& counts : given)
            for (std::uint64_t const times : counts) found += term(times);
        return found;
    }

    /// The pass that the last token would be in, if all came in turn.
    std::uint64_t pass() const {
        std::uint64_t const all = sum(std::identity());
        return all == 0 ? 0 : (all - 1) / sum([](std::uint64_t) { return 1U; });
    }

    std::uint64_t lacking(std::uint64_t wanted) const {
        return sum([=](std::uint64_t times) { return wanted - std::min(wanted, times); });
    }
    std::uint64_t beyond(std::uint64_t wanted) const {
        return sum([=](std::uint64_t times) { return times - std::min(wanted, times); });
    }
};

class counted_run {
public:
    explicit counted_run(std::uint64_t seed) : random_(seed), has_rows_(seed % 2 == 0), has_buffers_(seed % 4 >= 2) {
        for (int k = 0; k < 2; ++k) add_source();
        choose_batching();
    }

    void change() {
        for (std::uint64_t edits = 1 + random_.below(3); edits != 0; --edits) {
            dp::named_source& one = recipe_.sources[random_.below(recipe_.sources.size())];
            switch (random_.below(7)) {
            case 0: one.weight = static_cast<double>(1 + random_.below(9)); break;
            case 1: add_source(); break;
            case 2: grow(one, 1 + random_.below(40)); break;
            case 3: std::swap(one, recipe_.sources.front()); break;
            case 4: remove(one); break;
            case 5: recipe_.seed = random_.below(100); break;
            default: choose_batching();
            }
        }
    }

    /// Starts from the checkpoint on some number of ranks, trains for some steps, and stops.
    void train() {
        std::uint64_t const first = saved_ ? saved_->step : 0;
        std::uint64_t const stop = first + random_.below(30);
        recipe_.until = {.step = stop + 1 + random_.below(60)};
        dp::blend_run const run(recipe_, saved_);
        REQUIRE(run.plan().size() == *recipe_.until.step - first);
        std::vector<double> const draws = count_steps(run, stop);
        check_shares(draws);
        // Only windows and buffers mix the end of a pass with the next.
        for (auto const& [name, source] : sources_) {
            CHECK(source.lacking(source.pass()) <= most_held_);
            CHECK(source.beyond(source.pass() + 1) <= most_held_);
        }
        saved_ = dp::parse_checkpoint(dp::to_string(dp::make_checkpoint(run.plan(), {.step = stop})));
        // A restart with the same recipe changes nothing.
        CHECK(fingerprint(dp::blend_run(recipe_, saved_).plan()) == fingerprint(run.plan() | dp::resume(*saved_)));
        last_cut_by_lengths_ = !has_rows_ && !std::holds_alternative<dp::batch_options>(recipe_.batching);
    }

    void check_history() {
        list_all_sources();
        dp::blend_run const run(recipe_, saved_);
        for (auto const& [step, held] : held_) {
            std::multiset<std::pair<std::string, dp::index>> told;
            for (dp::document_use const& use : run.documents_in(step)) told.emplace(use.source, use.document);
            REQUIRE(told == held);
        }
        for (auto& [name, source] : sources_) {
            dp::index const document = random_.below(source.lengths.size());
            CHECK(run.steps_with(name, document) ==
                  index_list(source.steps[document].begin(), source.steps[document].end()));
        }
    }

    /// With every source's passes capped, the run ends with each token given exactly that often.
    void finish() {
        recipe_.until = {};
        for (dp::named_source& source : recipe_.sources) {
            source.weight += 1;
            source.max_passes = sources_[source.name].pass() + (has_buffers_ ? 16 : 2);
        }
        count_steps(dp::blend_run(recipe_, saved_), dp::no_limit);
        for (dp::named_source const& source : recipe_.sources) {
            CHECK(sources_[source.name].beyond(source.max_passes) == 0);
            CHECK(sources_[source.name].lacking(source.max_passes) < std::max<std::uint64_t>(1, recipe_.row_length));
        }
    }

private:
    dp::named_source named(std::string const& name) {
        return {name,
                static_cast<double>(1 + random_.below(9)),
                length_list(sources_[name].lengths),
                {},
                dp::no_limit,
                has_buffers_ ? 5 : 0};
    }

    void add_source() {
        recipe_.sources.insert(recipe_.sources.begin(), named("source " + std::to_string(sources_.size())));
        grow(recipe_.sources.front(), 100 + random_.below(300));
    }

    void list_all_sources() {
        for (auto const& [name, source] : sources_)
            if (std::ranges::count(recipe_.sources, name, &dp::named_source::name) == 0)
                recipe_.sources.push_back(named(name));
    }

    /// New documents join the pass that the source is in.
    void grow(dp::named_source& listed_as, std::uint64_t documents) {
        counted_source& source = sources_[listed_as.name];
        std::uint64_t const passes = source.pass();
        for (; documents != 0; --documents) {
            source.lengths.push_back(static_cast<std::uint32_t>(random_.below(24) + (has_rows_ ? 0 : 1)));
            source.given.emplace_back(has_rows_ ? source.lengths.back() : 1, passes);
        }
        listed_as.lengths = length_list(source.lengths);
    }

    void remove(dp::named_source& source) {
        if (std::ranges::count_if(recipe_.sources, [](auto const& other) { return other.weight > 0; }) < 2) return;
        if (last_cut_by_lengths_)
            source.weight = 0;
        else
            recipe_.sources.erase(recipe_.sources.begin() + (&source - recipe_.sources.data()));
    }

    void choose_batching() {
        recipe_.row_length = has_rows_ ? 3 + random_.below(30) : 0;
        recipe_.overlap = random_.below(2);
        recipe_.lanes = has_buffers_ ? std::uint64_t{1} << random_.below(3) : 1;
        recipe_.buffer = has_buffers_ ? 4 + random_.below(12) : 0;
        std::uint64_t const width = recipe_.lanes * (1 + random_.below(3));
        std::uint64_t window = recipe_.buffer;
        switch (random_.below(recipe_.lanes == 1 ? 4 : 3)) {
        case 0: recipe_.batching = dp::batch_options{.size = 1 + random_.below(4), .batches_per_step = width}; break;
        case 1: recipe_.batching = dp::steps_options{.samples = 2 * width}; break;
        case 2:
            window = 10 + random_.below(30);
            recipe_.batching =
                dp::pack_options{.max_tokens = 40 + random_.below(40), .batches_per_step = width, .window = window};
            break;
        default: recipe_.batching = dp::steps_options{.tokens = 50 + random_.below(100)};
        }
        recipe_.ramp.reset();
        if (random_.below(4) == 0) recipe_.ramp = {.start = recipe_.lanes, .increment = recipe_.lanes, .every = 20};
        held_draws_ = recipe_.lanes * window * 2;
        most_held_ = std::max(most_held_, held_draws_ * std::max<std::uint64_t>(1, recipe_.row_length));
    }

    /// Returns each source's draws.
    std::vector<double> count_steps(dp::blend_run const& run, std::uint64_t stop) {
        std::vector<double> draws(recipe_.sources.size());
        dp::blend_view const mixed = run.blend();
        std::uint64_t const ranks = 1 + random_.below(5);
        for (std::uint64_t rank = 0; rank < ranks; ++rank) {
            for (auto step : run.plan() | dp::deal({.rank = rank, .ranks = ranks})) {
                if (step.number() >= stop) break;
                for (auto batch : step) {
                    for (dp::index const sample : batch.is_filler() ? index_list() : listed(batch)) {
                        auto const [source, item] = mixed.origin(sample);
                        ++draws[source];
                        count_pieces(step.number(), recipe_.sources[source].name,
                                     has_rows_ ? run.rows(source).pieces(item) : std::vector<dp::piece>{{item, 0, 1}});
                    }
                }
            }
        }
        return draws;
    }

    void count_pieces(std::uint64_t step, std::string const& name, std::vector<dp::piece> const& pieces) {
        counted_source& source = sources_[name];
        std::uint64_t tokens = 0;
        for (auto const [document, offset, length] : pieces) {
            if (recipe_.until.step) held_[step].emplace(name, document);
            for (std::uint64_t k = 0; k < length; ++k) {
                if (has_rows_ && tokens++ >= recipe_.row_length) continue; // The overlap is no input.
                ++source.given.at(document).at(offset + k);
                if (k == 0) source.steps[document].insert(step);
            }
        }
        if (has_rows_ && tokens != recipe_.row_length + recipe_.overlap) FAIL("a row has " << tokens << " tokens");
    }

    void check_shares(std::vector<double> const& draws) const {
        double const all = std::accumulate(draws.begin(), draws.end(), 0.0);
        double weights = 0;
        for (dp::named_source const& source : recipe_.sources) weights += source.weight;
        for (std::size_t k = 0; k < draws.size(); ++k) // What is done of an open window is a random part of it.
            CHECK(std::abs(draws[k] - all * recipe_.sources[k].weight / weights) <= 1.7 + 2 * std::sqrt(held_draws_));
    }

    dp::detail::random_stream random_;
    bool has_rows_;
    bool has_buffers_;
    bool last_cut_by_lengths_ = false;
    /// The most draws that the open windows hold now, and the most tokens or documents that they ever held.
    std::uint64_t held_draws_ = 0;
    std::uint64_t most_held_ = 0;
    dp::run_recipe recipe_;
    std::optional<dp::checkpoint> saved_;
    std::map<std::string, counted_source> sources_;
    std::map<std::uint64_t, std::multiset<std::pair<std::string, dp::index>>> held_;
};

} // namespace

TEST_CASE("over random changes no token repeats within a pass, none is passed over, and each phase keeps its shares") {
    for (std::uint64_t seed = 0; seed < 28; ++seed) {
        CAPTURE(seed);
        counted_run run(seed);
        run.train();
        for (std::uint64_t changes = 0; changes <= seed % 10; ++changes) {
            CAPTURE(changes);
            run.change();
            run.train();
        }
        run.check_history();
        run.finish();
    }
}
