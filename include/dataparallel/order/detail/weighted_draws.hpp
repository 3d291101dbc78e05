#pragma once

#include <dataparallel/core/random.hpp>
#include <dataparallel/order/detail/fenwick_tree.hpp>
#include <dataparallel/order/detail/weights.hpp>

#include <bit>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Draws take weights of this many bits, so that all of them times their number fit in 63.
inline constexpr int weight_bits = 32;
inline constexpr std::uint64_t max_weighted_samples = std::uint64_t{1} << 31;

/// Weights in 6 bytes each. Their 33 leading bits are all that the rounding to `weight_bits` can see.
class compact_weights {
public:
    std::size_t size() const { return exponents_.size(); }

    void reserve(std::size_t weights) {
        fractions_.reserve(weights);
        exponents_.reserve(weights);
    }

    void push_back(exact_weight weight) {
        int const excess = static_cast<int>(std::bit_width(weight.mantissa)) - (weight_bits + 1);
        fractions_.push_back(
            static_cast<std::uint32_t>(excess > 0 ? weight.mantissa >> excess : weight.mantissa << -excess));
        exponents_.push_back(weight.mantissa == 0 ? zero : static_cast<std::int16_t>(weight.exponent + excess));
    }

    exact_weight operator[](std::size_t k) const {
        if (exponents_[k] == zero) return {};
        return {std::uint64_t{1} << weight_bits | fractions_[k], exponents_[k]};
    }

private:
    static constexpr std::int16_t zero = std::numeric_limits<std::int16_t>::min();

    std::vector<std::uint32_t> fractions_; // The bits after the leading one.
    std::vector<std::int16_t> exponents_;
};

/// Walker's alias method in integers: a draw is a uniform cell, and a choice between the cell's two samples.
class alias_table {
public:
    alias_table() = default;

    /// From the last cell down, each that lacks some of its share is filled from the last that has enough. The shares
    /// sum exactly, so there always is one. If that leaves the donor lacking, it is filled next.
    explicit alias_table(std::vector<std::uint64_t> weights)
        : total_(std::accumulate(weights.begin(), weights.end(), std::uint64_t{0})),
          own_share_(std::move(weights)),
          alias_(own_share_.size(), unfilled) {
        for (std::uint64_t& share : own_share_) share *= own_share_.size();
        std::size_t donor = own_share_.size() - 1;
        for (std::size_t next = own_share_.size(); next-- != 0;) {
            for (std::size_t cell = next; own_share_[cell] < total_ && alias_[cell] == unfilled; cell = donor) {
                while (own_share_[donor] < total_) --donor;
                alias_[cell] = static_cast<std::uint32_t>(donor);
                own_share_[donor] -= total_ - own_share_[cell];
            }
        }
    }

    bool empty() const { return alias_.empty(); }

    index draw(random_stream random) const {
        index const cell = random.below(alias_.size());
        return random.below(total_) < own_share_[cell] ? cell : alias_[cell];
    }

private:
    static constexpr std::uint32_t unfilled = std::numeric_limits<std::uint32_t>::max();

    std::uint64_t total_ = 0;
    std::vector<std::uint64_t> own_share_;
    std::vector<std::uint32_t> alias_;
};

/// Draws by weight, removing each one drawn.
inline std::vector<std::uint32_t> draw_distinct(std::vector<std::uint64_t> weights, std::uint64_t draws,
                                                random_stream random) {
    std::uint64_t total = std::accumulate(weights.begin(), weights.end(), std::uint64_t{0});
    fenwick_tree left(std::move(weights));
    std::vector<std::uint32_t> drawn(draws);
    for (std::uint32_t& chosen : drawn) {
        chosen = static_cast<std::uint32_t>(left.find(random.below(total)));
        std::uint64_t const weight = left.amount_of(chosen);
        total -= weight;
        left.subtract(chosen, weight);
    }
    return drawn;
}

} // namespace dataparallel::detail
