// Spans, sequences and further columns together, against a slot-by-slot model.

#include "corpus.hpp"

#include <dataparallel/collate.hpp>
#include <dataparallel/collate/online.hpp>
#include <dataparallel/order.hpp>
#include <dataparallel/plan.hpp>
#include <dataparallel/testing/laws.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <random>

namespace structured {
namespace {

using length_lists = std::vector<std::vector<std::size_t>>;
using floats = std::vector<float>;

struct sample {
    ints tokens;
    std::vector<std::size_t> lengths;
    std::vector<bool> is_trained;
    floats values;
    std::vector<std::int16_t> ranks;
    double weight = 0;
};

struct data_set {
    data_set(std::size_t size, std::size_t most_sequences, std::mt19937& random) {
        for (std::size_t number = 0; number < size; ++number) {
            sample& made = samples.emplace_back(sample{{}, {}, {}, {}, {}, static_cast<double>(number)});
            for (std::size_t left = 1 + random() % most_sequences; left != 0; --left) {
                made.lengths.push_back(random() % 12);
                made.ranks.push_back(static_cast<std::int16_t>(random() % 100));
                for (std::size_t k = 0; k < made.lengths.back(); ++k) {
                    made.tokens.push_back(static_cast<std::int32_t>(1 + random() % 9));
                    made.is_trained.push_back(random() % 3 != 0);
                    made.values.push_back(static_cast<float>(random() % 1000));
                }
            }
            lengths.push_back(made.lengths);
            sums.push_back(made.tokens.size());
            spans.push_back(dp::spans_from_mask(made.is_trained));
            std::ranges::reverse(spans.back());
        }
    }

    std::vector<sample> samples;
    length_lists lengths;
    std::vector<std::size_t> sums;
    std::vector<std::vector<dp::token_span>> spans;
};

/// What a batch must hold, from the samples and its pieces alone.
struct model {
    model(dp::batch_view const& batch, std::vector<sample> const& samples, dp::collate_options const& options) {
        struct row {
            sample const* of;
            std::size_t first, end;
        };
        std::vector<row> rows;
        std::size_t const dropped = options.drop_last_token ? 1 : 0;
        auto const inputs = [&](row const& one) { return std::max(one.end - one.first, dropped) - dropped; };
        std::size_t longest = 0;
        for (dp::piece const part : batch.pieces()) {
            sample const& from = samples[part.sample];
            std::size_t start = 0;
            for (std::size_t const length : from.lengths) {
                auto const within = [&](std::size_t at) {
                    return std::clamp(at, part.offset, part.offset + part.length);
                };
                rows.push_back({&from, within(start), within(start + length)});
                longest = std::max(longest, inputs(rows.back()));
                start += length;
            }
            ranks.insert(ranks.end(), from.ranks.begin(), from.ranks.end());
            weights.push_back(from.weight);
            sample_offsets.push_back(static_cast<std::int32_t>(rows.size()));
        }
        for (row const& one : rows) {
            std::size_t slots = batch.layout() == dp::batch_layout::packed ? inputs(one) : longest;
            while (slots % batch.multiple_of() != 0) ++slots;
            for (std::size_t at = one.first; at < one.first + slots; ++at) {
                bool const is_input = at < one.first + inputs(one);
                bool const has_next = at + 1 < one.end;
                bool const is_target = has_next && one.of->is_trained[at + 1] &&
                                       !(options.mask_end_of_document && one.of->tokens[at] == options.end_of_document);
                tokens.push_back(is_input ? one.of->tokens[at] : 0);
                labels.push_back(is_target ? one.of->tokens[at + 1] : ignored);
                by_token.push_back(is_input ? one.of->values[at] : -1);
                by_label.push_back(has_next ? one.of->values[at + 1] : 0);
                flags.push_back(is_input && one.of->is_trained[at]);
                targets += is_target ? 1 : 0;
            }
        }
    }

