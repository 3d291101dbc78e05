#pragma once

#include <dataparallel/comm/detail/combine.hpp>
#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/core/error.hpp>

#include <algorithm>
#include <exception>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// Another rank died, left or was late. It is the effect of a failure, so a report prefers any other error.
struct [[gnu::visibility("default")]] rank_lost : comm_error {
    using comm_error::comm_error;
};

/// Ranks entered different collectives, which is often the effect of one rank's failure too.
struct [[gnu::visibility("default")]] mismatch_error : comm_error {
    mismatch_error(std::string const& text, std::vector<collective_call> by_rank)
        : comm_error(text), calls(std::move(by_rank)) {}

    std::vector<collective_call> calls;
};

inline std::string what_of(std::exception_ptr const& failure) {
    try {
        std::rethrow_exception(failure);
    } catch (std::exception const& problem) {
        return problem.what();
    } catch (...) {
        return "an exception that is not a std::exception";
    }
}

/// Of several ranks' failures, the earliest in this list is most likely the cause of the others.
enum class remoteness : std::uint8_t {
    own,
    collective,
    /// A mismatch or a loss, after which this rank's leaving the work made the others' calls differ.
    before_mismatch,
    mismatch,
    lost_rank,
    /// Whatever a rank threw after another's failure had ended its wait.
    interrupted
};

inline remoteness remoteness_of(std::exception_ptr const& failure) {
    try {
        std::rethrow_exception(failure);
    } catch (rank_lost const&) {
        return remoteness::lost_rank;
    } catch (mismatch_error const&) {
        return remoteness::mismatch;
    } catch (comm_error const&) {
        return remoteness::collective;
    } catch (...) {
        return remoteness::own;
    }
}

/// "rank 2", or "ranks 0, 1, 5-9". `ranks` ascends.
template <class Ranks>
std::string name_ranks(Ranks const& ranks) {
    constexpr std::size_t longest = 80;
    std::string text = ranks.size() == 1 ? "rank " : "ranks ";
    for (std::size_t first = 0; first < ranks.size();) {
        if (text.size() > longest) return message(text, " and ", ranks.size() - first, " more");
        std::size_t last = first;
        while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
        text += message(first == 0 ? "" : ", ", ranks[first]);
        if (last > first + 1) text += message('-', ranks[last]);
        first = last > first + 1 ? last + 1 : first + 1;
    }
    return text;
}

/// Says who did what, the fewest first: "rank 2 has 7; ranks 0, 1 have 5". Ranks are named by `job_ranks`, if given.
template <class Text>
std::string contrast(std::vector<Text> const& by_rank, std::string_view one, std::string_view many,
                     std::span<int const> job_ranks = {}) {
    constexpr std::size_t most_parties = 6;
    struct party {
        Text const* view;
        std::vector<int> ranks;
    };
    std::vector<party> parties;
    std::size_t unlisted = 0;
    for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
        auto same = std::ranges::find_if(parties, [&](party const& known) { return *known.view == by_rank[rank]; });
        if (same == parties.end() && parties.size() < most_parties) same = parties.insert(same, {&by_rank[rank], {}});
        if (same != parties.end())
            same->ranks.push_back(job_ranks.empty() ? static_cast<int>(rank) : job_ranks[rank]);
        else
            ++unlisted;
    }
    std::string text;
    while (!parties.empty()) {
        auto const fewest =
            std::ranges::min_element(parties, {}, [](party const& one_of) { return one_of.ranks.size(); });
        std::ranges::sort(fewest->ranks);
        text += message(text.empty() ? "" : "; ", name_ranks(fewest->ranks), ' ',
                        fewest->ranks.size() == 1 ? one : many, ' ', *fewest->view);
        parties.erase(fewest);
    }
    return unlisted == 0 ? text : message(text, "; ", unlisted, " more differ from all of these");
}

/// The values may come from a damaged message.
template <class Enum>
char const* name_in(std::initializer_list<char const*> names, Enum value) {
    auto const place = static_cast<std::size_t>(value);
    return place < names.size() ? names.begin()[place] : "something unknown";
}

inline std::string_view name_of(collective kind) {
    return name_in({"barrier", "broadcast", "gather", "all_gather", "all_reduce", "subgroup", "check_agreement",
                    "run_together", "all_to_all"},
                   kind);
}

/// Of the call that opens a broadcast or a reduction of tensors.
inline constexpr std::uint64_t tensor_signature = digest_of("tensors");

/// Tells apart any two calls that differ.
inline std::string describe(collective_call const& call) {
    std::string text(name_of(call.kind));
    if (call.kind == collective::run_together) return message("the end of ", text, " at depth ", call.signature);
    auto const* const how = name_in({"sum", "mean", "min", "max"}, call.op);
    if (call.signature == tensor_signature)
        return call.kind == collective::all_reduce ? message(text, " (", how, " of tensors)")
                                                   : message(text, " of tensors with root ", call.root);
    if (call.kind == collective::all_reduce) {
        text += message(
            " (", how, " of ", call.elements, ' ',
            name_in({"int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float", "double"},
                    call.type),
            ')');
    } else if (call.elements != 0) {
        text += message(" of ", call.elements, " elements");
    }
    if (call.kind == collective::all_to_all && call.in_place) text += " into spans";
    if (call.kind == collective::broadcast || call.kind == collective::gather)
        text += message(" with root ", call.root);
    if (call.signature != 0)
        text += message(call.kind == collective::all_reduce ? " [keys " : " [type ", to_hex(call.signature).substr(10),
                        ']');
    return text;
}

} // namespace dataparallel::detail
