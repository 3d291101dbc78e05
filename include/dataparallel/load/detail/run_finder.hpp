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
#include <memory>
#include <queue>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

class run_finder {
public:
    /// `look_further()` adds the next job, and returns false if it may not. If it `holds_buffers`, every run is
    /// read together, however short it is and however much is held.
    run_finder(stored_records const& source, loader_options const& options, std::uint64_t mean_bytes,
               bool holds_buffers, std::function<bool()> look_further)
        : source_(&source),
          options_(&options),
          holds_buffers_(holds_buffers),
          look_further_(std::move(look_further)),
          long_run_(std::clamp<std::uint64_t>((std::uint64_t{1} << 20) / mean_bytes, 4, 16)),
          longest_run_(std::min(ceil_div(options.max_read_bytes.value(), mean_bytes), max_needs)),
          widest_gap_(std::min<std::uint64_t>(ceil_div(options.max_gap_bytes.value(), mean_bytes), 4096)) {}

    /// More are added only within a shuffle buffer, and for the rest of one job.
    static constexpr std::uint64_t max_needs = std::uint64_t{1} << 22;

    /// Never more.
    static constexpr std::uint64_t max_wait = std::uint64_t{1} << 30;

    /// The records that it keeps room for.
    std::uint64_t room() const { return wanted_.pages() * page_size; }

    struct added_needs {
        std::uint64_t all = 0;
        std::uint64_t near = 0; ///< Those with a neighbour or a repeat among the earlier ones; all, unless counted.
    };

    /// Adds the job's needs that have no read, but for those that are `left_out`.
    added_needs add(load_job const& job, std::span<record_run const> left_out, bool counts_neighbours) {
        std::uint32_t const mark = static_cast<std::uint32_t>(end_) | is_marked;
        end_ += job.records.size();
        bool const in_parts = source_->reads_in_parts(job);
        has_parts_ = has_parts_ || in_parts;
        if (!counts_neighbours && !has_parts_ && job.read_of.empty() && left_out.empty()) {
            for (index const record : job.records) wanted_.find_or_add(record).marks[record % page_size] = mark;
            return {job.records.size(), job.records.size()};
        }
        std::uint64_t all = 0;
        std::uint64_t near = 0;
        for (std::size_t k = 0; k < job.records.size(); ++k) {
            auto const holds_it = [&](record_run run) { return job.records[k] - run.first < run.size; };
            if (!job.is_own(k) || std::ranges::any_of(left_out, holds_it)) continue;
            ++all;
            std::size_t const pages = wanted_.pages();
            wanted_records::page& page = wanted_.find_or_add(job.records[k]);
            std::size_t const at = job.records[k] % page_size;
            auto const& marks = page.marks;
            if (widest_gap_ != 0 ? wanted_.pages() == pages
                                 : (marks[(at - 1) % page_size] | marks[at] | marks[(at + 1) % page_size]) != 0)
                ++near;
            if (has_parts_) {
                page.bytes.resize(page_size);
                page.bytes[at] = (marks[at] != 0 ? page.bytes[at] : 0) + source_->part_bytes(job.part(k));
            }
            page.marks[at] = mark;
        }
        return {all, counts_neighbours ? near : all};
    }

    /// Gives the earliest job that was added the reads that it shares, and returns how many needs they serve.
    /// Its lane has its next turn within `turn` needs.
    std::size_t share(load_job& job, std::uint64_t turn) {
        std::span<index const> const records = job.records;
        bool const has_units = !job.read_of.empty();
        job.read_of.resize(records.size());
        record_read const** const read_of = job.read_of.data();
        turn_ = turn;
        std::size_t served = records.size();
        for (std::size_t k = 0; k < records.size(); ++k) {
            if (has_units && read_of[k] != nullptr) {
                --served;
                continue;
            }
            wanted_records::page const* const page = wanted_.find(records[k]);
            std::uint32_t read = page != nullptr ? page->reads[records[k] % page_size] : 0;
            if (read == 0) [[unlikely]] {
                read = start_read(job, records[k]);
                served -= read == 0 ? 1 : 0;
            }
            read_of[k] = reads_[read].get();
        }
        now_ += records.size();
        end_reads(job);
        return served;
    }

    /// About how many needs the reads that have begun will still serve.
    std::uint64_t needs_covered() const { return std::min(records_held_, last_use_ - std::min(last_use_, now_)); }

    /// Makes this job the last to use each read. Nothing may be called afterwards.
    void end_all(load_job& job) {
        for (auto& read : reads_)
            if (read) job.last_uses.push_back(std::move(read));
    }

private:
    static constexpr std::uint32_t is_marked = std::uint32_t{1} << 31;
    static constexpr std::size_t page_size = wanted_records::page_size;
    static constexpr std::uint64_t never = std::numeric_limits<std::uint64_t>::max();

