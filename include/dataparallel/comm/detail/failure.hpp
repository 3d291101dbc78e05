#pragma once

// Carries one rank's exception to all.

#include <dataparallel/comm/detail/parcels.hpp>

#include <exception>

namespace dataparallel::detail {

/// The types that a failure keeps on its way. A failure of none of them travels as the last.
template <class... Errors>
struct error_kinds {
    static std::uint8_t of(std::exception_ptr const& failure) {
        std::uint8_t kind = 0;
        try {
            std::rethrow_exception(failure);
        } catch (error const& problem) {
            if (((dynamic_cast<Errors const*>(&problem) != nullptr || (++kind, false)) || ...)) return kind;
        } catch (...) { // NOLINT(bugprone-empty-catch): not one of ours
        }
        return sizeof...(Errors) - 1;
    }

    /// Nests the exception that is being handled, if `nest`.
    [[noreturn]] static void raise(std::uint8_t kind, std::string const& text, bool nest = false) {
        std::uint8_t candidate = 0;
        ((kind == candidate++ ? (nest ? std::throw_with_nested(Errors(text)) : throw Errors(text)) : void()), ...);
        throw comm_error(text);
    }
};
using carried_errors =
    error_kinds<config_error, data_error, checkpoint_error, storage_error, cache_error, rank_lost, comm_error>;

/// The failure's remoteness, its kind and its text; empty if there is none.
inline std::string report_of(std::exception_ptr const& failure) {
    if (!failure) return {};
    return message(static_cast<char>(remoteness_of(failure)), static_cast<char>(carried_errors::of(failure)),
                   what_of(failure));
}

/// One call of `run_together`.
class joint_section {
public:
    explicit joint_section(channel const& comm) : comm_(comm), outer_(innermost()) {
        for (auto const* section = outer_; section != nullptr; section = section->outer_)
            if (section->comm_.object == comm.object) ++depth_;
        innermost() = this;
    }
    joint_section(joint_section const&) = delete;
    joint_section& operator=(joint_section const&) = delete;
    ~joint_section() { innermost() = outer_; }

    template <class Work>
    void run(Work&& work) {
        std::exception_ptr failure;
        try {
            work();
        } catch (...) {
            failure = std::current_exception();
        }
        close(failure);
    }

private:
    static joint_section const*& innermost() {
        thread_local joint_section const* section = nullptr;
        return section;
    }

    void close(std::exception_ptr const& failure) const {
        std::vector<std::string> reports;
        try {
            reports = exchange({report_of(failure)});
        } catch (comm_error const&) {
            if (failure) std::rethrow_exception(failure);
            throw;
        }
        auto const remoteness = [](std::string const& report) { return report.size() < 2 ? 256 : int{report.front()}; };
        std::size_t rank = 0;
        for (std::size_t other = 1; other < reports.size(); ++other)
            if (remoteness(reports[other]) < remoteness(reports[rank])) rank = other;
        std::string const& cause = reports[rank];
        if (cause.size() < 2) return;
        auto const kind = static_cast<std::uint8_t>(cause[1]);
        bool const is_shared = std::count(reports.data(), reports.data() + reports.size(), cause) == comm_.size;
        auto const text = is_shared ? cause.substr(2) : message("rank ", rank, ": ", cause.substr(2));
        if (!failure) carried_errors::raise(kind, text);
        try {
            std::rethrow_exception(failure);
        } catch (...) {
            carried_errors::raise(kind, text, true);
        }
    }

    /// A rank that threw early meets the others in a collective inside the work. That mismatch throws them out of the
    /// work too, so it waits for them here again.
    std::vector<std::string> exchange(parcel const& mine) const {
        constexpr int most_attempts = 16;
        for (int attempt = 1;; ++attempt) {
            try {
                return gather_parcels(comm_, {.kind = collective::run_together, .signature = depth_}, mine);
            } catch (mismatch_error const& mismatch) {
                bool const others_are_further_out =
                    std::any_of(mismatch.calls.begin(), mismatch.calls.end(), [&](auto const& call) {
                        return call.kind == collective::run_together && call.signature < depth_;
                    });
                if (others_are_further_out || attempt == most_attempts) throw;
            }
        }
    }

    channel comm_;
    joint_section const* outer_;
    std::uint64_t depth_ = 1;
};

} // namespace dataparallel::detail
