#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/plan/detail/plan_tables.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// The tokens before each position of an order of documents, and then all.
class document_starts {
public:
    /// `seed(tokens)` starts the digest, so `tables` must cover what it depends on.
    document_starts(order const& documents, column const& lengths, plan_tables const& tables,
                    std::function<detail::digest(std::uint64_t tokens)> const& seed)
        : table_(tables.of(documents).get("document-starts-v1", [&] { return make(documents, lengths, seed); })),
          documents_(documents.size()),
          tokens_(table_[documents_]),
          digest_(table_[documents_ + 1]) {}

    std::uint64_t operator[](index position) const { return table_[position]; }
    std::uint64_t tokens() const { return tokens_; }
    std::uint64_t digest() const { return digest_; }

    /// The position of the document that holds a token.
    index position_of(std::uint64_t token) const {
        if (index const guess = search(token); table_[guess] <= token && token < table_[guess + 1]) return guess;
        return segment_of(table_.checked(0, documents_ + 1), token); // The search met a damaged page.
    }

private:
    /// The starts, and then their digest.
    static std::vector<std::uint64_t> make(order const& documents, column const& lengths,
                                           std::function<detail::digest(std::uint64_t)> const& seed) {
        std::vector<std::uint64_t> starts(1);
        starts.reserve(documents.size() + 2);
        for_each_block(documents.source(), [&](std::span<index> block) {
            lengths.gather(block, "lengths");
            for (std::uint64_t const length : block)
                starts.push_back(checked_add(starts.back(), length, "concatenate: the sum of the lengths"));
        });
        auto all = seed(starts.back());
        for (std::uint64_t const start : starts) all.add(start);
        starts.push_back(all.value());
        return starts;
    }

    /// Starts grow almost evenly, so it first steps by the mean length, which touches two or three pages where
    /// bisection would touch twenty. Whatever the table holds, the result is a position.
    index search(std::uint64_t token) const {
        auto const starts = table_.unchecked();
        double const per_token = static_cast<double>(documents_) / static_cast<double>(tokens_);
        auto const last = static_cast<double>(documents_ - 1);
        index low = 0;
        for (int round = 0; round < 4; ++round) {
            double const missing = static_cast<double>(token) - static_cast<double>(starts[low]);
            low = static_cast<index>(std::clamp(static_cast<double>(low) + missing * per_token, 0.0, last));
        }
        index high = low + 1;
        for (index step = 1; low > 0 && starts[low] > token; step *= 2) {
            high = low;
            low -= std::min(low, step);
        }
        for (index step = 1; high < documents_ && starts[high] <= token; step *= 2) {
            low = high;
            high = std::min(documents_, high + step);
        }
        while (high - low > 1) {
            index const middle = low + (high - low) / 2;
            (starts[middle] <= token ? low : high) = middle;
        }
        return low;
    }

    shared_table<std::uint64_t> table_;
    std::uint64_t documents_;
    std::uint64_t tokens_;
    std::uint64_t digest_;
};

} // namespace dataparallel::detail
