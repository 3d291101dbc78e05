#pragma once

// The forms in which a feed takes its source and its plans.

#include <dataparallel/collate/columns.hpp>
#include <dataparallel/comm/any_communicator.hpp>
#include <dataparallel/load/feed_options.hpp>
#include <dataparallel/load/loader.hpp>

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

namespace dataparallel::detail {

template <class Open>
concept opens_together = !record_source<Open> && std::invocable<Open&, any_communicator&>;

/// `open` is a source, or a function that opens one. `types_of_feed` refuses anything else.
template <class Open>
auto open_source(Open& open, [[maybe_unused]] any_communicator& owners) {
    if constexpr (record_source<Open>) {
        return std::move(open);
    } else if constexpr (opens_together<Open>) {
        return open(owners);
    } else if constexpr (std::invocable<Open&>) {
        return open();
    } else {
        return misfit_types();
    }
}

template <class Open>
using opened_t = decltype(open_source(std::declval<Open&>(), std::declval<any_communicator&>()));

/// Tells a collation from the options that may stand in its place.
template <class Collate>
concept not_feed_options = !std::same_as<Collate, feed_options>;

template <class PlanOf, class Source, class Transform, class Collate, class MakeState>
auto types_of_feed() {
    constexpr bool is_source = record_source<Source>;
    static_assert(is_source,
                  "dataparallel: a feed takes a record source, or a function that returns one and takes the owners' "
                  "any_communicator& or nothing; for data in memory, use computed_records");
    if constexpr (is_source) {
        constexpr bool gives_plans = std::is_invocable_r_v<plan, PlanOf&, Source const&, std::uint64_t> ||
                                     std::is_invocable_r_v<plan, PlanOf&, std::uint64_t>;
        static_assert(
            gives_plans,
            "dataparallel: a feed's plan_of takes (epoch) or (source, epoch), and returns a plan that is not dealt");
        return std::conditional_t<gives_plans, function_types<record_t<Source>, Transform, Collate, MakeState>,
                                  misfit_types>();
    } else {
        return misfit_types();
    }
}

/// The constraint is here, since clang forms a deduction guide's result before it checks the guide's own.
template <class PlanOf, class Open, class Transform, not_feed_options Collate, class MakeState>
struct feed_types : decltype(types_of_feed<PlanOf, opened_t<Open>, Transform, Collate, MakeState>()) {};

template <class PlanOf, class Open, class Transform, class Collate, class MakeState = no_worker_state>
using fed_data_t = typename feed_types<PlanOf, Open, Transform, Collate, MakeState>::data;

/// `plan_of` as a function of the epoch alone. One that takes the source too gets a copy of it.
template <class PlanOf, class Source>
std::function<plan(std::uint64_t)> plans_by_epoch(PlanOf plan_of, [[maybe_unused]] Source const& source) {
    if constexpr (std::invocable<PlanOf&, Source const&, std::uint64_t>) {
        return [of = std::move(plan_of), kept = std::make_shared<Source const>(source)](
                   std::uint64_t epoch) mutable -> plan { return of(*kept, epoch); };
    } else {
        return plan_of;
    }
}

/// The options of a collation that is ours.
template <class Collate>
std::optional<collate_options> options_in(Collate const& /*collate*/) {
    return std::nullopt;
}

template <class Int>
std::optional<collate_options> options_in(collate_tokens<Int> const& collate) {
    return collate.options;
}

template <class Int, class... Rules>
std::optional<collate_options> options_in(column_collation<Int, Rules...> const& collate) {
    return collate.options;
}

} // namespace dataparallel::detail
