#pragma once

#include <dataparallel/records/detail/optional_reads.hpp>

#include <vector>

namespace dataparallel::detail {

/// How a source's records lie in stored ones. A source that is made of others specialises it.
template <class Source>
struct stored_form {
    using stored = Source;
    /// Whether a record is the elements of several parts, end to end.
    static constexpr bool joins_parts = false;

    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): callers hold the source
    static stored const& stored_in(Source const& source) { return source; }

    /// Appends what holds `wanted`: one part, or with `joins_parts` those of the whole record.
    static void locate(Source const& /*source*/, piece wanted, std::vector<piece>& parts) { parts.push_back(wanted); }
};

template <class Source>
using stored_t = typename stored_form<Source>::stored;

} // namespace dataparallel::detail
