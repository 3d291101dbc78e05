// Compares fixed, bucketed, packed and divided batches on a file of lengths, for a budget and a number of ranks.

#include "step_picture.hpp"

#include <dataparallel/dataparallel.hpp>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <bit>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <numeric>
#include <span>

namespace {

struct settings {
    std::vector<std::string> files;
    std::uint64_t max_tokens = 0;
    std::uint64_t ranks = 8;
    std::uint64_t max_cp = 1;
    std::uint64_t step_samples = 0;
    std::vector<std::uint32_t> repeats;
    dp::oversize oversize = dp::oversize::error;
    bool json = false;
    std::string svg;
};

/// The files' lengths, end to end. Each file is a source.
struct corpus {
    std::vector<std::uint32_t> lengths;
    std::vector<dp::index> ends;
    std::vector<dp::index> draws; ///< Each sample, as often as its source is repeated.

    explicit corpus(settings const& with) {
        if (!with.repeats.empty() && with.repeats.size() != with.files.size())
            throw std::runtime_error("--repeats needs one number for each file");
        for (std::string const& file : with.files) {
            std::vector<std::uint32_t> const more = dp::read_lengths(file);
            if (more.empty()) throw std::runtime_error(file + " has no lengths");
            for (std::size_t k = 0; k < more.size(); ++k)
                draws.insert(draws.end(), with.repeats.empty() ? 1 : with.repeats[ends.size()], lengths.size() + k);
            lengths.insert(lengths.end(), more.begin(), more.end());
            ends.push_back(lengths.size());
        }
    }

