#pragma once

#include <dataparallel/order/detail/blend_schedule.hpp>
#include <dataparallel/order/detail/permutation_family.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// How the passes of a blend read its sources.
enum class pass_sequence {
    as_given,
    /// Each pass but the first starts at a random position. Lanes run several passes at once, and would otherwise meet
    /// the copies of a sample in the same steps.
    rotated,
    shuffled
};

/// Turns a schedule's draws into indices, which number the positions of all sources end to end.
class blend_order final : public order_source {
public:
    blend_order(std::vector<order> sources, blend_schedule schedule, std::uint64_t size, pass_sequence passes,
                std::uint64_t key)
        : order_source(size), sources_(std::move(sources)), schedule_(std::move(schedule)), passes_(passes), key_(key) {
        for (order const& items : sources_) {
            bool const is_small = passes == pass_sequence::shuffled && items.size() <= permutation::max_table_size;
            small_shuffles_.emplace_back(is_small ? items.size() : 0, digest_of(key, small_shuffles_.size()));
            first_index_.push_back(
                checked_add(first_index_.back(), items.size(), "blend: the sum of the sources' sizes"));
        }
        summarise_phases();
    }

    std::vector<order> const& sources() const { return sources_; }
    blend_schedule const& schedule() const { return schedule_; }
    /// One more than there are sources.
    std::vector<index> const& first_index() const { return first_index_; }

