#pragma once

#include "corpus.hpp"

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/plan/checkpoint_text.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/plan/pack.hpp>

/// What an owner hands to its peers, which have neither the data nor the plan.
struct micro_batch {
    dp::token_batch<std::int32_t> whole;
    std::uint64_t step_targets = 0;
    /// Set in the last batch of a step: the place after that step.
    std::string checkpoint;

    void serialize(auto& archive) { archive(whole, step_targets, checkpoint); }
};

struct feed_options {
    std::uint64_t seed = 7;
    std::uint64_t epochs = 2;
    std::uint64_t max_tokens = 2048;
    std::uint64_t batches_per_step = 4;
    std::uint64_t multiple_of = 8;
};

/// One data-parallel rank's batches, epoch after epoch.
class feeder {
public:
    feeder(token_files const& files, feed_options const& options, dp::data_shard shard, std::string const& checkpoint)
        : files_(files), tokens_(files.read({.size = files.size()})), options_(options), shard_(shard) {
        if (checkpoint.empty()) {
            mine_ = plan_epoch() | dp::deal(shard_);
        } else {
            auto const at = dp::parse_checkpoint(checkpoint);
            epoch_ = at.epoch;
            mine_ = plan_epoch() | dp::resume(at) | dp::deal(shard_);
        }
    }

    /// Returns false after the last epoch.
    bool next(micro_batch& out) {
        while (step_ == mine_.size() && ++epoch_ < options_.epochs) {
            mine_ = plan_epoch() | dp::deal(shard_);
            step_ = 0;
        }
        if (epoch_ >= options_.epochs) return false;
        auto const step = mine_[step_];
        dp::collate(step[slot_], [&](dp::index sample) { return tokens_[sample]; }, out.whole);
        out.step_targets = step.targets();
        out.checkpoint.clear();
        if (++slot_ == step.size()) {
            out.checkpoint =
                dp::to_string(dp::make_checkpoint(mine_.whole(), {.epoch = epoch_, .step = step.number() + 1}));
            slot_ = 0;
            ++step_;
        }
        return true;
    }

private:
    dp::plan plan_epoch() const {
        return dp::indices(files_.size()) | dp::shuffle({.seed = options_.seed, .epoch = epoch_}) |
               dp::pack(files_.lengths(), {.max_tokens = options_.max_tokens,
                                           .multiple_of = options_.multiple_of,
                                           .batches_per_step = options_.batches_per_step,
                                           .oversize = dp::oversize::split});
    }

    token_files files_;
    dp::block_t<token_files> tokens_;
    feed_options options_;
    dp::data_shard shard_;
    dp::dealt_view mine_;
    std::uint64_t epoch_ = 0;
    std::uint64_t step_ = 0;
    std::uint64_t slot_ = 0;
};
