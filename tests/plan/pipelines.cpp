// Law 7: pipelines that are drawn at random from all pieces keep every law, or are refused with the remedy.

#include "plans.hpp"

#include <support/files.hpp>

#include <dataparallel/load/blended_records.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/load/predict_reads.hpp>
#include <dataparallel/load/row_records.hpp>
#include <dataparallel/plan/stored.hpp>
#include <dataparallel/testing/check_read_once.hpp>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace pipeline_tests {
namespace {

constexpr std::uint64_t block = 10;
constexpr std::uint64_t budget = 48;
/// A document's number among those of all sources is this times its source, plus its number there.
constexpr std::uint64_t source_stride = 10'000;

std::uint64_t length_of(dp::index document) { return 1 + dp::sample_key(document, {}) % 24; }

/// Every token of every document is another.
void append_tokens(dp::piece part, index_list& tokens) {
    for (std::uint64_t k = 0; k < part.length; ++k) tokens.push_back(part.sample * 100 + part.offset + k);
}

struct read_counts {
    std::atomic<std::uint64_t> reads = 0;
    std::atomic<std::uint64_t> records = 0;
};

/// Documents that are stored singly, or in blocks that can only be read whole. Copies count their reads together.
struct documents {
    dp::index first = 0;
    std::uint64_t records = 0;
    std::uint64_t unit_size = 1;
    std::shared_ptr<read_counts> counts;

    std::uint64_t size() const { return records; }
    static dp::record_origin origin(dp::index record) { return {"documents", record}; }
    static std::uint64_t bytes(dp::record_run run) { return 100 * run.size; }
    dp::record_run unit(dp::index record) const {
        dp::index const start = record - record % unit_size;
        return {start, std::min(unit_size, records - start)};
    }
    std::vector<index_list> read(dp::record_run run) const {
        ++counts->reads;
        if (run.size != 0) counts->records += unit(run.end() - 1).end() - unit(run.first).first;
        std::vector<index_list> found(run.size);
        for (dp::index k = 0; k < run.size; ++k)
            append_tokens({first + run.first + k, 0, length_of(first + run.first + k)}, found[k]);
        return found;
    }
};

/// The tokens of each sample of each batch.
using loaded_tokens = std::vector<std::vector<index_list>>;

/// Hides the type of a source.
struct any_loader {
    any_loader() = default;

    template <class Source>
    explicit any_loader(Source const& source)
        : load([source](dp::plan const& plan, dp::loader_options const& options) {
              auto const copy = [](auto const& tokens) { return index_list(tokens.begin(), tokens.end()); };
              loaded_tokens batches;
              dp::loader loader([plan](std::uint64_t) { return plan; }, source, copy, dp::collect, options);
              for (auto& batch : loader) batches.emplace_back(batch.data.begin(), batch.data.end());
              return batches;
          }),
          predict([source](dp::plan const& plan, dp::loader_options const& options) {
              return dp::predict_reads(plan, source, options);
          }) {}

    std::function<loaded_tokens(dp::plan const&, dp::loader_options const&)> load;
    std::function<dp::read_prediction(dp::plan const&, dp::loader_options const&)> predict;
};

/// An order, and what its indices stand for.
struct data_set {
    dp::order samples;
    /// The pieces of documents behind each index.
    std::vector<std::vector<dp::piece>> contents;
    any_loader source;
};

std::vector<index_list> pairs_of(dp::order const& window) {
    std::vector<index_list> batches((window.size() + 1) / 2);
    for (dp::index k = 0; k < window.size(); ++k) batches[k / 2].push_back(window[k]);
    return batches;
}

/// Draws one pipeline, and notes what it must then keep. The same seed draws the same.
class pipeline {
public:
    explicit pipeline(std::uint64_t seed) : random_(seed), seed_(seed), lanes_(2 + random_.below(3)) {}

    std::vector<std::string> pieces;
    data_set data;
    index_list lengths;
    /// The order that the plan was made from.
    dp::order planned;
    std::optional<dp::divide_options> divide;
    /// The samples that were drawn before a change of weights which still binds.
    std::optional<std::set<dp::index>> early;
    /// Whether lanes were asked for that nothing may undo, and whether each block is also used only once.
    bool has_lanes = false;
    bool reads_once = true;
    std::uint64_t shared_blocks = 1;
    std::shared_ptr<read_counts> counts = std::make_shared<read_counts>();
    std::uint64_t unit_size = 1;

    std::uint64_t lanes() const { return lanes_; }
    std::uint64_t below(std::uint64_t limit) { return random_.below(limit); }

