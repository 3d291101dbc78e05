#pragma once

#include <dataparallel/load/detail/load_job.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// Merges the neighbours among the records that one batch reads for itself. Use one for batch after batch.
class own_runs {
public:
    void find(load_job const& job, stored_records const& source, loader_options const& options) {
        std::span<index const> const records = job.records;
        bytes_ = job.own_bytes;
        if (job.own_needs == records.size() && bytes_ <= options.max_read_bytes && job.is_one_run()) {
            is_one_to_one_ = false;
            runs_.assign(1, {records.front(), records.size()});
            run_of_.assign(records.size(), 0);
            return;
        }
        merged_.clear();
        if (!source.has_views()) find_neighbours(job, options);
        is_one_to_one_ = job.own_needs == records.size() && merged_.empty();
        if (is_one_to_one_) {
            runs_.resize(records.size());
            std::ranges::transform(records, runs_.begin(), [](index record) { return record_run{record, 1}; });
            return;
        }
        runs_.clear();
        run_of_.resize(records.size());
        merge_neighbours(records, source, options);

        std::size_t size = runs_.size();
        runs_.resize(size + job.own_needs - merged_.size());
        auto next_merged = merged_.begin();
        for (std::size_t k = 0; k < records.size(); ++k) {
            if (next_merged != merged_.end() && *next_merged == k) {
                ++next_merged;
            } else if (job.is_own(k)) {
                run_of_[k] = size;
                runs_[size++] = {records[k], 1};
            }
        }
    }

    std::span<record_run const> runs() const { return runs_; }
    std::uint64_t bytes() const { return bytes_; }
    /// For one of the job's own needs.
    std::size_t run_of(std::size_t need) const { return is_one_to_one_ ? need : run_of_[need]; }
    /// Whether run k is the record of need k alone.
    bool is_one_to_one() const { return is_one_to_one_; }

private:
    static constexpr std::size_t seen_size = std::size_t{1} << 15;

    /// Under a full shuffle few records have a neighbour or a repeat, and a table spares the others the sorting.
    void find_neighbours(load_job const& job, loader_options const& options) {
        std::span<index const> const records = job.records;
        auto const seen = [table = seen_.data()](index record) -> std::uint8_t& { return table[record % seen_size]; };
        bool const spans_gaps = options.max_gap_bytes != 0;
        for (index const record : records) seen(record) = seen(record) == 0 ? 1 : 2;
        for (std::size_t k = 0; k < records.size(); ++k)
            if (index const record = records[k];
                (spans_gaps || seen(record - 1) + seen(record) + seen(record + 1) > 1) && job.is_own(k))
                merged_.push_back(k);
        for (index const record : records) seen(record) = 0;
    }

    void merge_neighbours(std::span<index const> records, stored_records const& source, loader_options const& options) {
        sorted_ = merged_;
        auto const record_of = [records](std::size_t need) { return records[need]; };
        if (!std::ranges::is_sorted(sorted_, {}, record_of)) std::ranges::sort(sorted_, {}, record_of);
        bool is_exact = true; // Whether the runs hold each need once, and nothing else.
        for (std::size_t k = 0; k < sorted_.size();) {
            // Most stretches fit into one read, and then cost one look at their size.
            std::size_t end = k + 1;
            while (end < sorted_.size() && records[sorted_[end]] == records[sorted_[end - 1]] + 1) ++end;
            record_run stretch{records[sorted_[k]], end - k};
            while (stretch.size > 1 && source.bytes(stretch) > options.max_read_bytes) stretch.size /= 2;
            bool const repeats = !runs_.empty() && stretch.first < runs_.back().end();
            if (repeats) stretch.size = 1;
            if (repeats || (!runs_.empty() && joins(runs_.back(), stretch, source, options))) {
                is_exact = is_exact && stretch.first == runs_.back().end();
                runs_.back().size = stretch.end() - runs_.back().first;
            } else {
                runs_.push_back(stretch);
            }
            for (end = k + stretch.size; k < end; ++k) run_of_[sorted_[k]] = runs_.size() - 1;
        }
        if (is_exact) return;
        for (std::size_t const need : merged_) bytes_ -= source.bytes({records[need], 1});
        for (record_run const run : runs_) bytes_ += source.bytes(run);
    }

    static bool joins(record_run left, record_run right, stored_records const& source, loader_options const& options) {
        if (right.first > left.end() && (options.max_gap_bytes == 0 ||
                                         source.bytes({left.end(), right.first - left.end()}) > options.max_gap_bytes))
            return false;
        return source.bytes({left.first, right.end() - left.first}) <= options.max_read_bytes;
    }

    std::vector<record_run> runs_;
    std::vector<std::size_t> run_of_;
    std::vector<std::size_t> merged_;
    std::vector<std::size_t> sorted_;
    std::uint64_t bytes_ = 0;
    bool is_one_to_one_ = false;
    std::array<std::uint8_t, seen_size> seen_{};
};

} // namespace dataparallel::detail
