#pragma once

// Carries one rank's exception to all.

#include <dataparallel/comm/detail/carried_errors.hpp>
#include <dataparallel/comm/detail/messages.hpp>

#include <algorithm>
#include <exception>
#include <iterator>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// What a rank that has failed tells the others. One that has not sends nothing.
struct failure_report {
    detail::remoteness remoteness = remoteness::own;
    std::uint8_t kind = 0;
    bool is_attributed = false;
    std::string text;

    static failure_report of(std::exception_ptr const& failure, group_state const* group = nullptr) {
        return {remoteness_of(failure), carried_errors::of(failure), detail::is_attributed(failure, group),
                what_of(failure)};
    }

    void serialize(auto& archive) { archive(remoteness, kind, is_attributed, text); }
};

/// The users' own communicators on which this thread is inside `run_together`. They have no state of ours to count
/// that in, so this must be one list for all shared libraries.
struct [[gnu::visibility("default")]] foreign_section {
    void const* object = nullptr;
    foreign_section const* outer = nullptr;

    static foreign_section const*& innermost() {
        thread_local foreign_section const* section = nullptr;
        return section;
    }
};

/// One call of `run_together`.
class joint_section {
public:
    explicit joint_section(channel const& comm) : comm_(comm), group_(comm.group()) {
        if (group_ != nullptr) {
            depth_ = group_->enter_section(comm.object);
            return;
        }
        foreign_ = std::make_unique<foreign_section>(foreign_section{comm.object, foreign_section::innermost()});
        foreign_section::innermost() = foreign_.get();
        for (auto const* section = foreign_.get(); section != nullptr; section = section->outer)
            if (section->object == comm.object) ++depth_;
    }
    joint_section(joint_section const&) = delete;
    joint_section& operator=(joint_section const&) = delete;
    ~joint_section() {
        if (group_ != nullptr)
            group_->leave_section();
        else
            foreign_section::innermost() = foreign_->outer;
    }

    template <class Work>
    void run(Work&& work) {
        try {
            work();
        } catch (...) {
            failure_ = std::current_exception();
        }
        close();
    }

private:
    std::optional<std::string> interruption() const {
        return group_ != nullptr ? group_->interrupted_by() : std::nullopt;
    }

    void close() {
        if (failure_ && group_ != nullptr && (group_->is_inherited() || group_->is_inside_failed_section()))
            std::rethrow_exception(failure_);
        if (auto const cause = interruption(); cause && !failure_)
            failure_ = std::make_exception_ptr(rank_lost(*cause));
        std::vector<std::string> reports;
        try {
            reports = exchange();
        } catch (rank_lost const& loss) {
            throw_after(loss);
        } catch (comm_error const&) {
            if (failure_) std::rethrow_exception(failure_);
            throw;
        }
        if (!std::ranges::all_of(reports, &std::string::empty)) throw_first_cause(reports);
    }

    /// A rank that threw early meets the others in a collective inside the work. That mismatch throws them out of the
    /// work too, so it waits for them here again.
    std::vector<std::string> exchange() const {
        constexpr int most_attempts = 16;
        // Ranks that wait for this one outside collectives, as when they close a peer cache, enter one on seeing this.
        std::list<under_way> shown;
        if (failure_ && group_ != nullptr)
            for (void const* const other : group_->communicators_within()) shown.emplace_back(other);
        for (int attempt = 1;; ++attempt) {
            try {
                return gather_messages(comm_, call(), {failure_ ? announce(attempt > 1) : std::string()});
            } catch (mismatch_error const& mismatch) {
                bool const others_are_further_out = std::ranges::any_of(mismatch.calls, [&](auto const& other) {
                    return other.kind == collective::run_together && other.signature < depth_;
                });
                if (others_are_further_out || attempt == most_attempts) throw;
            }
        }
    }

    collective_call call() const { return {.kind = collective::run_together, .signature = depth_}; }

    /// Frees the ranks that wait for this one in other groups, and returns its report.
    std::string announce(bool has_caused_mismatch) const {
        auto report = failure_report::of(failure_, group_);
        if (has_caused_mismatch) report.remoteness = std::min(report.remoteness, remoteness::before_mismatch);
        auto const cause = interruption();
        if (cause) report.remoteness = remoteness::interrupted;
        if (group_ != nullptr)
            group_->announce_failure(cause ? *cause : attributed_text(failure_, group_, comm_.job_rank(comm_.rank)));
        return encode(report);
    }

    /// Ranks cannot compare their failures any more, and this rank's may be an effect of the loss.
    [[noreturn]] void throw_after(rank_lost const& loss) const {
        if (!failure_ || remoteness_of(failure_) == remoteness::mismatch) throw loss;
        try {
            std::rethrow_exception(failure_);
        } catch (error const& own) {
            std::string const text = own.what();
            if (text.find(loss.what()) != std::string::npos || interruption() ||
                (group_ != nullptr && group_->is_inside_failed_section()))
                throw;
            carried_errors::raise(carried_errors::of(failure_), message(text, "; and ", loss.what()), failure_);
        }
    }

    [[noreturn]] void throw_first_cause(std::vector<std::string> const& reports) const {
        failure_report cause;
        int origin = -1;
        int alike = 0;
        bool was_any_interrupted = false;
        for (int rank = 0; rank < comm_.size; ++rank) {
            auto const& bytes = reports[static_cast<std::size_t>(rank)];
            if (bytes.empty()) continue;
            auto report = decode<failure_report>(bytes, rank);
            was_any_interrupted |= report.remoteness == remoteness::interrupted;
            if (origin < 0 || (report.kind == cause.kind && report.text == cause.text)) ++alike;
            if (origin >= 0 && report.remoteness >= cause.remoteness) continue;
            cause = std::move(report);
            origin = rank;
        }
        bool const is_shared = alike == comm_.size;
        if (!is_shared && !cause.is_attributed) cause.text = message("rank ", comm_.job_rank(origin), ": ", cause.text);
        if (group_ != nullptr) {
            if (!is_shared || cause.is_attributed) group_->remember_attributed(cause.text);
            group_->recover(was_any_interrupted ? gather_abandoned() : std::vector<exchange_id>());
        }
        carried_errors::raise(cause.kind, cause.text, failure_);
    }

    std::vector<exchange_id> gather_abandoned() const {
        std::vector<exchange_id> all;
        int rank = 0;
        for (auto const& bytes : gather_messages(comm_, call(), {encode(group_->take_abandoned())}))
            std::ranges::copy(decode<std::vector<exchange_id>>(bytes, rank++), std::back_inserter(all));
        std::ranges::sort(all);
        all.erase(std::unique(all.begin(), all.end()), all.end());
        return all;
    }

    channel comm_;
    group_state* group_; ///< null for a communicator that is not ours
    std::unique_ptr<foreign_section> foreign_;
    std::uint64_t depth_ = 0;
    std::exception_ptr failure_;
};

} // namespace dataparallel::detail