    ints tokens, labels, sample_offsets{0};
    floats by_token, by_label;
    std::vector<bool> flags;
    std::vector<std::int16_t> ranks;
    std::vector<double> weights;
    std::uint64_t targets = 0;
};

void collate_all(dp::batch_view const& batch, std::vector<sample> const& samples, batch32& out) {
    dp::collate(batch, lookup_in(samples), out, {}, dp::per_token("flag", &sample::is_trained),
                dp::per_token("by token", &sample::values, -1), dp::per_label("by label", &sample::values),
                dp::per_sequence("rank", &sample::ranks), dp::per_sample("weight", &sample::weight));
}

/// Returns the batch's targets.
std::uint64_t check_batch(dp::batch_view const& batch, std::vector<sample> const& samples, batch32& out) {
    model const wanted(batch, samples, {});
    collate_all(batch, samples, out);
    REQUIRE((out.tokens == wanted.tokens && out.labels == wanted.labels));
    REQUIRE((out.shape.targets == wanted.targets && batch.targets() == wanted.targets));
    REQUIRE((batch.padded_tokens() == wanted.tokens.size() && batch.sequences() == wanted.ranks.size()));
    REQUIRE((batch.tokens() == out.shape.tokens && batch.longest() == out.shape.longest));
    REQUIRE(out.sample_offsets == (batch.context().sequences ? wanted.sample_offsets : ints()));
    REQUIRE(std::ranges::equal(out.column<bool>("flag"), wanted.flags));
    REQUIRE(std::ranges::equal(out.column<float>("by token"), wanted.by_token));
    REQUIRE(std::ranges::equal(out.column<float>("by label"), wanted.by_label));
    REQUIRE(std::ranges::equal(out.column<std::int16_t>("rank"), wanted.ranks));
    REQUIRE(std::ranges::equal(out.column<double>("weight"), wanted.weights));

    batch32 slice;
    dp::cp_slice(out, slice, batch.cp_shard());
    floats part(slice.tokens.size());
    dp::cp_slice(wanted.by_label, out.padded_offsets, part, batch.cp_shard());
    REQUIRE(std::ranges::equal(slice.column<float>("by label"), part));
    REQUIRE(std::ranges::equal(slice.column<double>("weight"), wanted.weights));
    REQUIRE(slice.sample_offsets == out.sample_offsets);
    return wanted.targets;
}

void check_plan(dp::plan const& plan, std::vector<sample> const& samples, std::uint64_t max_tokens) {
    batch32 out;
    std::uint64_t all = 0;
    for (auto const step : plan) {
        std::uint64_t targets = 0;
        for (auto const batch : step) {
            targets += check_batch(batch, samples, out);
            REQUIRE(out.tokens.size() <= max_tokens);
        }
        REQUIRE(step.targets() == targets);
        all += targets;
    }
    CHECK((all != 0 && dp::stats(plan).targets == all));
}

} // namespace

TEST_CASE("a preference pair is one sample of two sequences, each aligned and masked for itself") {
    dp::column const lengths = dp::sequence_lengths(length_lists{{5, 7}});
    auto const plan_of = [&](std::uint64_t budget, dp::oversize choice = dp::oversize::error) {
        return dp::indices(1) | dp::pack(lengths, {.max_tokens = budget, .multiple_of = 4, .oversize = choice});
    };
    dp::plan const plan = plan_of(16) | dp::train_on(std::vector<std::vector<dp::token_span>>{{{2, 3}, {8, 4}}});
    dp::batch_view const batch = plan[0][0];
    CHECK((plan.size() == 1 && batch.size() == 1 && batch.sequences() == 2));
    CHECK((batch.tokens() == 12 && batch.padded_tokens() == 16 && dp::cost::quadratic(batch) == 128U));
    CHECK(dp::sequence_spans(batch, 0) == std::vector<dp::token_span>{{0, 5}, {5, 7}});
    batch32 out;
    dp::collate(batch, counting({12}), out);
    constexpr std::int32_t x = ignored;
    CHECK(out.tokens == ints{10, 11, 12, 13, 14, 0, 0, 0, 15, 16, 17, 18, 19, 20, 21, 0});
    CHECK(out.labels == ints{x, 12, 13, 14, x, x, x, x, x, x, 18, 19, 20, 21, x, x});
    CHECK((out.offsets == ints{0, 5, 12} && out.sample_offsets == ints{0, 2}));

    CHECK_THROWS_WITH(plan_of(15), says("the sequences of sample 0 take 16 slots but at most 12"));
    CHECK(dp::stats(plan_of(15, dp::oversize::skip)).skipped_tokens == 12);
    CHECK_THROWS_WITH(plan_of(16, dp::oversize::split), says("set oversize to error or skip"));
    CHECK_THROWS_WITH(plan | dp::divide({.max_tokens = 16, .layout = dp::batch_layout::padded}), says("packed layout"));
    CHECK_THROWS_WITH(plan | dp::divide({.max_tokens = 12}), says("raise max_tokens to 16"));
    CHECK_THROWS_WITH(dp::indices(1) | dp::concatenate(lengths, {.length = 4}), says("use pack"));
    CHECK_THROWS_WITH(dp::sequence_lengths(length_lists(1)), says("sample 0 has no sequence"));
    CHECK_THROWS_WITH(dp::sequence_lengths(corpus{{2}, {3, -1}}), says("sample 1 has a sequence of length -1"));
}

TEST_CASE("spans and columns follow the pieces of samples that are cut") {
    std::mt19937 random(1);
    data_set const data(60, 1, random);
    dp::order const order = dp::indices(60) | dp::shuffle({.seed = 1});
    for (auto const choice : {dp::oversize::truncate, dp::oversize::keep_end, dp::oversize::split}) {
        dp::plan const packs =
            order |
            dp::pack(data.sums,
                     {.max_tokens = 7, .multiple_of = 2, .batches_per_step = 3, .oversize = choice, .window = 25});
        dp::plan const buckets = order | dp::bucket(data.sums, {.max_tokens = 7, .oversize = choice});
        dp::testing::check_laws(packs, order, {.lengths = data.sums});
        check_plan(packs | dp::train_on(data.spans) | dp::balance(), data.samples, 7);
        check_plan(buckets | dp::train_on(std::span(data.spans)), data.samples, 7);

        dp::collate_options const rows{.drop_last_token = true, .end_of_document = 3, .mask_end_of_document = true};
        dp::plan const tuned = packs | dp::train_on(data.spans);
        batch32 out;
        for (auto const step : tuned | dp::divide({.rank = 1, .ranks = 2, .max_tokens = 12}))
            for (auto const batch : step) {
                check_batch(batch, data.samples, out);
                // As from a loader with `read_pieces`: the tokens of the pieces alone, and values from elsewhere.
                std::vector<std::span<std::int32_t const>> parts;
                for (dp::piece const part : batch.pieces())
                    parts.push_back(std::span(data.samples[part.sample].tokens).subspan(part.offset, part.length));
                auto const values = [&](auto, dp::index number) -> auto& { return data.samples[number].values; };
                dp::collate(batch, parts, out, rows, dp::per_label("l", values), dp::per_token("t", values, -1));
                model const wanted(batch, data.samples, rows);
                REQUIRE((out.labels == wanted.labels && out.shape.targets == wanted.targets));
                REQUIRE(std::ranges::equal(out.column<float>("l"), wanted.by_label));
                REQUIRE(std::ranges::equal(out.column<float>("t"), wanted.by_token));
            }
    }
}

TEST_CASE("every planner keeps a sample's sequences together, within its budget") {
    std::mt19937 random(2);
    data_set const data(120, 4, random);
    dp::column const lengths = dp::sequence_lengths(data.lengths);
    dp::order const order = dp::indices(120) | dp::shuffle({.seed = 2});
    dp::order const lanes = dp::indices(120) | dp::block_shuffle({.block_size = 10, .buffer_blocks = 2, .lanes = 2});
    auto const parity = dp::column::computed(120, [](dp::index number) { return number % 2; });
    auto const check = [&](dp::order const& from, auto const& planner, std::uint64_t budget) {
        dp::plan const plan = from | planner | dp::train_on(data.spans);
        dp::testing::check_laws(plan, from, {.lengths = lengths});
        check_plan(plan, data.samples, budget);
    };
    for (dp::order const& from : {order, lanes, dp::detail::slice(order, 7, 100)}) {
        check(from, dp::pack(lengths, {.max_tokens = 50, .multiple_of = 4, .batches_per_step = 2}), 50);
        check(from,
              dp::pack(lengths, {.max_tokens = 24,
                                 .multiple_of = 4,
                                 .batches_per_step = 2,
                                 .oversize = dp::oversize::skip,
                                 .window = 50}),
              24);
        check(from, dp::bucket(lengths, {.max_tokens = 90, .multiple_of = 4, .batches_per_step = 2}), 90);
        check(from, dp::bucket(lengths, {.max_tokens = 90, .batches_per_step = 2, .groups = parity, .buckets = 2}), 90);
        check(from, dp::batch(lengths, {.size = 3, .batches_per_step = 2}), 3 * 4 * 11);
    }
    dp::plan const packs = order | dp::pack(lengths, {.max_tokens = 50, .multiple_of = 4});
    dp::order const left = dp::remaining(packs | dp::resume(dp::make_checkpoint(packs, {.step = 5})));
    check(left, dp::pack(lengths, {.max_tokens = 64, .multiple_of = 8}), 64);

    batch32 out;
    for (std::uint64_t const per_step : {1U, 9U}) { // With one, filler is cut to fit a single rank.
        dp::plan const steps = order | dp::steps(lengths, {.samples = per_step}) | dp::train_on(data.spans);
        std::uint64_t targets = 0;
        for (std::uint64_t rank = 0; rank < 5; ++rank)
            for (auto const step : steps | dp::divide({.rank = rank,
                                                       .ranks = 5,
                                                       .max_tokens = 16,
                                                       .max_cp = 4,
                                                       .sample_cost = dp::cost::transformer(1),
                                                       .multiple_of = 2}))
                for (auto const batch : step) {
                    std::uint64_t const own = check_batch(batch, data.samples, out);
                    REQUIRE(out.tokens.size() <= 16 * batch.cp_shard().ranks);
                    if (!batch.is_filler() && batch.cp_shard().rank == 0) targets += own;
                }
        CHECK(targets == dp::stats(steps).targets);
    }
}

TEST_CASE("a blend joins the spans and sequences of its sources") {
    std::mt19937 random(3);
    data_set const groups(20, 3, random);
    data_set plain(30, 1, random);
    for (sample& one : plain.samples) one.is_trained.assign(one.tokens.size(), true);
    auto const mixed = dp::blend({{dp::indices(20), 1.0}, {dp::indices(30), 1.0}}, {.seed = 3, .size = 40});
    std::vector<sample> samples;
    samples.reserve(mixed.items());
    for (dp::index number = 0; number < mixed.items(); ++number)
        samples.push_back((mixed.origin(number).source == 0 ? groups : plain).samples[mixed.origin(number).item]);
    dp::column const lengths = mixed.join({dp::sequence_lengths(groups.lengths), plain.sums});
    check_plan(mixed | dp::pack(lengths, {.max_tokens = 40, .multiple_of = 4}) |
                   dp::train_on(mixed.join_spans({groups.spans, {}})),
               samples, 40);
    CHECK_THROWS_WITH(mixed.join_spans({groups.spans}), says("1 columns for 2 sources"));
}

TEST_CASE("token rows take the spans of their documents") {
    std::mt19937 random(4);
    data_set const data(40, 1, random);
    auto const rows = dp::indices(40) | dp::shuffle({.seed = 4}) | dp::concatenate(data.sums, {.length = 8});
    std::vector<sample> samples(rows.size());
    for (dp::index row = 0; row < rows.size(); ++row) {
        for (dp::piece const part : rows.pieces(row))
            for (std::size_t at = part.offset; at < part.offset + part.length; ++at) {
                samples[row].tokens.push_back(data.samples[part.sample].tokens[at]);
                samples[row].is_trained.push_back(data.samples[part.sample].is_trained[at]);
                samples[row].values.push_back(0);
            }
        samples[row].lengths = {samples[row].tokens.size()};
        samples[row].ranks = {0};
    }
    check_plan(rows | dp::batch(rows.lengths(), {.size = 2}) | dp::train_on(rows.spans(data.spans)), samples, 18);
}

TEST_CASE("the online division takes spans and sequences") {
    std::mt19937 random(5);
    data_set data(12, 3, random);
    for (std::size_t number = 4; number < 8; ++number) // Rank 1 gives no spans.
        data.samples[number].is_trained.assign(data.sums[number], true);
    auto const steps = dp::testing::run_ranks(3, [&](dp::any_communicator& comm) {
        auto const own = [&](auto const& all) { return std::span(all).subspan(4 * dp::count(comm.rank()), 4); };
        return dp::divide_online(comm, own(data.sums),
                                 {.lengths = dp::sequence_lengths(own(data.lengths)),
                                  .spans = comm.rank() == 1 ? dp::span_column() : own(data.spans)},
                                 {.max_tokens = 24, .max_cp = 2, .sample_cost = dp::cost::transformer(1)});
    });
    batch32 out;
    std::uint64_t targets = 0;
    for (auto const& step : steps)
        for (auto const batch : step) {
            std::uint64_t const own = check_batch(batch, data.samples, out);
            if (!batch.is_filler() && batch.cp_shard().rank == 0) targets += own;
        }
    CHECK((targets != 0 && targets == steps[0].targets()));
}

TEST_CASE("a column that does not suit its samples is refused") {
    std::vector<sample> samples{{{1, 2, 3}, {3}, {}, {0.5F, 1.5F}, {1, 2}, 4}};
    batch32 out;
    auto const weight = dp::per_label("weight", &sample::weight);
    CHECK_THROWS_WITH(dp::collate(samples, out, {}, dp::per_label("old", &sample::values)),
                      says("sample 0 has 3 tokens but 2 values of 'old'"));
    auto const ranks = dp::per_sequence("rank", &sample::ranks);
    CHECK_THROWS_WITH(dp::collate(samples, out, {}, ranks), says("has 1 sequences but 2 values of 'rank'"));
    CHECK_THROWS_WITH(dp::collate(samples, out, {.end_of_document = 2}, ranks), says("make it per_token"));
    CHECK_THROWS_WITH(dp::collate(samples, out, {}, weight, weight), says("two columns are named 'weight'"));

    dp::collate(samples, out, {.layout = dp::batch_layout::packed, .width = 5}, weight);
    CHECK(std::ranges::equal(out.column<double>("weight"), std::vector<double>{4, 4, 0, 0, 0}));
    CHECK_THROWS_WITH(out.column<float>("weight"), says("holds float64, not float32"));
    CHECK_THROWS_WITH(out.column<double>("wieght"), says("the batch has 'weight'"));
    dp::collate(counting({2}), out);
    CHECK(out == collated(counting({2})));
}

} // namespace structured
