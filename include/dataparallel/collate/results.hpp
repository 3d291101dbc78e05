#pragma once

// An evaluation's results, gathered and checked against its plan.

#include <dataparallel/collate/load_context.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/core/detail/sort.hpp>
#include <dataparallel/plan/plan.hpp>

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

/// The result of a sample, or of one piece of a split sample.
template <class T>
struct sample_result {
    index sample = 0;
    std::uint64_t offset = 0; ///< The piece's first token.
    std::optional<T> value{}; ///< None for a bad record.

    friend bool operator==(sample_result const&, sample_result const&) = default;
    void serialize(auto& archive) { archive(sample, offset, value); }
};

namespace detail {

/// A sample, and the offset of a piece of it.
using piece_key = std::pair<index, std::uint64_t>;

inline void append_keys(batch_view const& batch, std::vector<piece_key>& keys) {
    if (batch.has_lengths())
        for (piece const part : batch.pieces()) keys.emplace_back(part.sample, part.offset);
    else
        for (index const sample : batch) keys.emplace_back(sample, 0);
}

/// Such as "samples 3, 7 from token 512".
inline std::string name_pieces(std::span<piece_key const> keys) {
    constexpr std::size_t most = 8;
    std::string text = keys.size() == 1 ? "sample " : "samples ";
    for (std::size_t k = 0; k < std::min(most, keys.size()); ++k)
        text += message(k == 0 ? "" : ", ", keys[k].first,
                        keys[k].second == 0 ? "" : message(" from token ", keys[k].second));
    return keys.size() > most ? message(text, " and ", keys.size() - most, " more") : text;
}

/// `found` ascends.
inline void require_planned_pieces(plan const& whole, std::vector<piece_key> const& found) {
    std::vector<piece_key> planned;
    for_each_batch(whole, [&](batch_view const& batch) { append_keys(batch, planned); });
    std::ranges::sort(planned);
    if (planned == found) return;
    std::vector<piece_key> missing;
    std::vector<piece_key> surplus;
    std::ranges::set_difference(planned, found, std::back_inserter(missing));
    std::ranges::set_difference(found, planned, std::back_inserter(surplus));
    fail<data_error>("all_gather_in_order: there are ", found.size(), " results where the plan has ", planned.size(),
                     missing.empty() ? "" : "; missing for " + name_pieces(missing),
                     surplus.empty() ? "" : "; too many for " + name_pieces(surplus),
                     ". Add each batch of this plan once, on the rank that it was dealt to");
}

} // namespace detail

/// Collects one rank's results for `all_gather_in_order`.
template <sendable T>
class batch_results {
public:
    /// `values` has one for each sample of the batch, in its sequence, but for a loader's `bad` records. Filler is
    /// passed over. A wrong number of values is reported by `all_gather_in_order`, where every rank learns of it.
    template <std::ranges::sized_range Values>
    void add(batch_view const& batch, Values&& values, std::span<bad_record const> bad = {}) {
        if (batch.is_filler() || !fault_.empty()) return;
        std::vector<detail::piece_key> keys;
        detail::append_keys(batch, keys);
        std::vector<bool> is_bad(keys.size());
        for (bad_record const& record : bad)
            if (record.place < keys.size()) is_bad[record.place] = true;
        auto const wanted = std::ranges::count(is_bad, false);
        if (std::cmp_not_equal(std::ranges::size(values), wanted)) {
            fault_ = detail::message("the batch of ", detail::name_pieces(keys), " needs ", wanted, " results but has ",
                                     std::ranges::size(values), "; give one for each sample that is not a bad record");
            return;
        }
        auto value = std::ranges::begin(values);
        for (std::size_t place = 0; place < keys.size(); ++place) {
            results_.push_back({keys[place].first, keys[place].second});
            if (is_bad[place]) continue;
            results_.back().value.emplace(*value);
            ++value;
        }
    }

    /// For the library's own use. Throws what `add` found wrong.
    std::vector<sample_result<T>> const& checked() const {
        if (!fault_.empty()) detail::fail<data_error>("all_gather_in_order: ", fault_);
        return results_;
    }

private:
    std::vector<sample_result<T>> results_;
    std::string fault_;
};

/// Collective. Returns a result for each sample or piece that the whole job's plan delivers, by sample and offset.
/// Unless the ranks together have exactly those, all throw a `data_error` that names what is missing or too much.
template <communicator C, sendable T>
[[nodiscard]] std::vector<sample_result<T>> all_gather_in_order(C&& comm, plan const& whole,
                                                                batch_results<T> const& mine) {
    run_together(comm, [&] { mine.checked(); });
    auto everyone = all_gather(comm, mine.checked());
    // Together, since a rank that has another plan must not be the only one to throw.
    return run_together(comm, [&] {
        std::vector<sample_result<T>> all;
        for (auto& part : everyone) std::ranges::move(part, std::back_inserter(all));
        auto const key = [](sample_result<T> const& result) { return detail::piece_key(result.sample, result.offset); };
        detail::sort_keeping_ties(all, std::less(), key);
        std::vector<detail::piece_key> found(all.size());
        std::ranges::transform(all, found.begin(), key);
        detail::require_planned_pieces(whole, found);
        return all;
    });
}

} // namespace dataparallel
