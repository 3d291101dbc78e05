#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/order/detail/blend_shares.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// One period of a blend. Tijdeman ("The chairman assignment problem", 1980) showed that k sources can all stay within
/// 1 - 1/(2k - 2) draws of their shares. That gives each draw a first and a last place, and taking draws by their last
/// place, each to its first free one, always finds such a sequence, in about constant time a draw.
class blend_cycle {
public:
    blend_cycle() = default;

    /// Keeps only the first `wanted` places of a longer cycle.
    blend_cycle(std::vector<std::uint64_t> draws, std::uint64_t wanted)
        : draws_(std::move(draws)),
          period_(std::accumulate(draws_.begin(), draws_.end(), std::uint64_t{0})),
          source_(std::min(period_, wanted)),
          ordinal_(source_.size()) {
        auto const active = draws_.size() - static_cast<std::size_t>(std::count(draws_.begin(), draws_.end(), 0U));
        std::uint64_t const parts = std::max<std::uint64_t>(2, 2 * active - 2); // The bound is 1 - 1/parts.
        std::vector<pending> next(draws_.size());
        // For each place, a list of the sources whose next draw it is the last for.
        std::vector<std::uint16_t> due(period_, none);
        auto const enlist = [&](std::uint16_t source) {
            next[source].also_due = std::exchange(due[next[source].last.whole], source);
        };
        for (auto source = static_cast<std::uint16_t>(draws_.size()); source-- != 0;) {
            if (draws_[source] == 0) continue;
            std::uint64_t const divisor = draws_[source] * parts;
            auto const divided = [divisor](std::uint64_t value) { return ratio{value / divisor, value % divisor}; };
            next[source] = {divided(period_ - 1), divided((parts - 1) * period_), divided(parts * period_), divisor};
            enlist(source);
        }
        free_places places(period_);
        for (std::uint64_t last = 0, unfilled = source_.size(); unfilled != 0; ++last) {
            while (due[last] != none) {
                std::uint16_t const source = due[last];
                pending& draw = next[source];
                due[last] = draw.also_due;
                if (std::uint64_t const place = places.take_from(draw.first.whole); place < source_.size()) {
                    source_[place] = source;
                    ordinal_[place] = draw.ordinal;
                    --unfilled;
                }
                draw.first.add(draw.spacing, draw.divisor);
                draw.last.add(draw.spacing, draw.divisor);
                if (++draw.ordinal < draws_[source]) enlist(source);
            }
        }
    }

    source_draw at(std::uint64_t position) const {
        std::uint64_t const place = position % period_;
        return {source_[place], position / period_ * draws_[source_[place]] + ordinal_[place]};
    }

    /// Calls `visit(source_draw)` for the positions from `first` to before `end`.
    template <class Visit>
    void for_each(std::uint64_t first, std::uint64_t end, Visit& visit) const {
        // Locals, which the visitor's stores cannot alias.
        std::uint16_t const* const sources = source_.data();
        std::uint32_t const* const ordinals = ordinal_.data();
        std::uint64_t const* const draws = draws_.data();
        for (std::uint64_t cycles = first / period_, place = first % period_; first < end; ++cycles, place = 0) {
            std::uint64_t const last = std::min(period_, place + (end - first));
            for (first += last - place; place < last; ++place)
                visit(source_draw{sources[place], cycles * draws[sources[place]] + ordinals[place]});
        }
    }

    /// Adds each source's draws among the first `size` positions to `draws`.
    void count(std::uint64_t size, std::span<std::uint64_t> draws) const {
        for (std::size_t source = 0; source < draws.size(); ++source) draws[source] += size / period_ * draws_[source];
        for (std::uint64_t place = 0, end = size % period_; place < end; ++place) ++draws[source_[place]];
    }

    /// The first position at which a source is asked for more than `sizes[source]` draws. It must be a wanted one.
    std::uint64_t first_overdraw(std::span<std::uint64_t const> sizes) const {
        std::uint64_t cycles = ~std::uint64_t{0}; // Those that every source can serve whole.
        for (std::size_t source = 0; source < sizes.size(); ++source)
            if (draws_[source] != 0) cycles = std::min(cycles, sizes[source] / draws_[source]);
        std::uint64_t place = 0;
        while (cycles * draws_[source_[place]] + ordinal_[place] < sizes[source_[place]]) ++place;
        return cycles * period_ + place;
    }

private:
    static constexpr std::uint16_t none = 0xffff;

    /// A quotient and its remainder, to step without dividing.
    struct ratio {
        std::uint64_t whole = 0;
        std::uint64_t rest = 0;

        void add(ratio const& step, std::uint64_t divisor) {
            std::uint64_t const carry = rest + step.rest >= divisor ? 1 : 0;
            whole += step.whole + carry;
            rest += step.rest - carry * divisor;
        }
    };

    /// A source's next draw.
    struct pending {
        ratio first;
        ratio last;
        ratio spacing;
        std::uint64_t divisor = 0;
        std::uint32_t ordinal = 0;
        std::uint16_t also_due = none;
    };

    class free_places {
    public:
        explicit free_places(std::uint64_t size) : words_(size / 64 + 1, ~std::uint64_t{0}) {}

        std::uint64_t take_from(std::uint64_t place) {
            while (words_[first_word_] == 0) ++first_word_;
            place = std::max(place, 64 * first_word_);
            std::uint64_t word = place / 64;
            std::uint64_t vacant = words_[word] & ~std::uint64_t{0} << place % 64;
            while (vacant == 0) vacant = words_[++word];
            words_[word] ^= vacant & (0 - vacant);
            return 64 * word + static_cast<std::uint64_t>(std::countr_zero(vacant));
        }

    private:
        std::vector<std::uint64_t> words_;
        std::uint64_t first_word_ = 0;
    };

    /// By source, in a whole period.
    std::vector<std::uint64_t> draws_;
    std::uint64_t period_ = 1;
    /// By place: its source, and that source's draws before it.
    std::vector<std::uint16_t> source_;
    std::vector<std::uint32_t> ordinal_;
};

} // namespace dataparallel::detail