    struct growing_run {
        index first = 0;
        index end = 0;
        record_run bounds;        // Empty until it has a neighbour.
        std::uint64_t wanted = 1; // Its records, without gaps.
        std::uint64_t span = 0;   // The longest wait for one of them.

        record_run run() const { return {first, end - first}; }
    };

    /// A record's mark is the time of the last job that needs it. This is how far off that is.
    std::uint64_t wait_of(std::uint32_t mark) const {
        return mark == 0 ? never : (mark - static_cast<std::uint32_t>(now_)) & (is_marked - 1);
    }
    std::uint64_t seen() const { return end_ - now_; }

    /// Calls `visit(page, first, end, record)` with the run's places in each page that there is, and the first's
    /// record.
    template <class Visit>
    void for_pages(record_run run, Visit const& visit) const {
        for (index record = run.first; record < run.end();) {
            std::size_t const first = record % page_size;
            std::size_t const size = std::min<std::uint64_t>(run.end() - record, page_size - first);
            if (wanted_records::page* const page = wanted_.find(record)) visit(*page, first, first + size, record);
            record += size;
        }
    }

    /// Calls `visit(page, record)` for each record that is needed and has no read.
    template <class Visit>
    void for_open_records(record_run run, Visit const& visit) const {
        for_pages(run, [&](wanted_records::page& page, std::size_t first, std::size_t end, index record) {
            for (; first < end; ++first, ++record)
                if (page.open_mark(record) != 0) visit(page, record);
        });
    }

    /// The number of a new read around one of this job's records, or 0 if none is worth sharing with later jobs.
    [[gnu::noinline]] std::uint32_t start_read(load_job& job, index record) {
        if (wanted_.mark_of(record) == 0) return 0;
        growing_run const found = grow(record);
        if (found.wanted < long_run_ && !is_complete(found)) {
            if (wait_of(wanted_.mark_of(record)) == 0) leave_to_jobs({record, 1});
            return 0;
        }
        record_run const run = within_read_size(found.run(), record);
        std::uint64_t const bytes = source_->bytes(run);
        if (found.span == 0 || run.size == 1 || (!holds_buffers_ && bytes_held_ + bytes > options_->max_bytes_ahead) ||
            (has_parts_ && !is_nearly_all_needed(run))) {
            leave_to_jobs(run);
            return 0;
        }
        auto made = std::make_shared<record_read>();
        made->run = run;
        made->bytes = bytes;
        job.reads.push_back(made);
        bytes_held_ += bytes;
        records_held_ += run.size;
        if (unused_numbers_.empty()) {
            unused_numbers_.push_back(static_cast<std::uint32_t>(reads_.size()));
            reads_.emplace_back();
        }
        std::uint32_t const number = unused_numbers_.back();
        unused_numbers_.pop_back();
        reads_[number] = std::move(made);
        std::uint64_t const last_use = now_ + hand_to_read(run, number);
        last_uses_.emplace(last_use, number);
        last_use_ = std::max(last_use_, last_use);
        return number;
    }

    /// Returns the longest wait. The loops over a page take no branch, so that they are vectorised.
    std::uint64_t hand_to_read(record_run run, std::uint32_t number) {
        std::uint32_t span = 0;
        auto const now = static_cast<std::uint32_t>(now_);
        for_pages(run, [&](wanted_records::page& page, std::size_t first, std::size_t end, index) {
            auto const from = static_cast<std::uint32_t>(first);
            auto const size = static_cast<std::uint32_t>(end - first);
            std::uint32_t longest = span;
            for (std::uint32_t k = 0; k < page_size; ++k) {
                std::uint32_t const taken =
                    all_if(k - from < size) & all_if(page.marks[k] != 0) & all_if(page.reads[k] == 0);
                longest = std::max(longest, (page.marks[k] - now) & (is_marked - 1) & taken);
                page.reads[k] |= number & taken;
                page.marks[k] &= ~taken;
            }
            span = longest;
        });
        return span;
    }

    static std::uint32_t all_if(bool condition) { return 0U - static_cast<std::uint32_t>(condition); }

    void leave_to_jobs(record_run run) {
        for_open_records(run, [](wanted_records::page& page, index record) { page.marks[record % page_size] = 0; });
        for_pages(run, [this](wanted_records::page& page, auto...) { wanted_.drop_if_empty(page); });
    }

