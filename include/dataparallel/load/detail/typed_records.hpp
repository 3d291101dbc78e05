#pragma once

#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/detail/stored_form.hpp>
#include <dataparallel/records/detail/record_parts.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// Its loops are typed, so that a batch costs one virtual call for each. The source must outlive it.
template <record_source Source>
class typed_records final : public stored_records {
    using form = stored_form<Source>;
    using stored = stored_t<Source>;

public:
    explicit typed_records(Source const& source)
        : source_(&source), stored_(&form::stored_in(source)), has_views_(gives_views(*stored_)) {}

    std::uint64_t size() const override { return stored_->size(); }
    record_origin origin(index record) const override { return stored_->origin(record); }
    std::uint64_t bytes(record_run run) const override { return stored_->bytes(run); }
    std::uint64_t part_bytes(piece part) const override { return bytes_for_part(*stored_, part); }
    bool has_parts() const override { return reads_parts<stored>; }
    bool has_views() const override { return has_views_; }
    std::vector<record_run> single_reads() const override { return read_singly(*stored_); }
    std::vector<record_run> costly_units() const override { return costly_units_of(*stored_); }
    bool advise(std::span<piece const> parts) const override { return give_advice(*stored_, parts); }

    void read(record_read& wanted) const override {
        if constexpr (reads_parts<stored>) {
            if (wanted.part) {
                std::span<piece const> const one(&*wanted.part, 1);
                wanted.block = std::make_shared<decltype(stored_->read_parts(one))>(stored_->read_parts(one));
                return;
            }
        }
        wanted.block = std::make_shared<block_t<stored>>(stored_->read(wanted.run));
    }

    void find_needs(load_job& job, bool read_pieces) const override {
        constexpr bool is_stored = std::same_as<Source, stored>;
        std::vector<index>& samples = is_stored ? job.records : job.indices;
        samples.resize(job.batch.size());
        fill(job.batch, 0, samples);
        if (std::uint64_t const known = source_->size(); highest_of(samples) >= known)
            fail<data_error>("loader: the plan has sample ",
                             *std::ranges::find_if(samples, [known](index sample) { return sample >= known; }),
                             " but the source has ", known, " records; make the order from the source's size");
        bool const cuts = read_pieces && job.batch.cuts_samples() && !form::joins_parts;
        if (is_stored && !cuts) return;

        job.parts.reserve(samples.size() * (form::joins_parts ? 4 : 1));
        if (form::joins_parts) job.need_ends.reserve(samples.size());
        pieces_view const pieces = job.batch.pieces();
        for (std::size_t k = 0; k < samples.size(); ++k) {
            form::locate(*source_, cuts ? pieces[k] : whole_record(samples[k]), job.parts);
            if (form::joins_parts) job.need_ends.push_back(job.parts.size());
        }
        job.records.resize(job.parts.size());
        std::ranges::transform(job.parts, job.records.begin(), &piece::sample);
        if (!cuts && !form::joins_parts) job.parts.clear();
    }

    void find_units(std::span<index const> records, std::vector<record_run>& units) const override {
        units.clear();
        if (std::ranges::all_of(records, [this](index record) { return stored_->unit(record).size == 1; })) return;
        for (index const record : records) units.push_back(stored_->unit(record));
    }

    void count_own(load_job& job) const override {
        std::size_t needs = 0;
        std::uint64_t sum = 0;
        bool const is_whole = job.parts.empty();
        if (is_whole && job.read_of.empty()) {
            for (index const record : job.records) sum += stored_->bytes({record, 1});
            job.own_needs = job.records.size();
            job.own_bytes = sum;
            return;
        }
        for (std::size_t k = 0; k < job.records.size(); ++k) {
            if (!job.is_own(k)) continue;
            ++needs;
            sum += is_whole ? stored_->bytes({job.records[k], 1}) : bytes_for_part(*stored_, job.parts[k]);
        }
        job.own_needs = needs;
        job.own_bytes = sum;
    }

private:
    Source const* source_;
    stored const* stored_;
    bool has_views_;
};

} // namespace dataparallel::detail
