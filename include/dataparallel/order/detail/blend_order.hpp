#pragma once

#include <dataparallel/order/detail/blend_schedule.hpp>
#include <dataparallel/order/detail/permutation_family.hpp>
#include <dataparallel/order/detail/phases.hpp>
#include <dataparallel/order/order.hpp>

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Turns a schedule's draws into indices, which number the positions of all sources end to end.
class blend_order final : public order_source {
public:
    /// Without a `shuffle_key`, each source is read in its own sequence.
    blend_order(std::vector<order> sources, blend_schedule schedule, std::uint64_t size,
                std::optional<std::uint64_t> shuffle_key, std::uint64_t parameters)
        : order_source(size),
          sources_(std::move(sources)),
          schedule_(std::move(schedule)),
          shuffle_key_(shuffle_key),
          parameters_(parameters) {
        for (order const& items : sources_) {
            has_phases_ = has_phases_ || !items.changes().empty();
            bool const is_small = shuffle_key && items.size() <= permutation::max_table_size;
            small_shuffles_.emplace_back(is_small ? items.size() : 0,
                                         digest_of(shuffle_key.value_or(0), small_shuffles_.size()));
            first_index_.push_back(
                checked_add(first_index_.back(), items.size(), "blend: the sum of the sources' sizes"));
        }
    }

    std::vector<order> const& sources() const { return sources_; }
    blend_schedule const& schedule() const { return schedule_; }
    /// One more than there are sources.
    std::vector<index> const& first_index() const { return first_index_; }

    /// The same blend, with each pass shuffled across the changes that its source has of its own.
    std::shared_ptr<blend_order const> without_phases() const {
        std::vector<order> plain;
        plain.reserve(sources_.size());
        for (order const& items : sources_) plain.emplace_back(items.shared_source());
        return std::make_shared<blend_order>(std::move(plain), schedule_, size(), shuffle_key_, parameters_);
    }

    /// The positions at which sources that have changes of their own reach one, or start another pass.
    std::vector<index> changes_of_sources(bool repeats) const {
        constexpr std::uint64_t limit = 65'536;
        std::vector<index> found;
        std::vector<std::uint64_t> most(sources_.size(), no_limit);
        for (std::size_t source = 0; source < sources_.size(); ++source) {
            std::span<index const> const own = sources_[source].changes();
            if (own.empty()) continue;
            std::uint64_t const passes = repeats ? ceil_div(schedule_.draws_of(source), size_of(source)) : 1;
            if (found.size() + uint128{passes} * (own.size() + 1) > limit)
                fail<config_error>("blend: source ", source, " has ", own.size(), " changes of weights in each of ",
                                   passes, " passes, and a blend follows ", limit,
                                   " of its sources' at most; set keep_schedule to false");
            for (std::uint64_t pass = 0; pass < passes; ++pass) {
                for (std::size_t k = pass == 0 ? 1 : 0; k <= own.size(); ++k) {
                    most[source] = pass * size_of(source) + (k == 0 ? 0 : own[k - 1]);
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
        if (!shuffle_key_) {
            schedule_.for_each(first, out.size(),
                               [firsts = first_index_.data(), next = out.data()](source_draw drawn) mutable {
                                   std::uint64_t const items = firsts[drawn.source + 1] - firsts[drawn.source];
                                   if (drawn.ordinal >= items) [[unlikely]]
                                       drawn.ordinal %= items;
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

    std::uint64_t digest() const override {
        detail::digest all;
        for (order const& items : sources_) {
            all.add(items.source().digest());
            if (shuffle_key_)
                for (index const change : items.changes()) all.add(change);
        }
        return all.add(parameters_).value();
    }

private:
    std::uint64_t size_of(std::uint64_t source) const { return first_index_[source + 1] - first_index_[source]; }

    /// The places of a source that one pass draws, from its `first` draw on.
    void shuffled_places(std::uint64_t source, std::uint64_t pass, index first, std::span<index> out) const {
        std::uint64_t const key = digest_of(shuffle_key_.value_or(0), source, pass);
        if (has_phases_ && !sources_[source].changes().empty()) [[unlikely]] {
            shuffled_within_phases(sources_[source], key, first, out);
        } else if (permutation_family const& family = small_shuffles_[source]; family.size() != 0) {
            random_stream random(key);
            permutation_family::member const shuffle = family.draw(random);
            for (index& place : out) place = family(shuffle, first++);
        } else {
            permutation(size_of(source), key).fill(first, out);
        }
    }

    static void shuffled_within_phases(order const& items, std::uint64_t key, index first, std::span<index> out) {
        while (!out.empty()) {
            interval const phase = phase_at(items, first);
            std::span<index> const part = out.first(std::min<std::uint64_t>(out.size(), phase.end - first));
            permutation(phase.size(), digest_of(key, phase.first)).fill(first - phase.first, part);
            for (index& place : part) place += phase.first;
            first += part.size();
            out = out.subspan(part.size());
        }
    }

    index index_of(source_draw const& drawn) const {
        std::uint64_t const items = size_of(drawn.source);
        std::uint64_t const pass = drawn.ordinal < items ? 0 : drawn.ordinal / items;
        index place = drawn.ordinal - pass * items;
        if (shuffle_key_) shuffled_places(drawn.source, pass, place, {&place, 1});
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
    std::optional<std::uint64_t> shuffle_key_;
    std::uint64_t parameters_;
    /// Whether some source has changes of its own.
    bool has_phases_ = false;
    std::vector<index> first_index_{0};
    /// By source; empty for one that is too large to need a table.
    std::vector<permutation_family> small_shuffles_;
};

} // namespace dataparallel::detail
