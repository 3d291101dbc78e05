#pragma once

// What a feed's options mean on a mesh, and which do not suit it.

#include <dataparallel/collate/collate_options.hpp>
#include <dataparallel/load/feed_options.hpp>
#include <dataparallel/mesh/mesh.hpp>
#include <dataparallel/plan/checkpoint_text.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

namespace dataparallel::detail {

/// What the type of a feed's data allows.
struct data_abilities {
    bool is_tokens = false;
    bool travels = false;
    bool can_be_empty = false;
};

inline void check_feed_options(mesh const& shape, feed_options const& options, data_abilities data) {
    auto const& divide = options.loader.divide;
    bool const has_idle_stages = shape.ownership().end_stages_only && shape.size(axis::pp) > 2;
    if (options.loader.rank != 0 || options.loader.ranks != 1)
        fail<config_error>("feed: loader.rank and loader.ranks are set, but the mesh gives them; leave them out");
    if (options.averaged_over) require_positive(*options.averaged_over, "feed: averaged_over");
    if (!data.travels && shape.size(shape.sharing_axes()) > 1)
        fail<config_error>("feed: each loader feeds ", shape.size(shape.sharing_axes()),
                           " ranks, but what the collation ",
                           "returns cannot be sent; give it a default constructor and `serialize`");
    if (!data.can_be_empty && has_idle_stages)
        fail<config_error>("feed: with end_stages_only the middle stages get empty batches; give what the collation ",
                           "returns a default constructor");
    if (divide && shape.ownership().one_per_cp_group && shape.size(axis::cp) > 1)
        fail<config_error>(
            "feed: divide gives each context-parallel rank batches of its own; turn off one_per_cp_group");
    if (divide && divide->max_cp > 1 && has_idle_stages)
        fail<config_error>("feed: with max_cp ", divide->max_cp, " every stage must learn each batch's CP group; turn ",
                           "off end_stages_only");
}

/// With nothing left to a default.
inline feed_options with_defaults(feed_options options, mesh const& shape, data_abilities data) {
    auto& divide = options.loader.divide;
    auto const [rank, ranks] = divide ? shape.dp_cp_shard() : shape.data_shard();
    options.loader.rank = rank;
    options.loader.ranks = ranks;
    if (divide && options.cp.sequence_parallel)
        divide->multiple_of = std::lcm(divide->multiple_of.value(), count(shape.size(axis::tp)).value());
    if (!options.averaged_over) options.averaged_over = shape.dp_cp_shard().ranks;
    if (!options.denominator)
        options.denominator = data.is_tokens ? loss_denominator::step_targets : loss_denominator::step_samples;
    return options;
}

/// Collective: compares the completed options that decide what a rank trains on.
inline void check_same_options(any_communicator const& comm, feed_options const& options) {
    loader_options const& loader = options.loader;
    constexpr std::array denominators{"step_targets", "step_samples", "mean_targets", "mean_samples"};
    check_agreement(comm,
                    message("epochs ", loader.first_epoch, " to ", loader.epochs, ", ",
                            denominators.at(static_cast<std::size_t>(options.denominator.value_or(loss_denominator()))),
                            " averaged over ", options.averaged_over.value_or(0),
                            options.cp.split == cp_split::zigzag ? ", zigzag" : ", contiguous",
                            options.cp.scope == cp_scope::row ? " by row" : " by sequence", ", data '",
                            loader.data_identity, '\'', loader.future_may_differ ? ", future_may_differ" : ""),
                    "the feed's options");
    auto const& divide = loader.divide;
    check_agreement(comm,
                    divide ? message("max_tokens ", divide->max_tokens, ", max_cp ", divide->max_cp, ", max_samples ",
                                     divide->max_samples, ", multiple_of ", divide->multiple_of,
                                     divide->layout == batch_layout::packed ? ", packed" : ", padded")
                           : std::string("none"),
                    "the feed's divide");
    check_agreement(comm, loader.resume ? to_string(*loader.resume) : std::string("none"),
                    "the checkpoint to resume from");
}

/// Throws if the batches of a plan, collated in this way, need not divide among the mesh's context-parallel ranks.
/// Rows whose last token is dropped are left to the check of each batch, since no rounding in the plan fits them.
inline void check_rounding(plan const& whole, collate_options const& collation, mesh const& shape, cp_options const& cp,
                           std::optional<count> divided_max_cp) {
    batch_context const& planned = whole.state().context;
    bool const by_sequence = cp.scope == cp_scope::sequence;
    if (collation.end_of_document && by_sequence && divided_max_cp.value_or(shape.size(axis::cp)) > 1)
        fail<config_error>("feed: the documents between end_of_document tokens are not rounded for context ",
                           "parallelism; set cp.scope to cp_scope::row");
    if (divided_max_cp || whole.empty() || collation.drop_last_token) return;
    std::uint64_t const needed = shape.multiple_of(cp);
    std::uint64_t const multiple = std::lcm(planned.multiple_of, collation.multiple_of.value());
    bool const cuts_rows = !by_sequence || collation.layout.value_or(planned.layout) == batch_layout::padded;
    if (multiple % needed != 0 && !(cuts_rows && collation.width && *collation.width % needed == 0))
        fail<config_error>("feed: this mesh needs lengths that are rounded up to a multiple of ", needed,
                           ", but multiple_of is ", multiple, "; give the planner or the collation a multiple_of that ",
                           needed, " divides, such as mesh.multiple_of()");
}

/// Adds `check_rounding` to each epoch's plan, where the collation is known.
inline std::function<plan(std::uint64_t)> checked_for_mesh(std::function<plan(std::uint64_t)> plan_of,
                                                           std::optional<collate_options> const& collation,
                                                           mesh const& shape, feed_options const& options) {
    if (!collation) return plan_of;
    // It holds copies, since a loader that has timed out may leave a call behind.
    return [unchecked = std::move(plan_of), known = *collation, shape, cp = options.cp,
            max_cp = options.loader.divide ? std::optional(options.loader.divide->max_cp)
                                           : std::nullopt](std::uint64_t epoch) {
        plan whole = unchecked(epoch);
        check_rounding(whole, known, shape, cp, max_cp);
        return whole;
    };
}

} // namespace dataparallel::detail
