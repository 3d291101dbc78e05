#pragma once

#include <dataparallel/load/detail/load_job.hpp>
#include <dataparallel/load/detail/own_runs.hpp>
#include <dataparallel/load/detail/stored_form.hpp>
#include <dataparallel/records/detail/record_parts.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace dataparallel::detail {

template <class Source>
struct runs_block {
    using type = std::monostate;
};
template <reads_runs Source>
struct runs_block<Source> {
    using type = decltype(std::declval<Source const&>().read_runs(std::span<record_run const>()));
};

template <class Source>
struct parts_block {
    using type = std::monostate;
};
template <reads_parts Source>
struct parts_block<Source> {
    using type = decltype(std::declval<Source const&>().read_parts(std::span<piece const>()));
};

template <class Source>
struct row_element {
    using type = std::byte;
};
template <class Source>
    requires stored_form<Source>::joins_parts
struct row_element<Source> {
    using type = std::ranges::range_value_t<record_t<Source>>;
};

/// The records of a worker's batch: it makes the job's own reads, and finds each record there or in a background read.
/// Use one for batch after batch. Records are valid until `clear`.
template <record_source Source>
class batch_records {
    using form = stored_form<Source>;
    using stored = stored_t<Source>;
    using parts_type = typename parts_block<stored>::type;

public:
    /// All three must outlive it.
    batch_records(Source const& source, stored_records const& erased, loader_options const& options)
        : stored_(&form::stored_in(source)), erased_(&erased), options_(&options) {}

    /// Works out the job's own reads.
    void begin(load_job const& job) {
        clear();
        job_ = &job;
        in_parts_ = reads_parts<stored> && !job.parts.empty();
        if constexpr (form::joins_parts) {
            std::uint64_t elements = 0;
            for (piece const& part : job.parts) elements += part.length;
            if (rows_.size() < elements) rows_.resize(elements);
            rows_used_ = 0;
        }
        bool const is_whole = job.parts.empty();
        all_are_shared_ = is_whole && job.own_needs == 0;
        all_in_one_block_ = false;
        if (job.own_needs == 0) return;
        if (in_parts_) {
            own_parts_.clear();
            entries_.resize(job.parts.size());
            for (std::size_t k = 0; k < job.parts.size(); ++k) {
                entries_[k] = own_parts_.size();
                if (job.is_own(k)) own_parts_.push_back(job.parts[k]);
            }
        } else {
            runs_.find(job, *erased_, *options_);
            all_in_one_block_ = is_whole && runs_.is_one_to_one();
        }
    }

    std::uint64_t own_reads() const {
        return job_->own_needs == 0 ? 0 : in_parts_ ? own_parts_.size() : runs_.runs().size();
    }

    /// Makes them, which must be some, and counts them in the job.
    void read(load_job& job, call_log* log) {
        if (!in_parts_) {
            read_runs(runs_.runs(), log);
        } else if constexpr (reads_parts<stored>) {
            log_scattered<piece>(log, own_parts_, &piece::sample);
            parts_.emplace(stored_->read_parts(own_parts_));
        }
        job.own_reads = own_reads();
        job.own_bytes_read = in_parts_ ? job.own_bytes : runs_.bytes();
    }

    /// The record of the batch's sample at `place`. It throws for a bad one.
    [[gnu::always_inline]] record_t<Source> operator[](std::size_t place) {
        if constexpr (!form::joins_parts) {
            if (all_are_shared_) return shared_record(place);
            if constexpr (reads_runs<stored>) // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `read` has set it
                if (all_in_one_block_) return (*runs_block_)[place];
        }
        return find(place);
    }

    void clear() {
        blocks_.clear();
        runs_block_.reset();
        parts_.reset();
    }

private:
    record_t<Source> find(std::size_t place) {
        if constexpr (form::joins_parts) {
            auto const row = join(place == 0 ? 0 : job_->need_ends[place - 1], job_->need_ends[place]);
            return options_->read_pieces && job_->batch.cuts_samples() ? cut_record(row, job_->batch.pieces()[place])
                                                                       : row;
        } else {
            if constexpr (cuttable<record_t<stored>>)
                if (!job_->parts.empty()) return part_in(record_of(place), place);
            return record_of(place);
        }
    }

