#pragma once

#include <dataparallel/load/detail/feed_data.hpp>
#include <dataparallel/load/detail/feed_steps.hpp>
#include <dataparallel/load/loader.hpp>
#include <dataparallel/mesh/mesh.hpp>
#include <dataparallel/plan/mean_step.hpp>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What an owner sends to its peers for each batch.
template <class Data>
struct shared_batch {
    Data data;
    cp_shard cp{};
    bool is_filler = false;

    void serialize(auto& archive) { archive(data, cp.rank, cp.ranks, is_filler); }
};

/// A feed's loader. It takes the batches of a whole step from it, and holds them until they are handed out.
template <class Data>
class feed_owner {
public:
    struct held_batch {
        shared_batch<Data> shared;
        /// For `on_sample`, which must not hear of a step that never begins.
        std::vector<sample_report> reports;
    };

    /// `options` are completed, and must outlive it.
    feed_owner(mesh const& shape, feed_options const& options,
               std::function<loader<Data>(loader_options)> const& make_loader)
        : shape_(shape), options_(options), loader_(make_loader(with_held_reports(options.loader))) {}
    feed_owner(feed_owner const&) = delete;
    feed_owner& operator=(feed_owner const&) = delete;

    loader<Data> const& own_loader() const { return loader_; }

    /// Waits for all batches of the next step. A failure is returned, not thrown.
    step_proposal load_step() {
        while (!is_loaded_) take_one();
        is_loaded_ = false;
        return std::exchange(next_, {});
    }

    /// The loader makes only so many batches ahead. Where a step has more, this takes some of the next step while the
    /// present one is trained on, or else every step would begin with a wait for the rest.
    void make_room_ahead(std::uint64_t batches_per_step) {
        std::uint64_t const ahead = options_.loader.max_batches_ahead;
        if (ahead == 0 || options_.loader.workers == 0) return;
        while (!is_loaded_ && batches_per_step > ahead && held_.size() < batches_per_step - ahead) take_one();
    }

    held_batch pop() {
        held_batch first = std::move(held_.front());
        held_.pop_front();
        return first;
    }

private:
    loader_options with_held_reports(loader_options options) {
        if (options.on_sample) options.on_sample = [this](sample_report const& report) { reports_.push_back(report); };
        return options;
    }

    void take_one() {
        try {
            std::optional<loaded_batch<Data>> loaded = loader_.next();
            if (!next_.outline) next_.outline = loaded ? outline_of(*loaded) : step_outline();
            is_loaded_ = !loaded || loaded->ends_step;
            if (!loaded) return;
            next_.outline->ends_epoch = loaded->ends_epoch();
            hold(*loaded);
        } catch (...) {
            next_.failure = std::current_exception();
            is_loaded_ = true;
        }
    }

    step_outline outline_of(loaded_batch<Data> const& first) {
        step_outline outline{
            .epoch = first.epoch, .number = first.step.number(), .batches_per_rank = first.step.size()};
        outline.before = done_steps_of(first.plan.state(), outline.number);
        outline.after = done_steps_of(first.plan.state(), outline.number + 1);
        if (options_.loader.divide)
            for (batch_view const batch : step_view(first.plan.state(), outline.number))
                outline.checksum += sample_checksum(batch);
        if (std::exchange(epoch_, first.epoch) != first.epoch) {
            outline.new_plan = to_string(loader_.checkpoint());
            outline.fixed_denominator = fixed_denominator(first);
        }
        return outline;
    }

    double fixed_denominator(loaded_batch<Data> const& first) const {
        bool const is_mean_targets = options_.denominator == loss_denominator::mean_targets;
        bool const needs_lengths =
            is_mean_targets || (options_.denominator == loss_denominator::step_targets && !token_data<Data>);
        if (needs_lengths && !first.batch.has_lengths())
            fail<config_error>(
                "feed: the denominator counts targets, but the plan has no lengths; pass them to it, as ",
                "in batch(lengths, options), or count samples");
        if (is_mean_targets) return static_cast<double>(mean_step(first.plan).targets);
        return options_.denominator == loss_denominator::mean_samples ? mean_step(first.plan).samples : 0.0;
    }

    std::uint64_t owners_of_batch(cp_shard cp) const {
        int const stages = shape_.size(axis::pp);
        return count(shape_.ownership().end_stages_only ? std::min(stages, 2) : stages) *
               (shape_.ownership().one_per_cp_group ? 1 : cp.ranks.value());
    }

    void hold(loaded_batch<Data>& loaded) {
        cp_shard const cp = options_.loader.divide ? loaded.batch.cp_shard() : shape_.cp_shard();
        // Of the owners that load this batch, the first counts it.
        bool const is_first = cp.rank == 0 && shape_.coordinate(axis::pp) == 0;
        for (bad_record const& record : loaded.bad)
            next_.counts.bad_balance += digest_of(record.sample) * (is_first ? 1 - owners_of_batch(cp) : 1);
        if (is_first && !loaded.is_filler()) {
            next_.counts.samples += loaded.batch.size() - loaded.bad.size();
            next_.counts.targets += targets_in(loaded.data, loaded.batch, loaded.bad);
            next_.counts.bad_records += loaded.bad.size();
            if (options_.loader.divide) next_.counts.checksum += sample_checksum(loaded.batch);
        }
        if (shape_.ownership().one_per_cp_group)
            check_slice(loaded.data, cp, options_.cp);
        else
            keep_slice(loaded.data, cp, options_.cp);
        held_.push_back({{std::move(loaded.data), cp, loaded.is_filler()}, std::exchange(reports_, {})});
    }

    mesh shape_;
    feed_options const& options_;
    std::vector<sample_report> reports_;
    loader<Data> loader_;
    /// The rest of the present step, and then what has been taken of the next.
    std::deque<held_batch> held_;
    step_proposal next_;
    bool is_loaded_ = false;
    std::optional<std::uint64_t> epoch_;
};

} // namespace dataparallel::detail
