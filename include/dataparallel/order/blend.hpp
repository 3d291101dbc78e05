#pragma once

#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/order/detail/blend_lanes.hpp>
#include <dataparallel/order/detail/blend_order.hpp>
#include <dataparallel/order/detail/blend_shares.hpp>
#include <dataparallel/order/detail/weights.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/order/span_column.hpp>

#include <algorithm>
#include <concepts>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel {

/// One of the orders that `blend` interleaves, with its weight.
struct blend_source {
    /// Its samples: `indices(n)`, a split, token rows or any other order.
    order items{};
    double weight = 1;
    /// The sum of their lengths, for a blend by tokens.
    count tokens = 0;
};

/// What the weights are shares of.
enum class blend_unit { samples, tokens };

/// How a blend follows its first weights.
enum class blend_shares {
    /// In multiples of 1/2,520,000, from which every prefix is less than one draw.
    rounded,
    /// As they are, to within 1.7 draws. For tiny shares, and for weights that are the sources' sizes.
    exact
};

/// What happens when a source is asked for more than it has.
enum class exhausted {
    /// Throw `config_error`, naming the source, when the blend is made.
    error,
    /// Start another pass over it, with a new shuffle.
    repeat,
    /// End the blend there.
    stop
};

/// New weights, one for each source, from a position on. Each source goes on where it was, and keeps what it is owed.
struct weight_change {
    count position = 0;
    std::vector<double> weights{};
};

/// How long a blend is, and how it draws from its sources.
struct blend_options {
    /// The same on all ranks and in all epochs.
    count seed = 0;
    /// Each epoch gives another result from one seed.
    count epoch = 0;
    /// Draws. It must be set, unless the blend is to `stop`.
    std::optional<count> size{};
    /// What happens when a source has given all its items.
    dataparallel::exhausted exhausted = dataparallel::exhausted::error;
    /// Whether the weights are shares of samples or of tokens.
    blend_unit unit = blend_unit::samples;
    /// Whether each pass over a source is shuffled, which ends any schedule that the source has of its own.
    /// Sources with lanes are shuffled only within buffers.
    bool shuffle = true;
    /// By ascending position.
    std::vector<weight_change> changes{};
    /// How closely the first weights are followed.
    blend_shares shares = blend_shares::rounded;
};

/// What an index of a blend stands for.
struct blend_origin {
    std::uint64_t source = 0;
    /// A value of the source's `items`.
    index item = 0;

    friend bool operator==(blend_origin const&, blend_origin const&) = default;
    friend void serialize(auto& archive, std::same_as<blend_origin> auto& value) { archive(value.source, value.item); }
};

/// What a position of a blend holds.
struct blend_draw {
    std::uint64_t source = 0;
    index item = 0;
    /// The whole passes over the source before this draw.
    std::uint64_t pass = 0;

    friend bool operator==(blend_draw const&, blend_draw const&) = default;
};

/// An order whose indices number the items of all sources end to end.
class blend_view : public order {
public:
    /// For the library's own use.
    blend_view(std::shared_ptr<detail::blend_order const> const& blended, std::vector<index> const& changes,
               std::optional<detail::lane_layout> const& lanes)
        : order(in(lanes, {blended, changes})),
          parts_(blended),
          places_(in(lanes, {indices(blended->size()).shared_source(), changes})) {}

    /// The items of all sources, which every index of this order is below.
    std::uint64_t items() const { return parts_->first_index().back(); }

    /// For the library's own use: how many there are.
    std::uint64_t sources() const { return parts_->sources().size(); }

    /// What an index of this order, as a batch holds it, stands for.
    blend_origin origin(index sample) const {
        std::vector<index> const& firsts = parts_->first_index();
        detail::check_positions(sample, 1, firsts.back(), "a blend's list of items");
        std::uint64_t const number = detail::segment_of(firsts, sample);
        return {number, parts_->sources()[number][sample - firsts[number]]};
    }

    /// The source, the item and the pass at a position.
    blend_draw draw(index position) const {
        auto const [number, item] = origin((*this)[position]);
        return {number, item, parts_->schedule().at(places_[position]).ordinal / parts_->sources()[number].size()};
    }

    /// Joins a column for each source, indexed by its items, into one that is indexed as this order: its `lengths`.
    /// Containers are copied and other views are held.
    column join(std::vector<column> columns) const {
        require_one_for_each_source(columns.size());
        for (column& values : columns) values = values.owned("a source's column");
        column joined = column::computed(items(), [self = *this, columns](index sample) {
            auto const [number, item] = self.origin(sample);
            return columns[number].at(item, "a source's column");
        });
        if (std::ranges::none_of(columns, [](column const& values) { return values.sequences() != nullptr; }))
            return joined;
        joined.set_sequences(detail::compute_spans(items(), "lengths",
                                                   [self = *this, columns](index sample, detail::span_visitor visitor) {
                                                       auto const [number, item] = self.origin(sample);
                                                       if (auto const& sequences = columns[number].sequences())
                                                           return sequences->visit(item, visitor);
                                                       visitor(0, columns[number].at(item, "a source's column"));
                                                   }));
        return joined;
    }

    /// The same for the spans that `train_on` takes. Give `{}` for a source all of whose tokens carry a loss.
    span_column join_spans(std::vector<span_column> columns) const {
        require_one_for_each_source(columns.size());
        return span_column::computed(
            items(), [self = *this, columns = std::move(columns)](index sample, detail::span_visitor visitor) {
                auto const [number, item] = self.origin(sample);
                if (auto const& spans = columns[number].source()) return spans->visit(item, visitor);
                visitor(0, detail::end_of_any_sample);
            });
    }

private:
    void require_one_for_each_source(std::size_t columns) const {
        if (columns != parts_->sources().size())
            detail::fail<config_error>("blend: join was given ", columns, " columns for ", parts_->sources().size(),
                                       " sources; give one for each");
    }

