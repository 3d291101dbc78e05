#pragma once

#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/detail/run_finder.hpp>
#include <dataparallel/plan/divide.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// This rank's part of a plan, by the options' rule.
inline dealt_view part_of(plan const& whole, loader_options const& options) {
    if (!options.divide) return whole | deal({options.rank, options.ranks});
    divide_options rule = *options.divide;
    rule.rank = options.rank;
    rule.ranks = options.ranks;
    return whole | divide(std::move(rule));
}

/// Walks a rank's batches of one epoch, and gives each the reads that it shares with others: units, and runs of
/// neighbours. For that it looks ahead in the batches. It reads nothing, and no timing enters its result.
/// One thread at a time may use it.
class read_planner {
public:
    /// The source and the options must outlive it.
    read_planner(std::shared_ptr<epoch_plan const> epoch, stored_records const& source, loader_options const& options)
        : epoch_(std::move(epoch)),
          source_(&source),
          options_(&options),
          mean_bytes_(mean_bytes_of(source)),
          single_reads_(source.single_reads()) {
        std::uint64_t singly = 0;
        for (record_run const run : single_reads_) singly += run.size;
        if (singly == source.size() || options.max_read_bytes == 0) rest_ = no_limit;
    }
    read_planner(read_planner const&) = delete;
    read_planner& operator=(read_planner const&) = delete;

    /// Reads as far ahead at first as the planner of the epoch before did at last.
    void follow(read_planner const& before) {
        most_served_ = std::max(before.most_served_, before.most_served_before_);
    }

    /// Null after the last batch. An error comes in the turn of its batch.
    std::unique_ptr<load_job> next(call_log* log) {
        log_ = log;
        if (ahead_.empty() && !add_job()) {
            if (failure_) std::rethrow_exception(failure_);
            return nullptr;
        }
        upcoming& first = ahead_.front();
        load_job& job = *first.job;
        share_units(first);
        std::size_t shared = first.unit_needs;
        if (first.searched != 0 && runs_) shared += runs_->share(job, job.records.size() * lanes_in(job));
        job.own_needs = job.own_bytes = 0;
        if (shared != job.records.size()) source_->count_own(job);
        account(job, first.unit_needs);
        if (first.searched != 0 && runs_) judge_search(job, first.searched, shared - first.unit_needs);

        samples_ahead_ -= job.batch.size();
        needs_ahead_ -= job.records.size();
        near_ahead_ -= first.near;
        bytes_ahead_ -= first.bytes;
        auto ready = std::move(first.job);
        ahead_.pop_front();
        ++jobs_done_;
        return ready;
    }

private:
    /// Bounds the bookkeeping where batches are tiny.
    static constexpr std::size_t max_jobs = std::size_t{1} << 18;
    /// A unit that is needed again within this many turns of its lane is kept, whatever its size.
    static constexpr std::uint64_t turns_to_keep_unit = 4;
    /// A plan that reads from the start of its source gets its first batches alone, and so at once.
    static constexpr std::uint64_t first_jobs_alone = 32;

    struct unit_read {
        std::shared_ptr<record_read> read;
        std::uint64_t last_job = 0;
        std::uint64_t uses = 0;
        bool is_started = false;
    };

    struct upcoming {
        std::unique_ptr<load_job> job;
        std::vector<unit_read*> units;
        std::size_t unit_needs = 0;
        std::uint64_t searched = 0; // Those of its other needs that `runs_` has.
        std::uint64_t near = 0;     // Its needs that lie in a unit, or next to an earlier one.
        std::uint64_t bytes = 0;    // About those of its needs that lie in no unit.
    };

    /// A source that reports no size is not taken to be free.
    static std::uint64_t mean_bytes_of(stored_records const& source) {
        std::uint64_t const total = source.size() == 0 || source.has_views() ? 0 : source.bytes({0, source.size()});
        return total == 0 ? 4096 : ceil_div(total, source.size());
    }

    std::uint64_t lanes_in(load_job const& job) const {
        return std::min(job.step.size(), epoch_->steps.whole().state().lanes);
    }

    /// False at the end of the epoch, and after an error.
    bool add_job() try {
        if (failure_ || step_number_ == epoch_->steps.size()) return false;
        if (slot_ == 0) {
            begin_call(log_, user_call::kind::planning, epoch_->steps.whole()[step_number_].number());
            step_ = epoch_->steps[step_number_];
        }
        begin_call(log_, user_call::kind::planning, step_.number());
        upcoming added;
        added.job = std::make_unique<load_job>();
        load_job& job = *added.job;
        job.from = epoch_;
        job.step = step_;
        job.slot = slot_;
        job.batch = step_[slot_];
        if (++slot_ == step_.size()) slot_ = 0, ++step_number_;
        source_->find_needs(job, options_->read_pieces);
        job.samples = job.records.size();
        if (!source_->has_views()) note_needs(job, added);
        samples_ahead_ += job.batch.size();
        needs_ahead_ += job.records.size();
        near_ahead_ += added.near;
        bytes_ahead_ += added.bytes;
        ahead_.push_back(std::move(added));
        return true;
    } catch (...) {
        failure_ = std::current_exception();
        return false;
    }

