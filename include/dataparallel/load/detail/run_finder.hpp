#pragma once

// Finds the blocks that an order keeps together, from nothing but the sequence in which records are needed.
//
// The records of a block come in any sequence, but all within one stretch of time. So a run is grown around a record
// that is needed now, by the neighbours that are needed within twice the time that the run spans so far. Time is
// counted in needs.

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/detail/wanted_records.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <utility>
#include <vector>

namespace dataparallel::detail {

class run_finder {
public:
    /// `look_further()` adds the next job, and returns false if it may not.
    run_finder(stored_records const& source, loader_options const& options, std::uint64_t mean_bytes,
               std::function<bool()> look_further)
        : source_(&source),
          options_(&options),
          look_further_(std::move(look_further)),
          long_run_(std::clamp<std::uint64_t>((std::uint64_t{1} << 20) / mean_bytes, 4, 16)),
          longest_run_(std::min(ceil_div(options.max_read_bytes.value(), mean_bytes), max_needs)),
          widest_gap_(std::min<std::uint64_t>(ceil_div(options.max_gap_bytes.value(), mean_bytes), 4096)) {}

    /// More are never added, but for the rest of one job.
    static constexpr std::uint64_t max_needs = std::uint64_t{1} << 22;

    /// The time after the last need that was added.
    std::uint64_t end() const { return end_; }
    bool is_full() const { return wanted_.pages() * wanted_records::page_size >= 4 * max_needs; }

    /// Adds the job's needs that have no read. Returns how many have a neighbour or a repeat among the earlier ones.
    std::uint64_t add(load_job& job) {
        make_room(job.records.size());
        bool const in_parts = source_->reads_in_parts(job);
        bool const spans_gaps = widest_gap_ != 0;
        has_parts_ = has_parts_ || in_parts;
        std::uint64_t const mask = needs_.size() - 1;
        std::uint64_t time = end_;
        std::uint64_t near = 0;
        for (std::size_t k = 0; k < job.records.size(); ++k) {
            if (job.read_of[k] != nullptr) continue;
            wanted_records::page& page = wanted_.find_or_add(job.records[k]);
            std::uint32_t* const mark = &page[job.records[k]];
            near += (mark[-1] | mark[0] | mark[1] | (spans_gaps ? page.marked : 0)) != 0 ? 1 : 0;
            page.marked += *mark == 0 ? 1 : 0;
            std::uint64_t const bytes = in_parts ? std::min(source_->part_bytes(job.parts[k]), all_bytes) : all_bytes;
            needs_[time & mask] = {&job.read_of[k], *mark, static_cast<std::uint32_t>(bytes)};
            *mark = static_cast<std::uint32_t>(time++) | is_marked;
        }
        end_ = time;
        return near;
    }

    /// Starts on the job whose needs are from `first` to `end`. Its lane has its next turn within `turn` needs.
    void begin_job(std::uint64_t first, std::uint64_t end, std::uint64_t turn) {
        now_ = first;
        job_needs_ = end - first;
        turn_ = turn;
    }

    /// The run that is worth sharing with later jobs around one of this job's records, or an empty one.
    record_run run_around(index record) {
        if (wanted_.mark_of(record) == 0) return {};
        growing_run found = grow(record);
        if (found.wanted < long_run_ && !is_complete(found)) return {};
        record_run const run = within_read_size(found.run(), record);
        if (found.span >= job_needs_ && run.size > 1 && (!has_parts_ || is_nearly_all_needed(run))) return run;
        take(run, nullptr);
        return {};
    }

    struct uses {
        std::uint64_t count = 0;
        std::uint64_t last_time = 0;
    };

    /// Gives `read` to every need of the run's records that has been added.
    uses take(record_run run, record_read const* read) {
        std::uint64_t count = 0;
        std::uint64_t span = 0;
        for_marks(run, [&](index, std::uint32_t mark) {
            span = std::max(span, wait_of(mark));
            for_needs(mark, [&](need const& each) { *each.read = read, ++count; });
            return true;
        });
        return {count, now_ + span};
    }

    /// Leaves one of this job's records to the job. A later need of it stays.
    void pass_over(index record) {
        for_marks({record, 1}, [this](index, std::uint32_t mark) { return wait_of(mark) < job_needs_; });
    }

private:
    static constexpr std::uint32_t is_marked = std::uint32_t{1} << 31;
    static constexpr std::uint64_t all_bytes = std::numeric_limits<std::uint32_t>::max();
    static constexpr std::uint64_t never = std::numeric_limits<std::uint64_t>::max();

    struct need {
        record_read const** read = nullptr;
        std::uint32_t earlier = 0; // The mark of the record's need before this one, or 0.
        std::uint32_t bytes = 0;
    };

    struct growing_run {
        index first = 0;
        index end = 0;
        record_run bounds;        // Empty until it has a neighbour.
        std::uint64_t wanted = 1; // Its records, without gaps.
        std::uint64_t span = 0;   // The longest wait for one of them.

        record_run run() const { return {first, end - first}; }
    };

    /// A record's mark is the time of its last need. This is how far off that is.
    std::uint64_t wait_of(std::uint32_t mark) const {
        return mark == 0 ? never : (mark - static_cast<std::uint32_t>(now_)) & (is_marked - 1);
    }
    std::uint64_t seen() const { return end_ - now_; }