    static order in(std::optional<detail::lane_layout> const& lanes, order const& places) {
        return lanes ? detail::laned(lanes->with(places)) : places;
    }

    std::shared_ptr<detail::blend_order const> parts_;
    /// Which of the schedule's draws each position holds. Only lanes move them.
    order places_;
};

namespace detail {

/// Each source's weight in draws. By tokens, a weight is divided by its source's mean length.
template <class Weight>
std::vector<std::uint64_t> blend_weights(std::vector<blend_source> const& sources, std::vector<Weight> const& given,
                                         blend_unit unit) {
    if (given.size() != sources.size())
        fail<config_error>("blend: a change has ", given.size(), " weights for ", sources.size(),
                           " sources; give one for each");
    std::vector<std::uint64_t> weights = scale_weights(given, 63, "blend");
    std::vector<exact_weight> by_samples(sources.size());
    for (std::size_t k = 0; k < sources.size(); ++k) {
        if (weights[k] == 0) continue;
        if (sources[k].items.empty())
            fail<config_error>("blend: source ", k, " is empty but has a positive weight; give it items, or weight 0");
        if (unit == blend_unit::samples) continue;
        if (sources[k].tokens == 0)
            fail<config_error>("blend: source ", k, " has 0 tokens; a blend by tokens needs the sum of its lengths");
        uint128 const quotient = uint128{weights[k]} * sources[k].items.size() / sources[k].tokens.value();
        auto const excess = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(quotient >> 64)));
        by_samples[k] = {std::max<std::uint64_t>(1, static_cast<std::uint64_t>(quotient >> excess)), excess};
    }
    return unit == blend_unit::samples ? weights : scale_weights(by_samples, 63, "blend");
}

inline void check_blend(std::size_t sources, blend_options const& options) {
    if (!options.size && options.exhausted != exhausted::stop)
        fail<config_error>("blend: size is not set; set it to the number of draws, or set exhausted to stop");
    if (sources == 0 || sources > max_blend_sources)
        fail<config_error>("blend: there are ", sources, " sources; give from 1 to ", max_blend_sources);
    index previous = 0;
    for (weight_change const& change : options.changes) {
        if (change.position.value() <= previous)
            fail<config_error>("blend: a change of weights at position ", change.position, " follows position ",
                               previous, "; list changes by ascending position, from 1 on");
        previous = change.position;
    }
}

inline std::vector<index> changes_of(blend_order const& blended, pass_sequence passes, blend_options const& options) {
    std::vector<index> changes;
    if (passes != pass_sequence::shuffled) changes = blended.changes_of_sources();
    for (weight_change const& change : options.changes) changes.push_back(change.position);
    return changes;
}

} // namespace detail

/// Interleaves sources so that each stays as close to its share as `blend_shares` says, and across changes within a few
/// draws of the sum of its shares. The time of a look-up does not grow with the position, nor memory with `size`, and
/// without lanes neither a larger `size` nor a later change alters the positions before.
inline blend_view blend(std::vector<blend_source> const& sources, blend_options const& options) {
    detail::check_blend(sources.size(), options);
    std::vector<order> items;
    std::vector<std::uint64_t> sizes;
    std::vector<double> first_weights;
    for (blend_source const& source : sources) {
        items.push_back(source.items.kept());
        sizes.push_back(source.items.size());
        first_weights.push_back(source.weight);
    }
    detail::blend_lanes lanes(items, options.shuffle, detail::digest_of("blend", options.seed, options.epoch));
    for (order& source : items) source = detail::laid_out(source);
    std::uint64_t size = options.size.value_or(detail::max_order_size);
    detail::blend_schedule schedule(sources.size());
    std::vector<weight_change> const& changes = options.changes;
    for (std::size_t k = 0; k <= changes.size(); ++k) {
        std::vector<std::uint64_t> weights =
            detail::blend_weights(sources, k == 0 ? first_weights : changes[k - 1].weights, options.unit);
        index const start = k == 0 ? 0 : changes[k - 1].position.value();
        if (start >= size) continue;
        if (k != 0)
            weights = detail::summable(std::move(weights));
        else if (options.shares == blend_shares::exact)
            weights = detail::exact_shares(std::move(weights), sizes);
        else
            weights = detail::rounded_shares(std::move(weights));
        lanes.add_phase(weights);
        schedule.add_phase(weights, (k < changes.size() ? std::min(size, changes[k].position.value()) : size) - start);
        auto const overdraw = options.exhausted == exhausted::repeat ? std::nullopt : schedule.first_overdraw(sizes);
        if (overdraw && options.exhausted == exhausted::error) {
            std::uint64_t const source = schedule.at(*overdraw).source;
            detail::fail<config_error>(
                "blend: source ", source, " runs out of its ", sizes[source], " items at position ", *overdraw, " of ",
                size, "; lower size or its weight, or set exhausted to repeat or stop",
                options.shares == blend_shares::rounded ? ". For weights that are the sizes, set shares to exact" : "");
        }
        size = overdraw.value_or(size);
    }
    detail::pass_sequence const passes = lanes.passes();
    auto const blended =
        std::make_shared<detail::blend_order const>(std::move(items), std::move(schedule), size, passes, lanes.key());
    return {blended, detail::changes_of(*blended, passes, options), lanes.layout()};
}

} // namespace dataparallel
