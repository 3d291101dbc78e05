#pragma once

#include <dataparallel/plan/detail/packing.hpp>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Best-fit decreasing: each piece, from the longest down, goes to the fullest batch that has room, the earliest of
/// equals. Batches with one history are handled as one set, which gives the same result as taking them one by one.
class best_fit {
public:
    static packing solve(packing_problem const& problem) {
        best_fit solver(problem);
        for (std::uint32_t kind = 0; kind < problem.classes.size(); ++kind) solver.place(kind);
        for (auto const& waiting : solver.open_) solver.finish(waiting.second);
        return std::move(solver.result_);
    }

private:
    static constexpr std::uint32_t no_link = ~std::uint32_t{0};

    /// An entry, and the link of the entry that its batches took before it.
    struct link {
        packing::entry entry;
        std::uint32_t before;
    };

    struct batch_set {
        std::uint32_t batches;
        std::uint32_t pieces;
        std::uint32_t last_link;
    };

    /// The room in each of a set's batches, and the number of its first.
    using batch_set_key = std::pair<std::uint64_t, std::uint64_t>;

    explicit best_fit(packing_problem const& problem) : problem_(problem) {}

    void place(std::uint32_t kind) {
        std::uint64_t const length = problem_.classes[kind].length;
        for (std::uint64_t left = problem_.classes[kind].pieces; left != 0;) {
            auto const fullest = open_.lower_bound({length, 0});
            bool const is_new = fullest == open_.end();
            auto [room, first] = is_new ? batch_set_key{problem_.capacity, opened_} : fullest->first;
            batch_set from = is_new ? batch_set{~std::uint32_t{0}, 0, no_link} : fullest->second;
            if (!is_new) open_.erase(fullest);

            // A batch stays the fullest until no more of this length fit.
            std::uint64_t each = std::min(left, problem_.max_samples - from.pieces);
            if (length != 0) each = std::min(each, room / length);
            auto const batches = static_cast<std::uint32_t>(std::min<std::uint64_t>(from.batches, left / each));
            left -= batches * each;
            links_.push_back({{kind, static_cast<std::uint32_t>(each)}, from.last_link});
            keep({room - each * length, first}, {batches, static_cast<std::uint32_t>(from.pieces + each),
                                                 static_cast<std::uint32_t>(links_.size() - 1)});
            from.batches -= batches;
            if (is_new)
                opened_ += batches;
            else if (from.batches != 0)
                keep({room, first + batches}, from);
        }
    }

    void keep(batch_set_key const& key, batch_set const& group) {
        if (key.first >= problem_.classes.back().length && group.pieces < problem_.max_samples)
            open_.emplace(key, group);
        else
            finish(group);
    }

    void finish(batch_set const& group) {
        std::size_t const first = result_.entries.size();
        for (std::uint32_t at = group.last_link; at != no_link; at = links_[at].before)
            result_.entries.push_back(links_[at].entry);
        std::ranges::reverse(std::span(result_.entries).subspan(first));
        result_.close_pattern(group.batches);
    }

    packing_problem problem_;
    std::map<batch_set_key, batch_set> open_;
    std::vector<link> links_;
    std::uint64_t opened_ = 0;
    packing result_;
};

} // namespace dataparallel::detail
