#pragma once

#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/bucket.hpp>
#include <dataparallel/plan/checkpoint.hpp>
#include <dataparallel/plan/pack.hpp>
#include <dataparallel/stream/detail/same_records.hpp>
#include <dataparallel/stream/detail/shuffling_reader.hpp>

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// How a stream plans a window: with a planner's options, less those that concern steps.
struct stream_batching {
    std::uint64_t window = 0;
    std::uint64_t full_size = 0; ///< A batch with fewer samples is short.
    std::optional<length_rules> rules{};
    /// Takes the window's lengths and a key. Each step of the plan is one batch.
    std::function<plan(std::vector<std::uint64_t>, std::uint64_t)> plan_window{};
    /// The options with all their fields, applied to no samples; this also checks them.
    plan empty{};
};

template <class Options>
concept planner_options = std::same_as<Options, batch_options> || std::same_as<Options, pack_options> ||
                          std::same_as<Options, bucket_options>;

template <class Options>
Options without_steps(Options options) {
    options.batches_per_step = 1;
    options.tail = tail::keep;
    return options;
}

inline void refuse_groups(std::optional<column> const& groups) {
    if (groups) fail<config_error>("stream: groups needs a key for each sample beforehand; leave it unset");
}

inline stream_batching batching_of(batch_options const& options, bool has_lengths) {
    refuse_groups(options.groups);
    plan const empty =
        has_lengths ? indices(0) | batch(std::vector<std::uint64_t>(), options) : indices(0) | batch(options);
    constexpr std::uint64_t least_window = 256; // Spreads the cost of making a plan.
    return {.window = round_up(least_window, options.size),
            .full_size = options.size,
            .plan_window =
                [plain = without_steps(options), has_lengths](std::vector<std::uint64_t> lengths, std::uint64_t) {
                    order const all = indices(lengths.size());
                    return has_lengths ? all | batch(std::move(lengths), plain) : all | batch(plain);
                },
            .empty = empty};
}

/// For `pack` and `bucket`.
template <planner_options Options>
stream_batching batching_of(Options options, bool /*has_lengths*/) {
    constexpr std::uint64_t default_window = 16384;
    constexpr bool packs = std::same_as<Options, pack_options>;
    refuse_groups(options.groups);
    if (options.window == no_limit.value()) options.window = default_window;
    auto const planner = [](order const& samples, column lengths, Options const& with) {
        if constexpr (packs)
            return samples | pack(std::move(lengths), with);
        else
            return samples | bucket(std::move(lengths), with);
    };
    return {.window = options.window,
            .rules = length_rules(packs ? "pack" : "bucket", options),
            .plan_window =
                [planner, plain = without_steps(options)](std::vector<std::uint64_t> lengths, std::uint64_t key) {
                    order const shuffled = indices(lengths.size()) | shuffle({.seed = key});
                    return planner(shuffled, std::move(lengths), plain);
                },
            .empty = planner(indices(0), std::vector<std::uint64_t>(), options)};
}

struct stream_window {
    std::shared_ptr<void const> records;
    std::vector<stream_origin> origins;
    plan batches;
};

/// A batch whose indices are places in its window.
struct window_batch {
    std::shared_ptr<stream_window const> window;
    std::uint64_t number = 0;

    batch_view view(bool filler = false) const { return window->batches.state().batch(number, filler); }
};

/// One reader's batches, planned a window at a time.
class window_batches {
public:
    /// `records` fills `mover`. The batching must outlive it. It reads nothing yet.
    window_batches(shuffling_reader records, std::unique_ptr<record_mover> mover, stream_batching const& batching,
                   std::uint64_t key, stream_place const& from, bool summarises)
        : records_(std::move(records)),
          mover_(std::move(mover)),
          batching_(&batching),
          key_(key),
          place_(from),
          summarises_(summarises) {}

    /// Nothing at the end.
    std::optional<window_batch> next() {
        if (!window_ && place_.batches != 0) { // A resume, in the window of the last batch that was done.
            window_ = read_window();
            if (!window_ || window_->batches.size() < place_.batches) shuffling_reader::refuse_as_shorter();
        }
        while (!window_ || place_.batches == window_->batches.size()) {
            stream_place const start = records_.place();
            auto next = read_window();
            if (!next) return std::nullopt;
            count(next->batches.state().list->lost());
            if (next->batches.empty()) continue;
            window_ = std::move(next);
            place_ = start;
        }
        return window_batch{window_, place_.batches++};
    }

    /// The latest batch, which a resume finds again. Call it after `next`.
    std::optional<window_batch> latest() const {
        return window_ ? std::optional(window_batch{window_, place_.batches - 1}) : std::nullopt;
    }

    stream_place const& place() const { return place_; }

    /// The records that have entered windows since the last call. Nothing if none was asked for, or it keeps none.
    std::optional<std::vector<record_summary>> take_summaries() { return std::exchange(summaries_, std::nullopt); }

    /// Adds to the fields that concern reading and planning.
    void add_to(stream_stats& all) const {
        all.records_read += records_.records_read();
        all.skipped_samples += lost_.skipped_samples;
        all.truncated_samples += lost_.truncated_samples;
        all.split_samples += lost_.split_samples;
    }

private:
    std::shared_ptr<stream_window const> read_window() {
        std::uint64_t const key = digest_of(key_, "window", records_.drawn());
        if (summarises_ && !summaries_) summaries_.emplace();
        std::vector<stream_origin> origins;
        std::vector<std::uint64_t> lengths;
        while (origins.size() < batching_->window) {
            auto const origin = records_.draw();
            if (!origin) break;
            origins.push_back(*origin);
            lengths.push_back(mover_->keep());
            require_fit(*origin, lengths.back());
            if (summaries_) summaries_->push_back({*origin, digest_of(lengths.back(), mover_->content())});
        }
        if (origins.empty()) return nullptr;
        return std::make_shared<stream_window>(
            stream_window{mover_->close_window(), std::move(origins), batching_->plan_window(std::move(lengths), key)});
    }

    /// The planner would refuse the same, but could name only a place in the window.
    void require_fit(stream_origin origin, std::uint64_t length) const {
        auto const& rules = batching_->rules;
        if (!rules) return;
        try {
            losses ignored;
            rules->admit(origin.record, length, ignored);
        } catch (data_error const& problem) {
            fail<data_error>("stream: in part ", origin.part, ": ", problem.what());
        }
    }

    void count(losses const& lost) {
        lost_.skipped_samples += lost.skipped_samples;
        lost_.truncated_samples += lost.truncated_samples;
        lost_.split_samples += lost.split_samples;
    }

    shuffling_reader records_;
    std::unique_ptr<record_mover> mover_;
    stream_batching const* batching_;
    std::uint64_t key_;
    std::shared_ptr<stream_window const> window_;
    stream_place place_;
    stream_stats lost_;
    bool summarises_;
    std::optional<std::vector<record_summary>> summaries_;
};

} // namespace dataparallel::detail