    std::size_t source_of(dp::index sample) const {
        return static_cast<std::size_t>(std::ranges::upper_bound(ends, sample) - ends.begin());
    }
};

/// Fair steps of `step_samples`, divided by the same cost that the others are judged by.
dp::dealt_view divided(dp::order const& order, std::span<std::uint32_t const> lengths, settings const& with) {
    // A spread sample is cut into two halves for each rank.
    std::uint64_t const longest = with.max_cp == 1 ? with.max_tokens : with.max_tokens / 2 * 2 * with.max_cp;
    // `steps` takes samples as they are. One bucket of single samples is as fair, and treats those that are oversize.
    dp::plan const fair = std::ranges::max(lengths) <= longest
                              ? order | dp::steps(lengths, {.samples = with.step_samples})
                              : order | dp::bucket(lengths, {.max_tokens = longest,
                                                             .max_samples = 1,
                                                             .batches_per_step = with.step_samples,
                                                             .oversize = with.oversize,
                                                             .buckets = 1});
    return fair | dp::divide({.ranks = with.ranks,
                              .max_tokens = with.max_tokens,
                              .max_cp = with.max_cp,
                              .sample_cost = [](std::uint64_t length) { return length * length; }});
}

std::vector<strategy> plan_epoch(corpus const& data, settings const& with, std::uint64_t epoch) {
    std::span<std::uint32_t const> const lengths = data.lengths;
    auto const order = std::span(data.draws) | dp::shuffle({.seed = 7, .epoch = epoch});
    // Without `divide`, every batch is spread over `max_cp` ranks.
    std::uint64_t const budget = with.max_tokens * with.max_cp;
    std::uint64_t const groups = with.ranks / with.max_cp;
    auto const deal = dp::deal({.ranks = groups});
    dp::bucket_options padded{.max_tokens = budget, .batches_per_step = groups, .oversize = with.oversize};
    dp::plan const bucketed = order | dp::bucket(lengths, padded);
    dp::plan const packed =
        order | dp::pack(lengths, {.max_tokens = budget, .batches_per_step = groups, .oversize = with.oversize});
    // Random batches of the largest fixed size that always fits. One bucket gives the same as `batch` would, and also
    // treats oversize samples as the others do.
    padded.buckets = 1;
    padded.max_samples =
        budget / std::max<std::uint64_t>(
                     1, packed.empty() ? 1 : dp::costliest_batch(packed, &dp::batch_view::longest).longest());
    return {{"fixed, " + std::to_string(padded.max_samples) + " a batch", order | dp::bucket(lengths, padded) | deal,
             with.max_cp},
            {"bucketed", bucketed | deal, with.max_cp},
            {"packed", packed | deal, with.max_cp},
            {"packed and balanced", packed | dp::balance() | deal, with.max_cp},
            {"divided, " + std::to_string(with.step_samples) + " a step", divided(order, lengths, with)}};
}

std::vector<strategy> plan_all(corpus const& data, settings const& with) {
    std::vector<strategy> all = plan_epoch(data, with, 0);
    std::vector<strategy> const next = plan_epoch(data, with, 1);
    for (std::size_t k = 0; k < all.size(); ++k) {
        dp::quality_options const asked{next[k].steps.whole(),
                                        [&](dp::index sample) { return data.source_of(sample); }};
        all[k].stats = dp::stats(all[k].steps, {.quality = asked});
    }
    return all;
}

dp::plan_quality quality_of(strategy const& way) { return way.stats.quality.value_or(dp::plan_quality{}); }

std::uint64_t lost_tokens(dp::plan_stats const& stats) { return stats.skipped_tokens + stats.truncated_tokens; }

void print_table(std::vector<strategy> const& all) {
    std::printf("%-24s %10s %10s %8s %8s %8s %7s %12s\n", "", "steps", "batches", "fill", "padding", "idle", "filler",
                "tokens lost");
    for (auto const& [name, steps, cp, stats] : all)
        std::printf("%-24s %10" PRIu64 " %10" PRIu64 " %7.2f%% %7.2f%% %7.2f%% %7" PRIu64 " %12" PRIu64 "\n",
                    name.c_str(), stats.steps, stats.batches, 100 * stats.fill, 100 * stats.padding, 100 * stats.idle,
                    stats.filler_batches, lost_tokens(stats));
    std::printf(
        "\nfill: real tokens over the budget. idle: time that ranks wait, if a sample costs its length squared.\n");

    std::printf("\n%-24s %8s %10s %8s %8s  %s\n", "", "spread", "long loss", "return", "copies", "sources");
    for (strategy const& way : all) {
        dp::plan_quality const quality = quality_of(way);
        std::printf("%-24s %7.2f%% %9.2f%% %7.2f%% %7.2f%% ", way.name.c_str(), 100 * quality.samples_spread,
                    100 * quality.loss_by_length.back(), 100 * quality.returning_batches.value_or(0),
                    100 * quality.copies_in_batch);
        for (double const share : quality.source_tokens) std::printf(" %.2f%%", 100 * share);
        std::printf("\n");
    }
    std::printf(
        "\nspread: of the samples in a step. long loss: on the longest tenth, if each step takes its own mean.\n"
        "return: batches that the next epoch has again. copies: samples beside their own copy.\n"
        "sources: each file's share of the tokens.\n");
}

/// A file's name need not be UTF-8, which JSON and SVG must be.
std::string dump(nlohmann::ordered_json const& value) {
    return value.dump(2, ' ', false, nlohmann::json::error_handler_t::replace);
}

void print_json(std::vector<strategy> const& all, std::size_t samples, settings const& with) {
    nlohmann::ordered_json report{{"file", with.files.front()},    {"files", with.files}, {"samples", samples},
                                  {"max_tokens", with.max_tokens}, {"ranks", with.ranks}, {"max_cp", with.max_cp}};
    for (strategy const& way : all) {
        dp::plan_stats const& stats = way.stats;
        dp::plan_quality const quality = quality_of(way);
        report["strategies"].push_back({{"name", way.name},
                                        {"steps", stats.steps},
                                        {"batches", stats.batches},
                                        {"tokens", stats.tokens},
                                        {"fill", stats.fill},
                                        {"padding", stats.padding},
                                        {"idle", stats.idle},
                                        {"filler_batches", stats.filler_batches},
                                        {"lost_tokens", lost_tokens(stats)},
                                        {"samples_spread", quality.samples_spread},
                                        {"loss_by_length", quality.loss_by_length},
                                        {"returning_batches", quality.returning_batches.value_or(0)},
                                        {"copies_in_batch", quality.copies_in_batch},
                                        {"source_samples", quality.source_samples},
                                        {"source_tokens", quality.source_tokens}});
    }
    std::cout << dump(report) << '\n';
}

void compare(settings with) {
    if (!std::has_single_bit(with.max_cp) || with.ranks % with.max_cp != 0)
        throw std::runtime_error("--max-cp must be a power of two that divides --ranks");
    corpus const data(with);
    std::vector<std::uint32_t> const& lengths = data.lengths;
    if (with.max_tokens == 0)
        with.max_tokens = std::max<std::uint64_t>(1, 8 * std::uint64_t{std::ranges::max(lengths)});
    if (with.step_samples == 0) { // As many as fill three and a half batches on each rank.
        double const tokens = std::accumulate(lengths.begin(), lengths.end(), 1.0);
        double const samples = 3.5 * static_cast<double>(with.ranks) * static_cast<double>(with.max_tokens) *
                               static_cast<double>(lengths.size()) / tokens;
        with.step_samples = static_cast<std::uint64_t>(std::clamp(samples, 1.0, 1e6));
    }
    std::vector<strategy> const all = plan_all(data, with);
    std::string const job = std::to_string(lengths.size()) + " samples, " + std::to_string(with.max_tokens) +
                            " tokens a batch, " + std::to_string(with.ranks) + " ranks";
    if (with.json) {
        print_json(all, lengths.size(), with);
    } else {
        std::printf("%s\n\n", job.c_str());
        print_table(all);
    }
    if (with.svg.empty()) return;
    for (std::string const& file : with.files)
        if (std::filesystem::exists(with.svg) && std::filesystem::equivalent(with.svg, file))
            throw std::runtime_error("--svg names the file of lengths; name another");
    std::string const name =
        nlohmann::ordered_json::parse(dump(std::filesystem::path(with.files.front()).filename().string()));
    std::ofstream out(with.svg);
    step_picture(out, with.max_tokens, with.ranks).draw(name + ": " + job, all);
    if (!out.flush()) throw std::runtime_error("cannot write " + with.svg);
}

} // namespace

