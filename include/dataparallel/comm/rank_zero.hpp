#pragma once

#include <dataparallel/comm/deadline.hpp>
#include <dataparallel/comm/guards.hpp>

#include <optional>

namespace dataparallel {

/// Calls `work` on rank 0 only, and does not communicate. A result is returned as an optional, empty on other ranks.
template <communicator C, std::invocable Work>
auto on_rank_zero(C&& comm, Work&& work) {
    if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
        if (comm.rank() == 0) work();
    } else {
        std::optional<std::decay_t<std::invoke_result_t<Work>>> result;
        if (comm.rank() == 0) result.emplace(work());
        return result;
    }
}

/// Collective. Calls `work` on rank 0 and returns its result on every rank, or throws its failure on every rank as
/// `run_together` does. The others wait without a deadline.
template <communicator C, std::invocable Work>
auto from_rank_zero(C&& comm, Work&& work) {
    without_deadline const no_deadline(comm);
    if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
        run_together(comm, [&] { on_rank_zero(comm, work); });
    } else {
        std::decay_t<std::invoke_result_t<Work>> result{};
        run_together(comm, [&] { on_rank_zero(comm, [&] { result = work(); }); });
        broadcast(comm, result, 0);
        return result;
    }
}

} // namespace dataparallel