    template <class Read>
    static void log_scattered(call_log* log, std::span<Read const> reads, index Read::* first) {
        if (log == nullptr) return;
        user_call call{.what = user_call::kind::scattered_read};
        call.starts.reserve(reads.size());
        for (Read const& read : reads) call.starts.push_back(read.*first);
        log->begin(std::move(call));
    }

    static void log_read(call_log* log, record_run run) { begin_call(log, user_call::kind::read, run.first, run.size); }

    void read_runs(std::span<record_run const> runs, call_log* log) {
        if constexpr (reads_runs<stored>) {
            if (runs.size() == 1)
                log_read(log, runs.front());
            else
                log_scattered(log, runs, &record_run::first);
            runs_block_.emplace(stored_->read_runs(runs));
            if (runs_.is_one_to_one()) return;
            entries_.resize(runs.size());
            for (std::size_t k = 0, entry = 0; k < runs.size(); entry += runs[k++].size) entries_[k] = entry;
        } else {
            blocks_.reserve(runs.size());
            for (record_run const run : runs) {
                log_read(log, run);
                blocks_.push_back(stored_->read(run));
            }
        }
    }

    [[gnu::always_inline]] record_t<stored> shared_record(std::size_t need) const {
        record_read const& shared = *job_->read_of[need];
        return (*static_cast<block_t<stored> const*>(shared.block.get()))[job_->records[need] - shared.run.first];
    }

    /// It is the need's part if that was read alone, and else the whole record.
    record_t<stored> record_of(std::size_t need) const {
        if (!job_->is_own(need)) {
            if constexpr (reads_parts<stored>)
                if (record_read const& shared = *job_->read_of[need]; shared.part)
                    return (*static_cast<parts_type const*>(shared.block.get()))[0];
            return shared_record(need);
        }
        // NOLINTBEGIN(bugprone-unchecked-optional-access): `read` has set the one that is used
        if constexpr (reads_parts<stored>)
            if (in_parts_) return (*parts_)[entries_[need]];
        if constexpr (reads_runs<stored>)
            if (runs_.is_one_to_one()) return (*runs_block_)[need];
        std::size_t const run = runs_.run_of(need);
        std::size_t const place = job_->records[need] - runs_.runs()[run].first;
        if constexpr (reads_runs<stored>)
            return (*runs_block_)[entries_[run] + place];
        else
            return blocks_[run][place];
        // NOLINTEND(bugprone-unchecked-optional-access)
    }

    template <cuttable View>
    View part_in(View record, std::size_t need) const {
        bool const is_cut = job_->is_own(need) ? in_parts_ : job_->read_of[need]->part.has_value();
        View const part = is_cut ? record : cut_record(record, job_->parts[need]);
        require_part_length(*stored_, job_->parts[need], std::ranges::size(part));
        return part;
    }

    /// A row that lies within one record is not copied.
    auto join(std::size_t first, std::size_t end) {
        using row = std::span<typename row_element<Source>::type const>;
        auto* const start = rows_.data() + rows_used_;
        auto* next = start;
        for (std::size_t need = first; need < end; ++need) {
            auto&& record = record_of(need);
            row const part = part_in(row(std::ranges::data(record), std::ranges::size(record)), need);
            if (std::ranges::borrowed_range<record_t<stored>> && end - first == 1) return part;
            next = std::copy_n(part.data(), part.size(), next);
        }
        rows_used_ += static_cast<std::size_t>(next - start);
        return row(start, next);
    }

    stored const* stored_;
    stored_records const* erased_;
    loader_options const* options_;
    load_job const* job_ = nullptr;
    bool in_parts_ = false;
    // The two common ways in which whole records lie, which need no search.
    bool all_are_shared_ = false;
    bool all_in_one_block_ = false;

    own_runs runs_;
    std::vector<piece> own_parts_;
    std::vector<std::size_t> entries_; // Where each run or part starts in its block.
    // The job's own reads are in one of these three.
    std::vector<block_t<stored>> blocks_;
    std::optional<typename runs_block<stored>::type> runs_block_;
    std::optional<parts_type> parts_;

    std::vector<typename row_element<Source>::type> rows_;
    std::size_t rows_used_ = 0;
};

} // namespace dataparallel::detail