    dp::plan draw(std::filesystem::path const& file) {
        unit_size = pick({"single records", "decoded files"}) == "single records" ? 1 : block;
        draw_data();
        for (std::vector<dp::piece> const& parts : data.contents) {
            lengths.push_back(0);
            for (dp::piece const& part : parts) lengths.back() += part.length;
        }
        planned = adapted(data.samples);
        dp::plan plan = planned_from(planned);
        if (maybe("remaining", 5)) {
            planned = dp::remaining(resumed_at(plan, plan.size() / 4), {.partly_done = dp::partly_done::repeat});
            plan = planned_from(planned);
        }
        std::uint64_t const growth = below(6) == 0 ? 1 : lanes_;
        if (maybe("ramp", 4)) plan = plan | dp::ramp({.start = growth, .increment = growth, .every = 3});
        if (maybe("balance", 4)) plan = plan | dp::balance({.window = 1 + below(9)});
        if (maybe("save_plan", 5)) {
            dp::save_plan(plan, file);
            plan = dp::open_plan(file);
        }
        if (maybe("mask_prompts", 5)) plan = plan | dp::mask_prompts(index_list(lengths.size(), 2));
        if (maybe("skip_steps", 5)) plan = plan | dp::skip_steps({.first = plan.size() / 2, .steps = 2});
        if (maybe("divide", has_lanes ? 12 : 2)) divide = {.max_tokens = budget, .max_cp = 1 + below(2)};
        // Dealing and dividing refuse some plans.
        static_cast<void>(divide ? plan | dp::divide(*divide) : plan | dp::deal({.rank = 0, .ranks = 2}));
        return plan;
    }

private:
    std::string pick(std::initializer_list<char const*> names) {
        return pieces.emplace_back(names.begin()[below(names.size())]);
    }

    bool maybe(char const* name, std::uint64_t one_in) {
        if (below(one_in) != 0) return false;
        pieces.emplace_back(name);
        return true;
    }

    dp::order ordered(std::string const& kind, std::uint64_t size) {
        dp::block_shuffle_options blocks{.seed = below(99), .block_size = block, .buffer_blocks = 1 + below(4)};
        has_lanes = kind.ends_with("lanes");
        if (kind == "indices") return dp::indices(size);
        if (kind == "list") return listed(shuffled(size));
        if (kind == "make_order") return dp::make_order(size, [size](dp::index k) { return (k + 7) % size; });
        if (kind == "shuffle") return shuffled(size, seed_);
        if (kind == "torch_shuffle") return dp::indices(size) | dp::torch_shuffle({.seed = seed_});
        if (kind == "weighted") return dp::indices(size) | dp::weighted(random_lengths(size, 5));
        if (kind == "in_lanes") return dp::indices(size) | dp::in_lanes(lanes_);
        if (kind != "block_shuffle") blocks.lanes = lanes_;
        if (kind == "batch_size") blocks.batch_size = 2;
        if (kind == "files in lanes") {
            index_list sizes(size / block, block);
            sizes.push_back(size % block);
            blocks.block_size = 0;
            blocks.block_sizes = std::move(sizes);
        }
        return dp::indices(size) | dp::block_shuffle(blocks);
    }

    void draw_data() {
        std::string const kind = below(2) == 0 ? pick({"blocks in lanes", "files in lanes", "in_lanes"})
                                               : pick({"indices", "list", "make_order", "shuffle", "torch_shuffle",
                                                       "weighted", "block_shuffle", "batch_size"});
        bool const blends = maybe("blend", 2);
        bool const cuts_rows = maybe("concatenate", 3);
        std::uint64_t const passes = cuts_rows && maybe("passes", 3) ? 2 : 1;
        reads_once = passes == 1;
        std::vector<data_set> sets;
        std::vector<documents> stored;
        std::vector<dp::row_records<documents>> rows;
        for (std::uint64_t source = 0; source < (blends ? 2U : 1U); ++source) {
            documents const& own =
                stored.emplace_back(documents{source * source_stride, 300 + below(400), unit_size, counts});
            data_set& set = sets.emplace_back(data_set{ordered(kind, own.size()), {}, {}});
            index_list sizes;
            for (dp::index k = 0; k < own.size(); ++k) sizes.push_back(length_of(own.first + k));
            if (!cuts_rows) {
                for (dp::index k = 0; k < own.size(); ++k) set.contents.push_back({{own.first + k, 0, sizes[k]}});
                set.source = any_loader(own);
                continue;
            }
            dp::token_rows const cut = set.samples | dp::concatenate(sizes, {.length = 20, .passes = passes});
            for (dp::index row = 0; row < cut.size(); ++row)
                for (dp::piece& part : set.contents.emplace_back(cut.pieces(row))) part.sample += own.first;
            set.samples = cut;
            set.source = any_loader(rows.emplace_back(cut, own));
        }
        data = sets[0];
        if (!blends) return;
        dp::blend_view const mixed = blended(sets);
        data.source = any_loader(dp::blended_records(mixed, stored));
        if (cuts_rows) data.source = any_loader(dp::blended_records(mixed, rows));
    }