    /// Ends the reads that no job after this one needs. One whose records were wanted again meanwhile goes on.
    void end_reads(load_job& job) {
        while (!last_uses_.empty() && last_uses_.top().first < now_) {
            std::uint32_t const number = last_uses_.top().second;
            last_uses_.pop();
            record_run const run = reads_[number]->run;
            if (std::uint64_t const wait = clear_repeats(run, number); wait != never) {
                last_uses_.emplace(now_ + wait, number);
                continue;
            }
            for_pages(run, [&](wanted_records::page& page, auto...) {
                for (std::uint32_t& read : page.reads) read &= all_if(read != number);
                wanted_.drop_if_empty(page);
            });
            bytes_held_ -= reads_[number]->bytes;
            records_held_ -= run.size;
            job.last_uses.push_back(std::move(reads_[number]));
            unused_numbers_.push_back(number);
        }
    }

    /// Returns the longest wait for a record of the read that was marked again, or `never`.
    std::uint64_t clear_repeats(record_run run, std::uint32_t number) {
        std::uint64_t longest = never;
        for_pages(run, [&](wanted_records::page& page, auto...) {
            std::uint32_t any = 0;
            for (std::uint32_t const mark : page.marks) any |= mark;
            for (std::size_t k = 0; any != 0 && k < page_size; ++k) {
                if (page.reads[k] != number) continue;
                std::uint64_t const wait = wait_of(std::exchange(page.marks[k], 0));
                if (wait < seen() && (longest == never || wait > longest)) longest = wait;
            }
        });
        return longest;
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
        if (holds_buffers_ || run.run() == run.bounds || run.run().size >= longest_run_) return true;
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
            for_open_records(run.run(), [&](wanted_records::page const& page, index record) {
                ++run.wanted;
                run.span = std::max(run.span, wait_of(page.open_mark(record)));
            });
        }
        return run.wanted != before;
    }

    /// How many of the `most` records from `start` on, in a direction, belong to the run.
    std::uint64_t reach(growing_run& run, index start, int direction, std::uint64_t most, std::uint64_t limit) const {
        std::uint64_t taken = 0;
        std::uint64_t wanted = run.wanted;
        std::uint64_t span = run.span;
        for (std::uint64_t k = 0; k < most && k - taken <= widest_gap_;) {
            index const record = direction > 0 ? start + k : start - k;
            wanted_records::page const* const page = wanted_.find(record);
            // Most of a block is whole pages that belong to it.
            if (page != nullptr && k == taken && most - k >= page_size &&
                record % page_size == (direction > 0 ? 0 : page_size - 1)) {
                if (std::uint64_t const wait = longest_wait(*page); wait <= limit) {
                    taken = k += page_size;
                    wanted += page_size;
                    span = std::max(span, wait);
                    continue;
                }
            }
            std::uint64_t const gap = k++ - taken;
            std::uint64_t const wait = page != nullptr ? wait_of(page->open_mark(record)) : never;
            if (wait > limit) continue;
            if (gap != 0 && source_->bytes({direction > 0 ? record - gap : record + 1, gap}) > options_->max_gap_bytes)
                break;
            taken = k;
            ++wanted;
            span = std::max(span, wait);
        }
        run.wanted = wanted;
        run.span = span;
        return taken;
    }

    /// `never` unless all of the page's records are needed and have no read.
    std::uint64_t longest_wait(wanted_records::page const& page) const {
        auto const now = static_cast<std::uint32_t>(now_);
        std::uint32_t longest = 0;
        std::uint32_t closed = 0;
        for (std::size_t k = 0; k < page_size; ++k) {
            longest = std::max(longest, (page.marks[k] - now) & (is_marked - 1));
            closed |= page.reads[k] | (~page.marks[k] & is_marked);
        }
        return closed == 0 ? longest : never;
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
        for_open_records(run, [&](wanted_records::page const& page, index record) {
            std::uint64_t const bytes = source_->bytes({record, 1});
            whole += bytes;
            needed += page.bytes.empty() ? bytes : std::min(page.bytes[record % page_size], bytes);
        });
        return whole - needed <= whole / 25;
    }

    stored_records const* source_;
    loader_options const* options_;
    bool holds_buffers_;
    std::function<bool()> look_further_;
    std::uint64_t long_run_; // In records, as are the next two.
    std::uint64_t longest_run_;
    std::uint64_t widest_gap_;

    wanted_records wanted_;
    std::vector<std::shared_ptr<record_read>> reads_{nullptr}; // By number; 0 is none.
    std::vector<std::uint32_t> unused_numbers_;
    using timed_read = std::pair<std::uint64_t, std::uint32_t>; // A time, and a read's number.
    std::priority_queue<timed_read, std::vector<timed_read>, std::greater<>> last_uses_;
    std::uint64_t last_use_ = 0;
    std::uint64_t bytes_held_ = 0;
    std::uint64_t records_held_ = 0;
    std::uint64_t now_ = 0;
    std::uint64_t end_ = 0;
    std::uint64_t turn_ = 0;
    std::uint64_t short_span_ = 0;
    record_run file_;
    bool has_parts_ = false;
};

} // namespace dataparallel::detail
