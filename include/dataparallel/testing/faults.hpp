#pragma once

#include <dataparallel/comm/communicator.hpp>
#include <dataparallel/core/count.hpp>

#include <optional>

namespace dataparallel::testing {

/// What happens to a rank at its `fault`.
enum class fault_kind {
    /// The collective throws `comm_error` on that rank, before it takes part.
    throws,
    /// The rank ends at once. Its stack unwinds, but it takes part in nothing more.
    dies,
    /// The rank is later than any deadline. No real time passes; ranks that wait `without_deadline` just go on.
    stalls
};

/// A fault that strikes one rank as it enters one collective.
struct fault {
    count rank = 0;
    /// Counts that rank's collectives from 0, on all its communicators; only those of one kind if `in` is set.
    count call = 0;
    fault_kind kind = fault_kind::throws;
    std::optional<collective> in = std::nullopt;
};

} // namespace dataparallel::testing
