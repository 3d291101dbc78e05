#pragma once

// Finds the blocks that an order keeps together, from nothing but the sequence in which records are needed.
//
// The records of a block come in any sequence, but all within one stretch of time. So a run is grown around a record
// that is needed now, by the neighbours that are needed within twice the time that the run spans so far.

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/detail/wanted_records.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>

namespace dataparallel::detail {

class run_grower {
public:
    /// `look_further()` adds a job to `wanted`, and returns false if it may not.
    run_grower(stored_records const& source, loader_options const& options, wanted_records const& wanted,
               std::uint64_t mean_bytes, bool takes_short_runs, std::function<bool()> look_further)
        : source_(&source),
          options_(&options),
          wanted_(&wanted),
          takes_short_runs_(takes_short_runs),
          look_further_(std::move(look_further)),
          long_run_(std::clamp<std::uint64_t>((std::uint64_t{1} << 20) / mean_bytes, 4, 16)),
          longest_run_(std::min(ceil_div(options.max_read_bytes.value(), mean_bytes), wanted_records::max_needs)),
          widest_gap_(std::min<std::uint64_t>(ceil_div(options.max_gap_bytes.value(), mean_bytes), 4096)) {}

    /// The present job's lane has its next turn within this many needs.
    void set_turn(std::uint64_t needs) { turn_ = needs; }

    struct block {
        record_run read;       ///< All of it, or as much as one read takes.
        bool is_shared = true; ///< Whether a later job needs some of it.
    };

    /// Nothing if the record, which is open, seems to lie in no block.
    std::optional<block> around(index record) {
        growing_run const found = grow(record);
        if (found.wanted < long_run_ && !is_complete(found)) return std::nullopt;
        return block{within_read_size(found.run(), record), found.span != 0};
    }

private:
    static constexpr std::uint64_t never = wanted_records::never;

    struct growing_run {
        index first = 0;
        index end = 0;
        record_run bounds;        // Empty until it has a neighbour.
        std::uint64_t wanted = 1; // Its records, without gaps.
        std::uint64_t span = 0;   // The longest wait for one of them.

        record_run run() const { return {first, end - first}; }
    };

    std::uint64_t seen() const { return wanted_->seen(); }

    growing_run grow(index record) {
        growing_run run{.first = record, .end = record + 1, .bounds = {}, .span = wanted_->wait_of(record)};
        while (run.run() != run.bounds && run.run().size < longest_run_) {
            std::uint64_t limit = time_to_end(run);
            if (run.wanted < long_run_) { // It is too short to tell its span, so it waits for any neighbour.
                limit = std::max(run.span, first_neighbour(run));
                if (limit == never && look_to(seen() + seen() / 4 + 1)) continue;
                if (limit == never) break;
            }
            look_to(limit + 1);
            if (run.bounds.size == 0) {
                run.bounds = bounds_around(record);
                continue;
            }
            if (!extend(run, limit)) break;
        }
        return run;
    }

    /// The wait by which a run of a block that is still filling has all but surely grown.
    std::uint64_t time_to_end(growing_run const& run) const {
        return run.span + run.span * std::max<std::uint64_t>(1, 16 / run.wanted) + turn_;
    }

    /// Whether a short run is a whole block. Near the end of an epoch, it is judged by the one before.
    bool is_complete(growing_run const& run) {
        if (run.wanted < 2) return false;
        if (takes_short_runs_ || run.run() == run.bounds || run.run().size >= longest_run_) return true;
        if (time_to_end(run) < seen()) short_span_ = std::max(short_span_, run.span);
        return run.span <= short_span_;
    }

    /// Returns whether it got any further.
    bool look_to(std::uint64_t wait) {
        std::uint64_t const before = seen();
        while (seen() < wait && look_further_()) {
        }
        return seen() != before;
    }