    /// The positions at which sources that have changes of their own reach one, or start another pass. Of each source
    /// it follows as many whole passes as hold 65,536 changes, and at least one.
    std::vector<index> changes_of_sources() const {
        std::vector<index> found;
        std::vector<std::uint64_t> most(sources_.size(), no_limit);
        for (std::size_t source = 0; source < sources_.size(); ++source) {
            std::span<index const> const own = sources_[source].changes();
            if (own.empty()) continue;
            std::uint64_t const passes =
                std::min(ceil_div(schedule_.draws_of(source), size_of(source)), ceil_div(65'536, own.size()));
            for (std::uint64_t pass = 0; pass < passes; ++pass) {
                for (std::size_t k = 0; k <= own.size(); ++k) {
                    most[source] = pass * size_of(source) + (k < own.size() ? own[k] : size_of(source));
                    if (auto const position = schedule_.first_overdraw(most)) found.push_back(*position);
                }
            }
            most[source] = no_limit;
        }
        return found;
    }

    void gather(std::span<index> positions) const override {
        for (index& position : positions) position = index_of(schedule_.at(position));
    }

    void fill(index first, std::span<index> out) const override {
        if (passes_ != pass_sequence::shuffled) {
            schedule_.for_each(first, out.size(),
                               [this, firsts = first_index_.data(), next = out.data()](source_draw drawn) mutable {
                                   std::uint64_t const items = firsts[drawn.source + 1] - firsts[drawn.source];
                                   if (drawn.ordinal >= items) [[unlikely]]
                                       drawn.ordinal = unshuffled_place(drawn, items);
                                   *next++ = firsts[drawn.source] + drawn.ordinal;
                               });
            return;
        }
        if (out.size() < 2 * sources_.size()) return order_source::fill(first, out);
        std::size_t const block = std::max<std::size_t>(4096, 64 * sources_.size());
        for (std::size_t done = 0; done < out.size(); done += block)
            fill_by_source(first + done, out.subspan(done, std::min(block, out.size() - done)));
    }

    std::uint64_t index_limit() const override { return first_index_.back(); }

    std::uint64_t digest() const override { return digest_with(phases_.size(), size()); }

    /// Sources after the last that has had a weight do not count, so more can be listed there.
    order_prefix prefix(std::uint64_t positions) const override {
        std::size_t const phases = phases_before(positions);
        phase_summary const last = phases == 0 ? phase_summary() : phases_[phases - 1];
        return {digest_of("blend", sources_digest(last.sources).value(), last.shares, schedule_.has_cycle() ? 1U : 0U,
                          static_cast<std::uint64_t>(passes_), shuffle_key()),
                first_index_[last.sources]};
    }

    /// It tries this blend at the other size, without some of its later changes.
    bool starts_as(std::uint64_t other_size, std::uint64_t other_digest, std::uint64_t positions) const override {
        for (std::size_t phases = phases_before(positions); phases <= phases_.size(); ++phases)
            if (digest_with(phases, other_size) == other_digest) return true;
        return false;
    }

private:
    /// Of a phase and all before it.
    struct phase_summary {
        /// The starts and all weights.
        detail::digest parameters{};
        /// The starts and the weights that are not 0.
        std::uint64_t shares = 0;
        /// Those up to the last that has had a weight.
        std::size_t sources = 0;
    };

    void summarise_phases() {
        phase_summary all;
        for (auto const& [start, weights] : schedule_.phases()) {
            all.parameters.add(start);
            all.shares = digest_of(all.shares, start);
            for (std::size_t source = 0; source < weights.size(); ++source) {
                all.parameters.add(weights[source]);
                if (weights[source] == 0) continue;
                all.shares = digest_of(all.shares, source, weights[source]);
                all.sources = std::max(all.sources, source + 1);
            }
            phases_.push_back(all);
        }
    }

    std::size_t phases_before(index position) const {
        auto const& all = schedule_.phases();
        return static_cast<std::size_t>(std::ranges::lower_bound(all, position, {}, &blend_schedule::phase::start) -
                                        all.begin());
    }

    std::uint64_t shuffle_key() const { return passes_ != pass_sequence::as_given ? key_ : 0; }

    detail::digest sources_digest(std::size_t sources) const {
        detail::digest all;
        for (order const& items : std::span(sources_).first(sources)) all.add(items.source().digest());
        return all;
    }

    std::uint64_t digest_with(std::size_t phases, std::uint64_t draws) const {
        detail::digest parameters;
        if (phases != 0) parameters = phases_[phases - 1].parameters;
        return sources_digest(sources_.size()).add(parameters.add(draws).add(shuffle_key()).value()).value();
    }

    std::uint64_t size_of(std::uint64_t source) const { return first_index_[source + 1] - first_index_[source]; }

    /// The places of a source that one pass draws, from its `first` draw on.
    void shuffled_places(std::uint64_t source, std::uint64_t pass, index first, std::span<index> out) const {
        std::uint64_t const key = digest_of(key_, source, pass);
        if (permutation_family const& family = small_shuffles_[source]; family.size() != 0) {
            random_stream random(key);
            permutation_family::member const shuffle = family.draw(random);
            for (index& place : out) place = family(shuffle, first++);
        } else {
            permutation(size_of(source), key).fill(first, out);
        }
    }

    /// A source with a schedule of its own is never rotated.
    index unshuffled_place(source_draw drawn, std::uint64_t items) const {
        if (passes_ == pass_sequence::as_given || !sources_[drawn.source].changes().empty())
            return drawn.ordinal % items;
        return (drawn.ordinal + digest_of(key_, drawn.source, drawn.ordinal / items) % items) % items;
    }

    index index_of(source_draw const& drawn) const {
        std::uint64_t const items = size_of(drawn.source);
        std::uint64_t const pass = drawn.ordinal < items ? 0 : drawn.ordinal / items;
        index place = drawn.ordinal - pass * items;
        if (passes_ == pass_sequence::shuffled)
            shuffled_places(drawn.source, pass, place, {&place, 1});
        else if (pass != 0)
            place = unshuffled_place(drawn, items);
        return first_index_[drawn.source] + place;
    }

    /// A source's draws are consecutive positions of its shuffle, so they are made together, on the vectorised path.
    void fill_by_source(index first, std::span<index> out) const {
        std::vector<std::uint64_t> next(sources_.size() + 1);
        std::vector<std::uint64_t> end_ordinal(sources_.size());
        schedule_.for_each(first, out.size(), [&, source = out.data()](source_draw drawn) mutable {
            *source++ = drawn.source;
            ++next[drawn.source + 1];
            end_ordinal[drawn.source] = drawn.ordinal + 1;
        });
        std::partial_sum(next.begin(), next.end(), next.begin());
        std::vector<index> places(out.size());
        for (std::size_t source = 0; source < sources_.size(); ++source) {
            std::span<index> left = std::span(places).subspan(next[source], next[source + 1] - next[source]);
            for (std::uint64_t const items = size_of(source); !left.empty();) {
                std::uint64_t const ordinal = end_ordinal[source] - left.size();
                std::size_t const in_pass = std::min<std::uint64_t>(left.size(), items - ordinal % items);
                shuffled_places(source, ordinal / items, ordinal % items, left.first(in_pass));
                left = left.subspan(in_pass);
            }
        }
        for (index& source_then_index : out)
            source_then_index = first_index_[source_then_index] + places[next[source_then_index]++];
    }

    std::vector<order> sources_;
    blend_schedule schedule_;
    pass_sequence passes_;
    std::uint64_t key_;
    std::vector<phase_summary> phases_;
    std::vector<index> first_index_{0};
    /// By source; empty for one that is too large to need a table.
    std::vector<permutation_family> small_shuffles_;
};

} // namespace dataparallel::detail