    void note_needs(load_job& job, upcoming& added) {
        note_units(job, added);
        std::uint64_t const loose = job.records.size() - added.unit_needs;
        added.near = added.unit_needs;
        added.bytes = loose * mean_bytes_;
        if (source_->reads_in_parts(job) && rest_ == 0) {
            source_->count_own(job);
            added.bytes = job.own_bytes;
        }
        if (rest_ != 0) {
            rest_ -= std::min(rest_, loose);
            return;
        }
        if (loose == 0 || job.batch.is_filler() || (!owns_buffers() && is_read_alone(job))) return;
        if (!runs_) {
            runs_.emplace(*source_, *options_, mean_bytes_, owns_buffers(),
                          [this] { return may_look_further() && add_job(); });
            for (upcoming& earlier : ahead_) earlier.searched = 0;
        }
        auto const [searched, near] = runs_->add(job, single_reads_, !search_pays_);
        added.searched = searched;
        added.near += loose - searched + near;
    }

    /// Whether the plan has shuffle buffers, of which this rank needs every record.
    bool owns_buffers() const {
        plan_state const& state = epoch_->steps.whole().state();
        return state.buffer != 0 && state.lanes % options_->ranks == 0 && !options_->divide;
    }

    /// Whether the batch is one run that gains nothing from joining the next.
    bool is_read_alone(load_job const& job) {
        constexpr std::uint64_t large_read = std::uint64_t{256} << 10;
        record_run const run{job.records.front(), job.records.size()};
        if (!job.is_one_run()) return false;
        if (run.first == read_alone_to_ && jobs_done_ + ahead_.size() < first_jobs_alone) {
            read_alone_to_ = run.end();
            return true;
        }
        return run.size >= 256 || (run.size >= 4 && run.size * mean_bytes_ >= large_read);
    }

    void note_units(load_job& job, upcoming& added) {
        source_->find_units(job.records, unit_of_);
        if (unit_of_.empty()) return;
        job.read_of.resize(job.records.size());
        std::uint64_t const number = jobs_done_ + ahead_.size();
        unit_read* unit = nullptr;
        for (std::size_t k = 0; k < unit_of_.size(); ++k) {
            if (unit_of_[k].size == 1) continue;
            if (unit == nullptr || unit->read->run != unit_of_[k]) unit = &units_[unit_of_[k].first];
            if (!unit->read) {
                unit->read = read_for(unit_of_[k]);
                bytes_ahead_ += unit->read->bytes;
            }
            if (unit->uses++ == 0 || unit->last_job != number) added.units.push_back(unit);
            unit->last_job = number;
            job.read_of[k] = unit->read.get();
            ++added.unit_needs;
        }
    }

    std::shared_ptr<record_read> read_for(record_run run) const {
        auto made = std::make_shared<record_read>();
        made->run = run;
        made->bytes = source_->bytes(run);
        return made;
    }

    /// Whether the jobs ahead may still draw on the shuffle buffers of the first. Those are seen whole, whatever the
    /// limits, unless their records prove to lie apart. Twice their size allows for windows, pieces and uneven lanes.
    bool is_within_buffers() const {
        std::uint64_t const buffer = std::min(epoch_->steps.whole().state().buffer, wanted_records::max_wait);
        std::uint64_t const samples = std::min(2 * buffer * lanes_in(*ahead_.front().job), wanted_records::max_wait);
        return samples_ahead_ < samples && needs_ahead_ < wanted_records::max_wait &&
               (!runs_ || runs_->room() < 2 * wanted_records::max_needs + 4 * std::max(samples, needs_ahead_));
    }

