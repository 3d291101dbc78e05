// Every order and plan against its recorded digest. These values are promised: they are the same on every compiler,
// standard library, CPU and flag set, and in every later release. Add rows; never change one.

#include <dataparallel/dataparallel.hpp>
#include <dataparallel/plan/blend_run.hpp>
#include <dataparallel/testing/laws.hpp>

#include <cinttypes>
#include <cstdio>

namespace dp = dataparallel;

namespace {

int failures = 0;

void expect(char const* name, std::uint64_t recorded, std::uint64_t found) {
    if (found == recorded) return;
    std::printf("%s: recorded 0x%016" PRIx64 ", found 0x%016" PRIx64 "\n", name, recorded, found);
    ++failures;
}

/// Stored checkpoints depend on an order's own digest too, so it is recorded with the values.
void expect(char const* name, std::uint64_t recorded, dp::order const& order) {
    std::vector<dp::index> values(std::min<std::uint64_t>(order.size(), 20'000));
    dp::fill(order, order.size() - values.size(), values);
    values.push_back(order.source().digest());
    values.push_back(order[order.size() / 3]);
    expect(name, recorded, dp::testing::fingerprint(values));
}

void expect(char const* name, std::uint64_t recorded, dp::plan const& plan) {
    expect(name, recorded,
           dp::detail::digest_of(dp::testing::fingerprint(plan), dp::to_string(dp::make_checkpoint(plan, {}))));
}

std::vector<std::uint64_t> lengths_up_to(std::uint64_t longest, std::size_t size = 6000) {
    std::vector<std::uint64_t> lengths(size);
    for (std::size_t k = 0; k < size; ++k) lengths[k] = dp::sample_key(k, {.seed = longest}) % longest + 1;
    return lengths;
}

dp::order shuffled(std::uint64_t size) { return dp::indices(size) | dp::shuffle({.seed = 7, .epoch = 3}); }

void check_orders() {
    expect("sample_key", 0x5a7b64cc3e0f5acf, dp::sample_key(5, {.seed = 7, .epoch = 3, .draw = 1}));
    expect("shuffle by table", 0x0ca93a627591e545, shuffled(4096));
    expect("shuffle of eight rounds", 0xbfefe7eb6d2505af, shuffled(4097));
    expect("shuffle of six rounds", 0xbd3a3469e5603cc8, shuffled(10'000'019));
    expect("shuffle at 2^30", 0x1cf57c9fe91ebb7d, shuffled(1ULL << 30));
    expect("shuffle past 2^30", 0xf64840d25706fdf6, shuffled((1ULL << 40) + 1));
    expect("shuffle of a range", 0x85b3284d29fc60e2, lengths_up_to(99) | dp::shuffle({.seed = 1}));
    expect("torch_shuffle", 0xfab87571674673f4, dp::indices(5000) | dp::torch_shuffle({.seed = 7, .epoch = 3}));

    expect("block_shuffle", 0xade1d7f5bc679df7,
           dp::indices(9001) | dp::block_shuffle({.seed = 7, .block_size = 100, .buffer_blocks = 12}));
    expect("block_shuffle in lanes", 0x9840f12b15079d20,
           dp::indices(9001) | dp::block_shuffle({.seed = 7,
                                                  .block_size = 50,
                                                  .buffer_blocks = 7,
                                                  .lanes = 3,
                                                  .batch_size = 8,
                                                  .choice = dp::block_choice::random}));
    auto const mine = shuffled(5000) | dp::shard({.rank = 6, .ranks = 7, .layout = dp::shard_layout::contiguous});
    expect("shard", 0x59db0753cbbaf00e, dp::order(std::vector<dp::index>(mine.begin(), mine.end())));
    expect("split", 0x8d3f964083adef3a,
           (shuffled(5005) | dp::split({.train = 0.7, .validation = 0.2, .test = 0.1})).validation);
    std::vector<double> const weights{0.1, 0.7, 3e-9, 0, 2.5, 1e-310, 0.333};
    expect("weighted", 0x2a2100546376bffa, dp::indices(7) | dp::weighted(weights, {.seed = 7, .size = 5000}));
    expect("weighted without replacement", 0xf493d9b540fef735,
           dp::indices(6000) | dp::weighted(lengths_up_to(50), {.replacement = false}));
    std::vector<dp::blend_source> const sources{
        {dp::indices(300), 0.5, 9000}, {dp::indices(9000), 0.3141, 70'001}, {shuffled(70), 0.01, 500}};
    expect("blend", 0xfce883f40d53562c,
           dp::blend(sources,
                     {.seed = 7, .size = 9000, .exhausted = dp::exhausted::repeat, .changes = {{4000, {1, 1, 2}}}}));
    expect("blend by size", 0xcd9bacaf7432bec8,
           dp::blend({{dp::indices(5'000'000'011), 5'000'000'011},
                      {dp::indices(700'001), 700'001},
                      {dp::indices(3'000'000'019), 3'000'000'019},
                      {dp::indices(90'000'007), 90'000'007}},
                     {.seed = 7, .exhausted = dp::exhausted::stop, .shares = dp::blend_shares::exact}));
    expect(
        "blend with a tiny share", 0x45982e7949552af5,
        dp::blend({{dp::indices(300), 0.7}, {dp::indices(50), 0.3}, {dp::indices(9), 1e-9}},
                  {.size = 1'000'000'000'000, .exhausted = dp::exhausted::repeat, .shares = dp::blend_shares::exact}));
    std::vector<dp::blend_source> const many(40, {dp::indices(500)});
    dp::blend_options changing{.size = 9000, .exhausted = dp::exhausted::repeat};
    for (std::uint64_t at = 7; at < 9000; at += 7) {
        changing.changes.push_back({at, {1}});
        for (std::uint64_t source = 1; source < many.size(); ++source)
            changing.changes.back().weights.push_back(static_cast<double>(dp::sample_key(source, {.seed = at}) % 4));
    }
    expect("blend with many changes", 0xb11dd3c128df37a6, dp::blend(many, changing));
    expect("blend by tokens", 0xeb6ca981b8c11ab8,
           dp::blend(sources, {.size = 9000, .exhausted = dp::exhausted::stop, .unit = dp::blend_unit::tokens}));
}

void check_plans() {
    auto const order = shuffled(6000);
    auto const lengths = lengths_up_to(300);
    auto const groups = lengths_up_to(3);
    auto const rows = order | dp::concatenate(lengths, {.length = 128});
    expect("concatenate", 0x3133a1d283e902f7, rows | dp::batch(rows.lengths(), {.size = 4}));
    expect("batch", 0x8779b2052172b2f3, order | dp::batch({.size = 7, .batches_per_step = 3, .tail = dp::tail::drop}));
    expect("batch in groups", 0x047b15c0571cd53e, order | dp::batch({.size = 7, .groups = groups, .window = 1000}));
    expect("bucket", 0xbf4ebe3883bba56d,
           order | dp::bucket(lengths, {.max_tokens = 1024, .max_samples = 32, .multiple_of = 8}));
    expect("bucket with few buckets", 0xcf6f325ec951bb48,
           order | dp::bucket(lengths, {.max_tokens = 1024, .groups = groups, .buckets = 5}));
    expect("bucket_by_cost", 0xbb2c8ed83b03cf8f,
           order |
               dp::bucket_by_cost({lengths, groups}, [](std::uint64_t n, auto most) { return n * most[0] * most[1]; },
                                  {.max_cost = 2000}));
    dp::plan const packed = order | dp::pack(lengths, {.max_tokens = 512, .batches_per_step = 8});
    expect("pack", 0xc6e305a010d16a9d, packed);
    expect("pack of long samples", 0x9f437a673f988e11,
           order | dp::pack(lengths, {.max_tokens = 301, .min_length = 70}));
    expect("pack with a cap", 0xd4f774b74f03dd65, order | dp::pack(lengths, {.max_tokens = 4096, .max_samples = 28}));
    expect("pack of distinct lengths", 0x195bf9b14c4a5301,
           order | dp::pack(lengths_up_to(1 << 30), {.max_tokens = 1ULL << 31}));
    expect("pack of pieces", 0x63495fb5ba91da55,
           order | dp::pack(lengths, {.max_tokens = 100, .oversize = dp::oversize::split, .groups = groups}));
    expect("pack in windows", 0xbafab0f0d9f2d73f,
           order | dp::pack(lengths, {.max_tokens = 256, .oversize = dp::oversize::truncate, .window = 700}));
    expect("pack of ends", 0x156fe3dd214b91c0,
           order | dp::pack(lengths, {.max_tokens = 256, .oversize = dp::oversize::keep_end}));
    std::vector<std::vector<std::uint64_t>> lists;
    lists.reserve(lengths.size());
    for (std::uint64_t sample = 0; sample < lengths.size(); ++sample)
        lists.emplace_back(1 + sample % 3, lengths[sample]);
    expect("pack of sequences", 0x3115e8670d74d9fe,
           order | dp::pack(dp::sequence_lengths(lists), {.max_tokens = 2048, .multiple_of = 8}));
    expect("bucket of sequences", 0x4fa5b85dddeba6a4,
           order | dp::bucket(dp::sequence_lengths(lists), {.max_tokens = 2048, .multiple_of = 8, .groups = groups}));
    expect("balance", 0x3399d979bcdc14ca, packed | dp::ramp({.every = 4}) | dp::balance({.window = 16}));
    expect("make_plan", 0x71668cd6c24ca9c9, dp::make_plan(std::vector<std::vector<int>>{{4, 1}, {0}}, lengths, {}));
    auto const rest = dp::resume(dp::make_checkpoint(packed, {.step = 90}));
    expect("remaining", 0xf4fa26a8c38d06a3, dp::remaining(packed | dp::skip_steps({.first = 100, .steps = 5}) | rest));
    expect("remaining of fixed batches", 0x88de0edbdaf94eb2,
           dp::remaining(order | dp::batch({.size = 9}) | dp::skip_steps({.first = 1, .steps = 5})));
}

void check_steps() {
    auto const order = shuffled(6000);
    auto lengths = lengths_up_to(300);
    for (std::size_t k = 0; k < lengths.size(); k += 16) lengths[k] *= 12;
    dp::plan const run = order | dp::steps(lengths, {.samples = 500});
    expect("steps by samples", 0xb336d48797c7aa37, run);
    expect("steps by tokens", 0x4af45eaf06e93b43,
           order | dp::steps(lengths, {.tokens = 20'000, .tail = dp::tail::drop}) |
               dp::ramp({.start = 999, .increment = 4000}));
    auto const divided = [&](dp::divide_options const& options) {
        return dp::testing::fingerprint(run | dp::divide(options));
    };
    auto const cost = dp::cost::transformer(64);
    expect("divide", 0x3b56336475a56c2b, divided({.rank = 5, .ranks = 8, .max_tokens = 4096, .sample_cost = cost}));
    expect("divide with CP", 0xa33f7f4f9fa5fbbd,
           divided({.rank = 9, .ranks = 60, .max_tokens = 1024, .max_cp = 8, .sample_cost = cost, .multiple_of = 4}));
    expect("divide with several budgets", 0xbf33cfe5037ff687,
           divided({.rank = 1,
                    .ranks = 3,
                    .max_tokens = 4096,
                    .sample_cost = lengths_up_to(77),
                    .max_samples = 20,
                    .budgets = {{lengths_up_to(50), 400}}}));
    expect("divide into padded batches", 0xd91cec27b4e6bc7d,
           divided({.rank = 2, .ranks = 8, .max_tokens = 2048, .max_cp = 2, .layout = dp::batch_layout::padded}));
    auto others = lengths_up_to(220);
    for (std::uint64_t& length : others) length += 60;
    expect("divide of few samples a batch", 0xbcea458d7a17006d,
           dp::testing::fingerprint(order | dp::steps(others, {.samples = 500}) |
                                    dp::divide({.ranks = 2, .max_tokens = 384})));
    expect("bucket_by_cost with a tolerance", 0x3f31786f27dfe660,
           order |
               dp::bucket_by_cost({lengths, others}, [](std::uint64_t n, auto most) { return n * most[0] * most[1]; },
                                  {.max_cost = 1'100'000, .length_tolerance = 5}));
    dp::step_view const step = run[3];
    dp::batch_view const batch = step[4];
    expect("draw_key", 0x6afe39aa59c8a49b,
           dp::sample_context{{3, step, batch, 0, nullptr, {}}, batch[0], 0}.draw_key(7, 1));
}

void check_lanes() {
    auto const lengths = lengths_up_to(300);
    auto const blocks = [](std::uint64_t size, std::uint64_t seed) {
        return dp::indices(size) | dp::block_shuffle({.seed = seed, .block_size = 37, .buffer_blocks = 4, .lanes = 6});
    };
    dp::order const order = blocks(6000, 7);
    expect("lanes", 0x990b50f46e66ff64, order);
    expect("lanes of large buffers", 0x491702129a743893,
           dp::indices(1ULL << 40) | dp::block_shuffle({.block_size = 5000, .buffer_blocks = 9, .lanes = 512}));
    expect("lanes of listed blocks", 0x4cd85ab074392e86,
           dp::indices(21) |
               dp::block_shuffle({.buffer_blocks = 2, .lanes = 2, .block_sizes = std::vector{1, 2, 3, 4, 5, 6}}));
    expect("in_lanes", 0x30dfef6ad622480a, dp::indices(1001) | dp::in_lanes(7));
    expect("split in lanes", 0x7f2c06db408f5a38, (order | dp::split({.train = 9, .test = 1})).test);
    expect("batch in lanes", 0x040c49ffa066b41b, order | dp::batch({.size = 7, .batches_per_step = 12}));
    dp::plan const packed = order | dp::pack(lengths, {.max_tokens = 512, .batches_per_step = 12});
    expect("pack in lanes", 0xd49dde6689733be0, packed);
    expect("pack of pieces in lanes", 0x3343889df7911af0,
           order | dp::pack(lengths, {.max_tokens = 16, .batches_per_step = 6, .oversize = dp::oversize::split}));
    expect("bucket in lanes", 0x420024192327c46a,
           order | dp::bucket(lengths, {.max_tokens = 1024, .batches_per_step = 6, .tail = dp::tail::drop}));
    expect("balance in lanes", 0x031379839afe7592,
           packed | dp::ramp({.start = 6, .increment = 6, .every = 4}) | dp::balance({.window = 16}));
    expect("remaining in lanes", 0x64c1ef6eb6495305,
           dp::remaining(packed | dp::resume(dp::make_checkpoint(packed, {.step = 90}))));
    dp::blend_view const mixed =
        dp::blend({{blocks(5000, 1), 3}, {blocks(1000, 2), 1}},
                  {.seed = 7, .size = 9000, .exhausted = dp::exhausted::repeat, .changes = {{4001, {1, 1}}}});
    expect("blend in lanes", 0xd83227b7a98c4c4b, mixed);
    expect("pack of a blend in lanes", 0x68d2cb99b24c7949,
           mixed | dp::pack(lengths, {.max_tokens = 512, .batches_per_step = 6}));
    for (bool const has_lanes : {false, true}) {
        auto const rows = (has_lanes ? order : shuffled(6000)) | dp::concatenate(lengths, {.length = 512, .passes = 3});
        std::vector<dp::index> firsts;
        for (dp::index const row : rows) firsts.push_back(rows.pieces(row).front().sample);
        expect(has_lanes ? "rows in lanes" : "rows of passes",
               has_lanes ? 0xddeec9b28b86f868ULL : 0x58776ef2081c63c0ULL,
               dp::detail::digest_of(dp::testing::fingerprint(firsts), rows.source().digest()));
    }
}

/// Checkpoints rely on all of this, since their history is followed again at each start.
void check_changing_runs() {
    std::vector<std::uint64_t> lengths(2000);
    for (std::size_t k = 0; k < lengths.size(); ++k) lengths[k] = 1 + dp::detail::digest_of(k) % 300;
    std::array<std::uint64_t, 2> found{};
    for (std::uint64_t const has_rows : {0U, 1U}) {
        dp::run_recipe recipe{.sources = {{"a", 0.7, std::span(lengths).first(900)}, {"b", 0.3, lengths, {}, 2}},
                              .seed = 7,
                              .row_length = 50 * has_rows,
                              .batching = dp::pack_options{.max_tokens = 4096, .batches_per_step = 2, .window = 200},
                              .until = {.step = 90},
                              .schedule = {{{.step = 10}, {.step = 50}, {{"b", 0.1}}}},
                              .unit = dp::blend_unit::tokens};
        dp::checkpoint const at = dp::make_checkpoint(dp::blend_run(recipe).plan(), {.step = 21});
        recipe.sources[0].lengths = std::span(lengths).first(1000);
        recipe.sources[0].block_size = recipe.sources[1].block_size = 10;
        recipe.batching = dp::batch_options{.size = 20, .batches_per_step = 4};
        recipe.lanes = 2;
        recipe.buffer = 30;
        dp::blend_run const run(recipe, at);
        for (std::uint64_t step = 0; step < 90; ++step)
            for (dp::document_use const& use : run.documents_in(step))
                found.at(has_rows) = dp::detail::digest_of(found.at(has_rows), use.source, use.document, use.offset);
    }
    expect("a changed run of samples", 0xf47b6a3a187ae84b, found[0]);
    expect("a changed run of rows", 0x71e82b0723f8986c, found[1]);
}

} // namespace

int main() {
    check_orders();
    check_plans();
    check_steps();
    check_lanes();
    check_changing_runs();
    std::printf("%d digests differ\n", failures);
    return failures == 0 ? 0 : 1;
}
