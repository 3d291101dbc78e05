#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/plan/batch_view.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel::detail {

// Within these limits no sum of a division overflows.
inline constexpr std::uint64_t max_divided_ranks = std::uint64_t{1} << 20;
inline constexpr std::uint64_t max_divided_samples = std::uint64_t{1} << 24;
inline constexpr std::uint64_t max_divided_size = 0xffffffff;
inline constexpr std::size_t max_divided_budgets = 16;

/// What the batches of a division keep to. The fields are those of `divide_options`.
struct division_rules {
    std::string_view who = "divide"; ///< For errors.
    std::uint64_t ranks = 1;
    std::uint64_t max_tokens = 0;
    std::uint64_t max_cp = 1;
    std::uint64_t max_samples = no_limit;
    std::uint64_t multiple_of = 1;
    batch_layout layout = batch_layout::packed;
    /// The limit of each further budget.
    std::vector<std::uint64_t> limits{};

    void check() const {
        require_positive(max_tokens, message(who, ": max_tokens"));
        require_positive(max_samples, message(who, ": max_samples"));
        if (ranks == 0 || ranks > max_divided_ranks)
            fail<config_error>(who, ": ranks is ", ranks, "; set it from 1 to ", max_divided_ranks);
        if (!std::has_single_bit(max_cp))
            fail<config_error>(who, ": max_cp is ", max_cp, "; set it to a power of two, such as 1 or 8");
        if (multiple_of == 0 || multiple_of > std::min(max_tokens, max_divided_size))
            fail<config_error>(who, ": multiple_of is ", multiple_of, "; set it from 1 to ",
                               std::min(max_tokens, max_divided_size));
        if (limits.size() > max_divided_budgets)
            fail<config_error>(who, ": there are ", limits.size(), " budgets; give at most ", max_divided_budgets);
        for (std::size_t budget = 0; budget < limits.size(); ++budget)
            require_positive(limits[budget], message(who, ": the limit of budgets[", budget, ']'));
    }

    void check_step(std::uint64_t samples) const {
        if (samples > max_divided_samples)
            fail<config_error>(who, ": a step of ", samples, " samples is past the limit of ", max_divided_samples,
                               "; make the steps smaller");
    }

    std::uint64_t largest_cp() const { return std::min(max_cp, std::bit_floor(ranks)); }

    /// What lengths are rounded up to on `cp` ranks, so that each rank's slice is aligned and has two equal halves.
    std::uint64_t multiple_on(std::uint64_t cp) const { return cp == 1 ? multiple_of : cp * std::lcm(multiple_of, 2U); }

    /// The tokens that a sample takes on each of `cp` ranks.
    std::uint64_t slice(std::uint64_t length, std::uint64_t cp) const {
        return cp == 1 ? round_up(length, multiple_of) : round_up(length, multiple_on(cp)) / cp;
    }

    /// The fewest ranks that hold the sample. Throws `data_error`, with the remedies, if there are not so many.
    std::uint64_t least_cp(index sample, std::uint64_t length) const {
        if (length > max_divided_size)
            fail<data_error>(who, ": sample ", sample, " has length ", length, ", past the limit of ", max_divided_size,
                             "; cut it into shorter samples");
        std::uint64_t cp = 1;
        while (cp <= max_divided_ranks && slice(length, cp) > max_tokens) cp *= 2;
        if (cp > max_cp || cp > ranks) refuse(sample, length, cp);
        return cp;
    }

    void check_amount(index sample, std::size_t budget, std::uint64_t amount) const {
        if (amount > max_divided_size)
            fail<data_error>(who, ": sample ", sample, " takes ", amount, " of budgets[", budget,
                             "], past the limit of ", max_divided_size, "; count in larger units");
        if (amount > limits[budget])
            fail<data_error>(who, ": sample ", sample, " takes ", amount, " of budgets[", budget, "], whose limit is ",
                             limits[budget], "; raise that limit to ", amount);
    }

private:
    [[noreturn]] void refuse(index sample, std::uint64_t length, std::uint64_t cp) const {
        std::string remedy = message("raise max_tokens to ", slice(length, largest_cp()));
        if (cp <= max_divided_ranks) {
            if (cp > max_cp) remedy += message(", or max_cp to ", cp);
            if (cp > ranks) remedy += message(cp > max_cp ? " and" : ", or", " run on at least ", cp, " ranks");
        }
        fail<data_error>(who, ": sample ", sample, " has length ", length, ", which does not fit with max_tokens ",
                         max_tokens, " and max_cp ", max_cp, " on ", ranks, ranks == 1 ? " rank; " : " ranks; ",
                         remedy);
    }
};

} // namespace dataparallel::detail