    void make_room(std::uint64_t more) {
        if (seen() + more <= needs_.size()) return;
        std::size_t size = 4 * needs_.size();
        while (size < seen() + more) size *= 2;
        std::vector<need> larger(size);
        for (std::uint64_t time = now_; time < end_; ++time)
            larger[time & (size - 1)] = needs_[time & (needs_.size() - 1)];
        needs_ = std::move(larger);
    }

    /// Visits the marked records, and clears each mark for which `visit` returns true.
    template <class Visit>
    void for_marks(record_run run, Visit const& visit) {
        for (index record = run.first; record < run.end();) {
            index const end = std::min(run.end(), (record / wanted_records::page_size + 1) * wanted_records::page_size);
            if (wanted_records::page* const page = wanted_.find(record)) {
                std::uint32_t cleared = 0;
                for (std::uint32_t* mark = &(*page)[record]; record < end; ++record, ++mark)
                    if (*mark != 0 && visit(record, *mark)) *mark = 0, ++cleared;
                wanted_.note_cleared(*page, cleared);
            }
            record = end;
        }
    }

    /// Visits a record's needs, but for those of earlier jobs.
    template <class Visit>
    void for_needs(std::uint32_t mark, Visit const& visit) const {
        while (wait_of(mark) < seen()) {
            need const& each = needs_[mark & (needs_.size() - 1)];
            visit(each);
            mark = each.earlier;
        }
    }

    growing_run grow(index record) {
        growing_run run{.first = record, .end = record + 1, .bounds = {}, .span = wait_of(wanted_.mark_of(record))};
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
        if (run.run() == run.bounds || run.run().size >= longest_run_) return true;
        if (time_to_end(run) < seen()) short_span_ = std::max(short_span_, run.span);
        return run.span <= short_span_;
    }

    /// Returns whether it got any further.
    bool look_to(std::uint64_t wait) {
        std::uint64_t const before = end_;
        while (seen() < wait && look_further_()) {
        }
        return end_ != before;
    }

    std::uint64_t first_neighbour(growing_run const& run) const {
        record_run const bounds = run.bounds.size != 0 ? run.bounds : record_run{0, source_->size()};
        std::uint64_t least = never;
        for (std::uint64_t gap = 0; gap <= widest_gap_; ++gap) {
            if (run.first - bounds.first > gap) least = std::min(least, wait_of(wanted_.mark_of(run.first - gap - 1)));
            if (bounds.end() - run.end > gap) least = std::min(least, wait_of(wanted_.mark_of(run.end + gap)));
        }
        return least;
    }

    /// Takes in the neighbours that wait at most `limit`, and returns whether there were any.
    bool extend(growing_run& run, std::uint64_t limit) {
        std::uint64_t const before = run.wanted;
        run.first -= reach(run, run.first - 1, -1, run.first - run.bounds.first, limit);
        run.end += reach(run, run.end, 1, run.bounds.end() - run.end, limit);
        if (widest_gap_ != 0) { // Gaps fill up too.
            run.wanted = 0;
            for_marks(run.run(), [&](index, std::uint32_t mark) {
                ++run.wanted;
                run.span = std::max(run.span, wait_of(mark));
                return false;
            });
        }
        return run.wanted != before;
    }

    /// How many of the `most` records from `start` on, in a direction, belong to the run.
    std::uint64_t reach(growing_run& run, index start, int direction, std::uint64_t most, std::uint64_t limit) const {
        std::uint64_t taken = 0;
        wanted_records::page* page = nullptr;
        index record = start;
        for (std::uint64_t k = 0; k < most && k - taken <= widest_gap_; ++k, record += static_cast<index>(direction)) {
            if (page == nullptr || page->number != record / wanted_records::page_size) page = wanted_.find(record);
            std::uint64_t const wait = page != nullptr ? wait_of((*page)[record]) : never;
            if (wait > limit) continue;
            if (std::uint64_t const gap = k - taken;
                gap != 0 && source_->bytes({direction > 0 ? record - gap : record + 1, gap}) > options_->max_gap_bytes)
                break;
            taken = k + 1;
            ++run.wanted;
            run.span = std::max(run.span, wait);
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

    /// If not, the other parts are another rank's, or come much later.
    bool is_nearly_all_needed(record_run run) {
        std::uint64_t whole = 0;
        std::uint64_t needed = 0;
        for_marks(run, [&](index record, std::uint32_t mark) {
            std::uint64_t const bytes = source_->bytes({record, 1});
            std::uint64_t parts = 0;
            for_needs(mark, [&](need const& each) { parts += each.bytes; });
            whole += bytes;
            needed += std::min(parts, bytes);
            return false;
        });
        return whole - needed <= whole / 25;
    }

    stored_records const* source_;
    loader_options const* options_;
    std::function<bool()> look_further_;
    std::uint64_t long_run_; // In records, as are the next two.
    std::uint64_t longest_run_;
    std::uint64_t widest_gap_;

    wanted_records wanted_;
    std::vector<need> needs_ = std::vector<need>(256); // A ring, by time.
    std::uint64_t now_ = 0;
    std::uint64_t end_ = 0;
    std::uint64_t job_needs_ = 0;
    std::uint64_t turn_ = 0;
    std::uint64_t short_span_ = 0;
    record_run file_;
    bool has_parts_ = false;
};

} // namespace dataparallel::detail
