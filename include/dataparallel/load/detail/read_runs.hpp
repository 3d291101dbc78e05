#pragma once

// Turns the records that are wanted into the runs to read.

#include <dataparallel/records/record_source.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// A `record_source` of any type.
class erased_records {
public:
    erased_records() = default;
    erased_records(erased_records const&) = delete;
    erased_records& operator=(erased_records const&) = delete;
    virtual ~erased_records() = default;

    virtual std::uint64_t size() const = 0;
    virtual record_origin origin(index record) const = 0;
    virtual std::uint64_t bytes(record_run run) const = 0;
    virtual record_run unit(index record) const = 0;
    virtual std::shared_ptr<void const> read(record_run run) const = 0;

    /// Appends the units of several records that `records` lie in, and returns the bytes of the other records.
    virtual std::uint64_t find_units(std::span<index const> records, std::vector<record_run>& units) const = 0;
};

struct merge_rules {
    std::uint64_t max_read_bytes = 0;
    std::uint64_t max_gap_bytes = 0;
};

inline void require_record(index record, std::uint64_t records) {
    if (record >= records)
        fail<data_error>("loader: the plan has sample ", record, " but the source has ", records,
                         " records; make the order from the source's size");
}

/// Sorts runs and drops each that lies within another. Then the last that starts at or before a record holds it.
inline void sort_runs(std::vector<record_run>& runs) {
    auto const before = [](record_run a, record_run b) {
        return a.first != b.first ? a.first < b.first : a.size > b.size;
    };
    if (!std::ranges::is_sorted(runs, before)) std::ranges::sort(runs, before);
    index end = 0;
    std::size_t kept = 0;
    for (record_run const run : runs) {
        if (run.end() <= end) continue;
        end = run.end();
        runs[kept++] = run;
    }
    runs.resize(kept);
}

/// Sorts runs and joins neighbours. `source` is a `record_source` or an `erased_records`.
template <class Source>
void merge_runs(std::vector<record_run>& runs, Source const& source, merge_rules rules) {
    sort_runs(runs);
    auto const joins = [&](record_run left, record_run right) {
        if (right.first > left.end() &&
            (rules.max_gap_bytes == 0 || source.bytes({left.end(), right.first - left.end()}) > rules.max_gap_bytes))
            return false;
        return source.bytes({left.first, right.end() - left.first}) <= rules.max_read_bytes;
    };
    std::size_t kept = 0;
    for (record_run const run : runs) {
        if (kept != 0 && joins(runs[kept - 1], run))
            runs[kept - 1].size = run.end() - runs[kept - 1].first;
        else
            runs[kept++] = run;
    }
    runs.resize(kept);
}

/// Appends `run` to `reads`. A unit that sticks out of it becomes a read of its own, for its other users to share.
inline void append_in_units(record_run run, erased_records const& source, std::vector<record_run>& reads) {
    index first = run.first;
    index end = run.end();
    for (record_run const unit : {source.unit(first), source.unit(end - 1)}) {
        if (unit.first >= run.first && unit.end() <= run.end()) continue;
        reads.push_back(unit);
        if (unit.first < run.first) first = unit.end();
        if (unit.end() > run.end()) end = unit.first;
    }
    if (first < end) reads.push_back({first, end - first});
}

/// Which of `firsts`, which ascend, is the last that is at most `record`; 0 if none is. It takes no branch on the data.
inline std::size_t last_not_above(std::span<index const> firsts, index record) {
    std::size_t found = 0;
    for (std::size_t left = firsts.size(); left > 1; left -= left / 2)
        found += firsts[found + left / 2] <= record ? left / 2 : 0;
    return found;
}

/// Tells, without sorting, which of a batch's records may have a neighbour or a repeat in it. It errs towards yes.
class neighbour_filter {
public:
    void add(index record) {
        std::uint8_t& seen = seen_[record % seen_.size()];
        seen = seen == 0 ? 1 : 2;
    }
    void remove(index record) { seen_[record % seen_.size()] = 0; }

    bool may_have_neighbour(index record) const {
        return seen_[(record - 1) % seen_.size()] + seen_[record % seen_.size()] + seen_[(record + 1) % seen_.size()] >
               1;
    }

private:
    std::array<std::uint8_t, std::size_t{1} << 15> seen_{};
};

} // namespace dataparallel::detail