    /// Of n needs that are drawn from a pool of p records, about n^2 / p come next to an earlier one. So few of them
    /// already show that the pool, such as that of a full shuffle, is more than memory holds, or than this rank will
    /// ever fill.
    bool may_look_further() const {
        if (is_within_buffers()) return true;
        if (bytes_ahead_ >= options_->max_bytes_ahead || needs_ahead_ >= wanted_records::max_needs ||
            ahead_.size() >= max_jobs || (runs_ && runs_->room() >= 2 * wanted_records::max_needs))
            return false;
        auto const needs = static_cast<double>(needs_ahead_);
        double const room =
            needs * static_cast<double>(options_->max_bytes_ahead.value()) / static_cast<double>(bytes_ahead_ + 1);
        auto const jobs = static_cast<double>(ahead_.size());
        auto const jobs_left =
            static_cast<double>(epoch_->steps.size() - step_number_) * static_cast<double>(step_.size());
        double const needs_left = needs * (jobs + jobs_left) / jobs;
        double const largest_pool = std::min({room, needs_left, static_cast<double>(wanted_records::max_needs)});
        return needs * needs <= 1.5 * largest_pool * static_cast<double>(near_ahead_ + 12);
    }

    void share_units(upcoming const& first) {
        load_job& job = *first.job;
        for (unit_read* const unit : first.units) {
            std::uint64_t const size = unit->read->run.size;
            if (!std::exchange(unit->is_started, true)) {
                job.reads.push_back(unit->read);
                unit_uses_left_ += static_cast<std::int64_t>(size);
            }
            auto const is_last_use = [&] { return unit->last_job == jobs_done_; };
            while (is_last_use() &&
                   (ahead_.size() <= turns_to_keep_unit * lanes_in(job) || (unit->uses != size && may_look_further())))
                if (!add_job()) break;
            if (!is_last_use()) continue;
            unit_uses_left_ += static_cast<std::int64_t>(unit->uses) - static_cast<std::int64_t>(size);
            bytes_ahead_ -= unit->read->bytes;
            job.last_uses.push_back(unit->read);
            units_.erase(index{unit->read->run.first});
        }
    }

    /// The next reads are started as many needs ahead as the present ones have lately had left to serve at most:
    /// a buffer ahead.
    void account(load_job& job, std::size_t unit_needs) {
        std::uint64_t const shared = job.records.size() - job.own_needs;
        job.bytes = job.own_bytes + shared * mean_bytes_;
        for (auto const& read : job.reads) job.bytes += read->bytes;
        auto const served = static_cast<std::uint64_t>(std::max<std::int64_t>(0, unit_uses_left_)) +
                            (runs_ ? runs_->needs_covered() : 0);
        needs_done_ += job.records.size();
        most_served_ = std::max(most_served_, served);
        if (needs_done_ > period_end_) {
            most_served_before_ = std::exchange(most_served_, served);
            period_end_ = needs_done_ + 2 * most_served_before_;
        }
        job.samples_ahead = std::max(most_served_, most_served_before_);
        unit_uses_left_ -= static_cast<std::int64_t>(unit_needs);
    }

    /// Where the search finds next to nothing, it rests, for longer each time.
    void judge_search(load_job& job, std::uint64_t searched, std::uint64_t found) {
        searched_ += searched;
        found_ += found;
        if (searched_ < 1024) return;
        search_pays_ = found_ >= searched_ - searched_ / 8;
        if (found_ < searched_ / 32 && runs_) {
            rest_ = last_rest_ = std::max(4 * last_rest_, 16 * needs_ahead_);
            runs_->end_all(job);
            runs_.reset();
        }
        searched_ = found_ = 0;
    }

    std::shared_ptr<epoch_plan const> epoch_;
    stored_records const* source_;
    loader_options const* options_;
    std::uint64_t mean_bytes_;
    std::vector<record_run> single_reads_;
    call_log* log_ = nullptr;

    // Where `add_job` goes on.
    std::uint64_t step_number_ = 0;
    std::uint64_t slot_ = 0;
    step_view step_;
    std::exception_ptr failure_;

    std::deque<upcoming> ahead_;
    std::uint64_t jobs_done_ = 0;
    std::uint64_t samples_ahead_ = 0;
    std::uint64_t needs_ahead_ = 0;
    std::uint64_t near_ahead_ = 0;
    std::uint64_t bytes_ahead_ = 0; // With those of `units_`.

    std::unordered_map<index, unit_read> units_; // Those that a job in `ahead_` needs, by their first record.
    std::vector<record_run> unit_of_;

    std::optional<run_finder> runs_;
    bool search_pays_ = false;
    index read_alone_to_ = 0;
    std::uint64_t searched_ = 0; // In needs, as are all that follow.
    std::uint64_t found_ = 0;
    std::uint64_t rest_ = 0;
    std::uint64_t last_rest_ = 0;

    std::int64_t unit_uses_left_ = 0;
    std::uint64_t needs_done_ = 0;
    std::uint64_t most_served_ = 0;
    std::uint64_t most_served_before_ = 0;
    std::uint64_t period_end_ = 0;
};

} // namespace dataparallel::detail
