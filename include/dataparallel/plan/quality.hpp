#pragma once

#include <dataparallel/plan/deal.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>

#include <optional>
#include <utility>
#include <vector>

namespace dataparallel {

/// What `plan_quality` compares a plan with.
struct quality_options {
    /// The plan of the epoch after this one, for `returning_batches`.
    std::optional<plan> next_epoch{};
    /// The number of a sample's source, from 0, for the sources' shares.
    std::function<count(index)> source_of{};
};

/// How fair a plan's steps are, and how varied its batches. Each piece of a split sample counts as a sample.
struct plan_quality {
    /// In a step of the whole job.
    std::uint64_t fewest_samples = 0;
    std::uint64_t most_samples = 0;
    /// The standard deviation of the samples in a step, over their mean.
    double samples_spread = 0;
    /// The share of the loss on each tenth of the samples, from the shortest to the longest, if each step's loss is the
    /// mean over its samples. A fair share is 0.1.
    std::array<double, 10> loss_by_length{};
    /// The share of samples that meet a copy of themselves in their batch.
    double copies_in_batch = 0;
    /// Of the batches with several samples, the share that the next epoch has again.
    std::optional<double> returning_batches{};
    /// Each source's share of the samples, and of the tokens.
    std::vector<double> source_samples{};
    std::vector<double> source_tokens{};

    friend void serialize(auto& archive, std::same_as<plan_quality> auto& all) {
        archive(all.fewest_samples, all.most_samples, all.samples_spread, all.loss_by_length, all.copies_in_batch,
                all.returning_batches, all.source_samples, all.source_tokens);
    }
};

namespace detail {

inline double ratio(double part, double whole) { return whole == 0 ? 0.0 : part / whole; }

/// A batch's pieces, by sample and offset. Without lengths, a sample stands as a piece of length 0.
inline std::vector<piece> sorted_contents(batch_view const& batch) {
    std::vector<piece> pieces(batch.size());
    pieces_view const all = batch.pieces();
    for (std::uint64_t k = 0; k < batch.size(); ++k) pieces[k] = batch.has_lengths() ? all[k] : piece{batch[k]};
    std::ranges::sort(pieces, {}, [](piece const& part) { return std::pair(part.sample, part.offset); });
    return pieces;
}

/// Works out a `plan_quality` from the job's batches, as a rank's view deals or divides them.
class quality_counter {
public:
    quality_counter(dealt_view const& steps, quality_options const& options) : options_(options) {
        if (options.next_epoch) {
            for (step_view const step : steps.for_plan(*options.next_epoch))
                for (std::uint64_t k = 0; k < step.batches(); ++k)
                    next_batches_.push_back(digest_of_pieces(sorted_contents(step.job_batch(k))));
            std::ranges::sort(next_batches_);
        }
        for (step_view const step : steps) {
            step_sizes_.push_back(step.samples());
            for (std::uint64_t k = 0; k < step.batches(); ++k) add(sorted_contents(step.job_batch(k)));
        }
    }

    plan_quality result() const {
        plan_quality all;
        if (options_.next_epoch) all.returning_batches = ratio(returning_, mixed_batches_);
        if (step_sizes_.empty()) return all;
        auto const steps = static_cast<double>(step_sizes_.size());
        all.fewest_samples = std::ranges::min(step_sizes_);
        all.most_samples = std::ranges::max(step_sizes_);
        double squares = 0;
        for (std::uint64_t const size : step_sizes_)
            squares += std::pow(static_cast<double>(size) - samples_ / steps, 2);
        all.samples_spread = std::sqrt(squares / steps) / (samples_ / steps);
        all.copies_in_batch = copies_ / samples_;
        // The samples of one length may straddle several tenths.
        double before = 0;
        for (auto const& [length, those] : by_length_) {
            for (std::size_t tenth = 0; tenth < 10; ++tenth) {
                double const start = samples_ * static_cast<double>(tenth) / 10;
                double const inside = std::min(before + those.samples, start + samples_ / 10) - std::max(before, start);
                all.loss_by_length[tenth] += std::max(0.0, inside) / those.samples * those.amount / steps;
            }
            before += those.samples;
        }
        for (tally const& source : by_source_) {
            all.source_samples.push_back(source.samples / samples_);
            all.source_tokens.push_back(ratio(source.amount, tokens_));
        }
        return all;
    }

private:
    static constexpr std::uint64_t max_sources = std::uint64_t{1} << 24;

    struct tally {
        double samples = 0;
        double amount = 0;
    };

    static std::uint64_t digest_of_pieces(std::vector<piece> const& pieces) {
        digest all;
        for (piece const& part : pieces) all.add(part.sample).add(part.offset);
        return all.value();
    }

    void add(std::vector<piece> const& pieces) {
        if (pieces.size() > 1) {
            ++mixed_batches_;
            if (std::ranges::binary_search(next_batches_, digest_of_pieces(pieces))) ++returning_;
        }
        for (std::size_t k = 0; k < pieces.size(); ++k) {
            piece const& part = pieces[k];
            ++samples_;
            tokens_ += static_cast<double>(part.length);
            if ((k != 0 && pieces[k - 1] == part) || (k + 1 != pieces.size() && pieces[k + 1] == part)) ++copies_;
            tally& alike = by_length_[part.length];
            ++alike.samples;
            alike.amount += 1 / static_cast<double>(step_sizes_.back());
            if (!options_.source_of) continue;
            std::uint64_t const source = options_.source_of(part.sample);
            if (source >= max_sources)
                fail<config_error>("stats: source_of gives ", source, " for sample ", part.sample,
                                   "; number the sources from 0, below ", max_sources);
            if (source >= by_source_.size()) by_source_.resize(source + 1);
            ++by_source_[source].samples;
            by_source_[source].amount += static_cast<double>(part.length);
        }
    }

    quality_options const& options_;
    std::vector<std::uint64_t> next_batches_; ///< Their digests, ascending.
    std::vector<std::uint64_t> step_sizes_;
    std::map<std::uint64_t, tally> by_length_; ///< The amount is loss.
    std::vector<tally> by_source_;             ///< The amount is tokens.
    double samples_ = 0;
    double tokens_ = 0;
    double copies_ = 0;
    double mixed_batches_ = 0;
    double returning_ = 0;
};

} // namespace detail
} // namespace dataparallel