    dp::blend_view blended(std::vector<data_set> const& sets) {
        bool const repeats = maybe("repeat", 4);
        bool const changes = maybe("changes", 2);
        dp::blend_options options{.seed = seed_,
                                  .size = repeats ? 1500 : 900,
                                  .exhausted = repeats ? dp::exhausted::repeat : dp::exhausted::stop,
                                  .shuffle = below(3) != 0};
        std::uint64_t const change = 60 + below(90);
        if (changes) options.changes = {{change, {1, 2}}};
        dp::blend_view mixed = dp::blend({{sets[0].samples, 3}, {sets[1].samples, changes ? 0.0 : 2.0}}, options);
        reads_once = reads_once && !repeats;
        shared_blocks = changes ? 4 : 2;
        if (changes && !repeats) early.emplace(mixed.begin(), mixed.begin() + static_cast<std::ptrdiff_t>(change));
        data.samples = mixed;
        data.contents.clear();
        for (dp::index k = 0; k < mixed.items(); ++k)
            data.contents.push_back(sets[mixed.origin(k).source].contents[mixed.origin(k).item]);
        return mixed;
    }

    dp::order adapted(dp::order samples) {
        if (maybe("split", 5)) samples = (samples | dp::split({.train = 9, .test = 1})).train;
        if (maybe("make_adaptor", 5))
            samples =
                samples | dp::make_adaptor([](dp::order const& base) { return listed(base | std::views::reverse); });
        if (!maybe("shuffle afterwards", 10)) return samples;
        early.reset();
        return samples | dp::shuffle();
    }

    dp::plan planned_from(dp::order const& samples) {
        std::uint64_t const width = below(12) == 0 ? 5 : lanes_ * (1 + below(2));
        dp::tail const tail = below(4) == 0 ? dp::tail::drop : dp::tail::keep;
        dp::count const window = maybe("window", 4) ? dp::count(20 + below(200)) : dp::no_limit;
        std::string const kind = pick({"batch", "pack", "pack with pieces", "bucket", "bucket with groups",
                                       "bucket_by_cost", "make_planner", "steps", "steps by tokens"});
        if (kind == "batch") return samples | dp::batch(lengths, {.size = 2, .batches_per_step = width, .tail = tail});
        if (kind == "steps") return samples | dp::steps(lengths, {.samples = 4 * width, .tail = tail});
        if (kind == "steps by tokens") return samples | dp::steps(lengths, {.tokens = 200, .tail = tail});
        if (kind == "make_planner")
            return samples |
                   dp::make_planner(lengths, [](dp::order const& part, dp::column const&) { return pairs_of(part); },
                                    {.batches_per_step = width, .tail = tail, .window = window});
        if (kind == "bucket_by_cost")
            return samples |
                   dp::bucket_by_cost({lengths}, [](std::uint64_t size, auto most) { return size * most[0]; },
                                      {.max_cost = budget, .batches_per_step = width, .tail = tail, .window = window});
        if (kind.starts_with("pack"))
            return samples | dp::pack(lengths, {.max_tokens = kind == "pack" ? budget : 16,
                                                .batches_per_step = width,
                                                .tail = tail,
                                                .oversize = dp::oversize::split,
                                                .window = window});
        dp::bucket_options options{
            .max_tokens = budget, .batches_per_step = width, .tail = tail, .min_length = 2, .window = window};
        if (kind != "bucket") options.groups = random_lengths(lengths.size(), 3);
        return samples | dp::bucket(lengths, options);
    }

