#pragma once

#include <dataparallel/collate/load_context.hpp>
#include <dataparallel/load/detail/job_maker.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/records/detail/optional_reads.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

struct record_read : background_read {
    record_run run;
    std::optional<piece> part; ///< If set, only this is read.
};

struct epoch_plan {
    std::uint64_t epoch = 0;
    dealt_view steps;
};

/// A batch of a plan. It has one *need* of a stored record for each sample, or several for a token row.
struct load_job : prefetch_job {
    std::string name() const override {
        return message("batch ", slot, " of step ", step.number(), " of epoch ", from->epoch);
    }

    /// Whether the worker reads need `k` itself.
    bool is_own(std::size_t k) const { return read_of.empty() || read_of[k] == nullptr; }
    /// Whether its records follow each other.
    bool is_one_run() const {
        return std::ranges::adjacent_find(records, [](index a, index b) { return b != a + 1; }) == records.end();
    }
    piece part(std::size_t k) const { return parts.empty() ? whole_record(records[k]) : parts[k]; }

    std::shared_ptr<epoch_plan const> from;
    step_view step;
    std::uint64_t slot = 0; ///< In the dealt step.
    batch_view batch;

    // For each need.
    std::vector<index> records;
    std::vector<piece> parts;                ///< Empty if all are whole records.
    std::vector<record_read const*> read_of; ///< Null for its own; empty if all are.
    std::size_t own_needs = 0;
    std::uint64_t own_bytes = 0;

    // For each sample, where those are not the stored records.
    std::vector<index> indices;
    std::vector<std::size_t> need_ends; ///< Only for token rows.

    std::vector<bad_record> bad;
};

/// The `loaded_batch` or `loaded_stream_batch` of a job, which may be null.
template <class Loaded>
std::optional<Loaded> unpack(std::unique_ptr<load_job> const& job) {
    if (!job) return std::nullopt;
    return Loaded{std::move(*static_cast<decltype(Loaded::data)*>(job->data.get())),
                  job->from->epoch,
                  job->step,
                  std::move(job->batch),
                  job->slot + 1 == job->step.size(),
                  std::move(job->bad),
                  job->from->steps.whole()};
}

/// The records that a source's own come down to, whatever their type: its own, unless it is a blend or token rows.
class stored_records {
public:
    stored_records() = default;
    stored_records(stored_records const&) = delete;
    stored_records& operator=(stored_records const&) = delete;
    virtual ~stored_records() = default;

    virtual std::uint64_t size() const = 0;
    virtual record_origin origin(index record) const = 0;
    virtual std::uint64_t bytes(record_run run) const = 0;
    virtual std::uint64_t part_bytes(piece part) const = 0;
    virtual bool has_parts() const = 0;
    virtual bool has_views() const = 0;
    virtual std::vector<record_run> single_reads() const = 0;
    virtual std::vector<record_run> costly_units() const = 0;
    virtual bool advise(std::span<piece const> parts) const = 0;
    virtual void read(record_read& wanted) const = 0;

    /// Sets the job's needs from its batch, and checks them.
    virtual void find_needs(load_job& job, bool read_pieces) const = 0;

    /// Sets the unit of each record, or none at all if every record is its own.
    virtual void find_units(std::span<index const> records, std::vector<record_run>& units) const = 0;

    /// Sets `own_needs` and `own_bytes`.
    virtual void count_own(load_job& job) const = 0;

    bool reads_in_parts(load_job const& job) const { return !job.parts.empty() && has_parts(); }
};

} // namespace dataparallel::detail