int main(int argc, char** argv) {
    settings with;
    std::map<std::string, dp::oversize> const choices{{"error", dp::oversize::error},
                                                      {"skip", dp::oversize::skip},
                                                      {"truncate", dp::oversize::truncate},
                                                      {"split", dp::oversize::split}};
    std::string oversize = "error";
    CLI::App app("Compares fixed, bucketed, packed and divided batches on your own lengths.");
    app.add_option("file", with.files,
                   "One length on each line, or columns named length and count. Each file is a source")
        ->required();
    app.add_option("--max-tokens", with.max_tokens, "The budget of a batch [8 times the longest length]")
        ->check(CLI::Range(1LL, 1LL << 48));
    app.add_option("--ranks", with.ranks, "Each takes one batch in a step, or several if it is divided")
        ->check(CLI::Range(1, 1 << 20))
        ->capture_default_str();
    app.add_option("--max-cp", with.max_cp,
                   "The most ranks for one divided batch; the other batches always take so many")
        ->check(CLI::Range(1, 1 << 10))
        ->capture_default_str();
    app.add_option("--step-samples", with.step_samples, "The samples of a divided step [3.5 batches for each rank]")
        ->check(CLI::Range(1, 1 << 24));
    app.add_option("--repeats", with.repeats, "How often an epoch holds each file, as in 1,4 [once]")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(CLI::Range(1, 1000));
    app.add_option("--oversize", oversize, "For samples over the budget")
        ->check(CLI::IsMember(choices))
        ->capture_default_str();
    app.add_flag("--json", with.json, "Print JSON instead of a table");
    app.add_option("--svg", with.svg, "Also draw one step across the ranks into this file");
    CLI11_PARSE(app, argc, argv);
    try {
        with.oversize = choices.at(oversize);
        compare(with);
    } catch (std::exception const& problem) {
        std::cerr << "error: " << problem.what() << '\n';
        return 1;
    }
}