    dp::detail::random_stream random_;
    std::uint64_t seed_;
    std::uint64_t lanes_;
};

/// Every refusal that a pipeline may meet: what it names, and its remedy.
bool is_known_refusal(std::string const& text) {
    std::map<std::string, std::string> const remedies{{"every rank would read from all", "leave out shuffle"},
                                                      {"batches_per_step is", "make it a multiple"},
                                                      {"but the order has runs of", "make them equal"},
                                                      {"ramp: start is", "make both multiples"},
                                                      {"which steps does not follow", "use batch, bucket or pack"},
                                                      {"divide would have every rank read", "mapped token store"},
                                                      {"keeps groups apart", "use deal"}};
    return std::ranges::any_of(remedies, [&](auto const& entry) {
        return text.find(entry.first) != std::string::npos && text.find(entry.second) != std::string::npos;
    });
}

void check_schedule(dp::plan const& plan, std::set<dp::index> const& early) {
    index_list samples;
    for (index_list const& batch : batches_of(plan)) samples.insert(samples.end(), batch.begin(), batch.end());
    CHECK(std::ranges::is_partitioned(samples, [&](dp::index sample) { return early.contains(sample); }));
}

/// Loads the plan from a checkpoint on, on every rank. The source must be asked for just what was predicted, and
/// with lanes for about what the ranks deliver.
void check_loading(pipeline& drawn, dp::plan const& plan, dp::checkpoint const& at) {
    std::uint64_t const ranks = drawn.has_lanes ? drawn.lanes() : 1 + drawn.below(3);
    std::set<dp::index> blocks;
    std::uint64_t filler_pieces = 0;
    dp::loader_options options{.ranks = ranks, .resume = at, .divide = drawn.divide};
    bool const has_little_room = drawn.below(2) == 0;
    if (has_little_room) options.max_bytes_ahead = 2000 + drawn.below(20'000);
    for (std::uint64_t rank = 0; rank < ranks; ++rank) {
        dp::divide_options rule = drawn.divide.value_or(dp::divide_options());
        rule.rank = rank;
        rule.ranks = ranks;
        dp::plan const rest = plan | dp::resume(at);
        loaded_tokens expected;
        for (dp::step_view const step : drawn.divide ? rest | dp::divide(rule) : rest | dp::deal({rank, ranks})) {
            for (dp::batch_view const batch : step) {
                expected.emplace_back();
                for (dp::index const sample : batch) {
                    expected.back().emplace_back();
                    for (dp::piece const& part : drawn.data.contents[sample]) {
                        append_tokens(part, expected.back().back());
                        blocks.insert(part.sample / block);
                        filler_pieces += batch.is_filler() ? 1U : 0U;
                    }
                }
            }
        }
        options.rank = rank;
        options.workers = drawn.below(3);
        REQUIRE((drawn.data.source.load(plan, options) == expected));
    }
    dp::read_prediction const predicted = drawn.data.source.predict(plan | dp::resume(at), options);
    CHECK(predicted.reads == drawn.counts->reads);
    CHECK(predicted.bytes == documents::bytes({0, drawn.counts->records}));
    if (!drawn.has_lanes || !drawn.reads_once || (has_little_room && plan.state().buffer == 0)) return;
    std::uint64_t const shared = drawn.shared_blocks * (ranks - 1);
    CHECK(drawn.counts->records <= (blocks.size() * 21 / 20 + shared + filler_pieces) * block);
}

TEST_CASE("random pipelines keep every law, or are refused with the remedy") {
    constexpr std::uint64_t rounds = 150;
    scratch_folder const folder;
    std::set<std::string> tried;
    std::set<std::string> accepted;
    std::uint64_t refusals = 0;
    for (std::uint64_t seed = 0; seed < rounds; ++seed) {
        pipeline drawn(seed);
        dp::plan plan;
        std::string refusal;
        try {
            plan = drawn.draw(folder / "plan");
        } catch (dp::config_error const& problem) {
            refusal = problem.what();
        }
        CAPTURE(seed, drawn.pieces, refusal);
        tried.insert(drawn.pieces.begin(), drawn.pieces.end());
        if (!refusal.empty()) {
            CHECK(is_known_refusal(refusal));
            ++refusals;
            continue;
        }
        accepted.insert(drawn.pieces.begin(), drawn.pieces.end());

        dp::testing::check_laws_options const limits{.lengths = drawn.lengths,
                                                     .max_tokens = budget,
                                                     .rank_counts = {1 + drawn.below(5)},
                                                     .divide = drawn.divide};
        CHECK_NOTHROW(check_laws(plan, drawn.planned, limits));
        dp::checkpoint const at = dp::make_checkpoint(plan, {.step = drawn.below(plan.size() / 2 + 1)});
        CHECK(fingerprint(pipeline(seed).draw(folder / "again") | dp::resume(at)) ==
              fingerprint(plan | dp::resume(at)));
        if (drawn.early) check_schedule(plan, *drawn.early);
        if (drawn.has_lanes) CHECK(plan.state().lanes == drawn.lanes());
        if (drawn.has_lanes && drawn.reads_once) {
            index_list blocks;
            for (auto const& parts : drawn.data.contents) blocks.push_back(parts.front().sample / block);
            CHECK_NOTHROW(dp::testing::check_read_once(plan, blocks, {.shared_blocks = drawn.shared_blocks}));
        }
        check_loading(drawn, plan, at);
    }
    CHECK(accepted == tried);
    CHECK((refusals > rounds / 20 && refusals < rounds / 2));
}

} // namespace
} // namespace pipeline_tests