    std::uint64_t first_neighbour(growing_run const& run) const {
        record_run const bounds = run.bounds.size != 0 ? run.bounds : record_run{0, source_->size()};
        std::uint64_t least = never;
        for (std::uint64_t gap = 0; gap <= widest_gap_; ++gap) {
            if (run.first - bounds.first > gap) least = std::min(least, wanted_->wait_of(run.first - gap - 1));
            if (bounds.end() - run.end > gap) least = std::min(least, wanted_->wait_of(run.end + gap));
        }
        return least;
    }

    /// Takes in the neighbours that wait at most `limit`, and returns whether there were any.
    bool extend(growing_run& run, std::uint64_t limit) {
        std::uint64_t const before = run.wanted;
        run.first -= reach(run, run.first - 1, -1, run.first - run.bounds.first, limit);
        run.end += reach(run, run.end, 1, run.bounds.end() - run.end, limit);
        if (widest_gap_ != 0) { // Gaps fill up too.
            auto const [wanted, span] = wanted_->open_in(run.run());
            run.wanted = wanted;
            run.span = std::max(run.span, span);
        }
        return run.wanted != before;
    }

    /// How many of the `most` records from `start` on, in a direction, belong to the run.
    std::uint64_t reach(growing_run& run, index start, int direction, std::uint64_t most, std::uint64_t limit) const {
        auto const at = [=](std::uint64_t k) { return direction > 0 ? start + k : start - k; };
        std::uint64_t taken = 0;
        for (std::uint64_t gap = 0; gap <= widest_gap_ && taken + gap < most; ++gap) {
            auto const [wanted, span] = wanted_->stretch_from(at(taken + gap), direction, most - taken - gap, limit);
            if (wanted == 0) continue;
            if (gap != 0 && source_->bytes({std::min(at(taken), at(taken + gap - 1)), gap}) > options_->max_gap_bytes)
                break;
            taken += std::exchange(gap, 0) + wanted;
            run.wanted += wanted;
            run.span = std::max(run.span, span);
        }
        return taken;
    }

    /// The record's file, as far as a read can reach. A read of two files saves nothing, and fails with either.
    record_run bounds_around(index record) {
        if (record - file_.first >= file_.size) {
            record_origin const origin = source_->origin(record);
            auto const is_within = [&](std::uint64_t step) {
                if (step >= source_->size() - record) return false;
                record_origin const other = source_->origin(record + step);
                return other.record == origin.record + step && other.file == origin.file;
            };
            std::uint64_t step = 1;
            while (is_within(step)) step *= 2;
            std::uint64_t within = 0;
            for (step /= 2; step != 0; step /= 2)
                if (is_within(within + step)) within += step;
            std::uint64_t const before = std::min(origin.record, record);
            file_ = {record - before, before + within + 1};
        }
        index const first = record - std::min(record - file_.first, longest_run_);
        return {first, std::min(file_.end(), record + longest_run_ + 1) - first};
    }

    /// Cuts the run from its start into the largest reads, and gives the one that holds the record.
    record_run within_read_size(record_run run, index record) const {
        while (source_->bytes(run) > options_->max_read_bytes) {
            std::uint64_t size = 1;
            for (std::uint64_t step = std::bit_floor(run.size); step != 0; step /= 2)
                if (size + step < run.size && source_->bytes({run.first, size + step}) <= options_->max_read_bytes)
                    size += step;
            if (record < run.first + size) return {run.first, size};
            run = {run.first + size, run.size - size};
        }
        return run;
    }

    stored_records const* source_;
    loader_options const* options_;
    wanted_records const* wanted_;
    bool takes_short_runs_;
    std::function<bool()> look_further_;
    std::uint64_t long_run_; // In records, as are the next two.
    std::uint64_t longest_run_;
    std::uint64_t widest_gap_;

    std::uint64_t turn_ = 0;
    std::uint64_t short_span_ = 0;
    record_run file_;
};

} // namespace dataparallel::detail
