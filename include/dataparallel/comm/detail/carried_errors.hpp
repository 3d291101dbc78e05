#pragma once

// An exception in a form that can travel to other ranks.

#include <dataparallel/comm/detail/group_state.hpp>

#include <cstdint>
#include <exception>
#include <string>

namespace dataparallel::detail {

/// The types that a failure keeps on its way, each before its base. A failure of none of them travels as the last.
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

    /// Nests `inner` in it, unless that is null.
    [[noreturn]] static void raise(std::uint8_t kind, std::string const& text, std::exception_ptr const& inner = {}) {
        std::uint8_t candidate = 0;
        ((kind == candidate++ ? raise_as<Errors>(text, inner) : void()), ...);
        throw comm_error(text);
    }

private:
    template <class Error>
    static void raise_as(std::string const& text, std::exception_ptr const& inner) {
        if (!inner) throw Error(text);
        try {
            std::rethrow_exception(inner);
        } catch (...) {
            std::throw_with_nested(Error(text));
        }
    }
};
using carried_errors = error_kinds<config_error, data_error, checkpoint_error, missing_file_error, storage_error,
                                   cache_error, rank_lost, comm_error>;

/// Whether the failure's message names the rank at fault, which may be another one. `group` may be null.
inline bool is_attributed(std::exception_ptr const& failure, group_state const* group) {
    return remoteness_of(failure) == remoteness::lost_rank ||
           (group != nullptr && group->is_attributed(what_of(failure)));
}

/// "rank 2: ..." for a failure that began on this rank.
inline std::string attributed_text(std::exception_ptr const& failure, group_state const* group, int job_rank) {
    return is_attributed(failure, group) ? what_of(failure) : message("rank ", job_rank, ": ", what_of(failure));
}

} // namespace dataparallel::detail
