#pragma once

#include <dataparallel/order/order.hpp>
#include <dataparallel/order/tail.hpp>
#include <dataparallel/plan/batch_view.hpp>
#include <dataparallel/plan/detail/document_starts.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

struct concatenate_options {
    /// Tokens from the start of one row to the start of the next: the model's sequence length. It must be set.
    count length = 0;
    /// Tokens that a row has beyond `length`, which the next row starts with. One gives the last input its label.
    count overlap = 1;
    /// `drop` leaves out a short last row.
    dataparallel::tail tail = dataparallel::tail::keep;
};

namespace detail {

/// The row numbers 0, 1, 2, ..., and where each row lies among the documents.
class row_source final : public order_source {
public:
    row_source(order documents, document_starts starts, concatenate_options const& options)
        : order_source(rows_of(starts.tokens(), options)),
          documents_(std::move(documents)),
          starts_(std::move(starts)),
          length_(options.length),
          overlap_(options.overlap) {}

    void gather(std::span<index> /*positions*/) const override {}
    bool is_identity() const override { return true; }
    std::uint64_t digest() const override { return digest_of(starts_.digest(), documents_.source().digest()); }

    /// The rows that the documents' changes of weights fall in are a phase of their own.
    std::vector<index> changes() const {
        std::vector<index> rows;
        for (index const change : documents_.changes()) {
            rows.push_back((starts_[change] - std::min(starts_[change], overlap_)) / length_);
            rows.push_back(ceil_div(starts_[change], length_));
        }
        return rows;
    }

    std::uint64_t tokens_in(index row) const { return std::min(length_ + overlap_, starts_.tokens() - row * length_); }

    std::uint64_t dropped_tokens() const {
        return starts_.tokens() - (size() == 0 ? 0 : (size() - 1) * length_ + tokens_in(size() - 1));
    }

    std::vector<piece> pieces(index row) const {
        std::vector<piece> found;
        std::uint64_t next = row * length_;
        std::uint64_t const end = next + tokens_in(row);
        for (index position = starts_.position_of(next); next < end; ++position) {
            std::uint64_t const after = starts_[position + 1];
            if (after == next) continue; // An empty document.
            found.push_back({documents_[position], next - starts_[position], std::min(after, end) - next});
            next += found.back().length;
        }
        return found;
    }

    static std::uint64_t rows_of(std::uint64_t tokens, concatenate_options const& options) {
        if (tokens <= options.overlap) return 0;
        std::uint64_t const fresh = tokens - options.overlap;
        return options.tail == tail::drop ? fresh / options.length : ceil_div(fresh, options.length);
    }

private:
    order documents_;
    document_starts starts_;
    std::uint64_t length_;
    std::uint64_t overlap_;
};

} // namespace detail

/// Rows of tokens, cut from documents laid end to end. As an order it is the row numbers, to shuffle, blend or batch.
class token_rows : public order {
public:
    /// For the library's own use.
    explicit token_rows(std::shared_ptr<detail::row_source const> const& rows)
        : order(rows, rows->changes()), rows_(rows) {}

    /// The stretches of documents that make up a row, in sequence.
    std::vector<piece> pieces(index row) const {
        detail::check_positions(row, 1, size(), "a list of rows");
        return rows_->pieces(row);
    }

    /// The tokens in each row, overlap included.
    column lengths() const {
        return column::computed(size(), [rows = rows_](index row) { return rows->tokens_in(row); });
    }

    /// Tokens at the end that no row holds.
    std::uint64_t dropped_tokens() const { return rows_->dropped_tokens(); }

private:
    std::shared_ptr<detail::row_source const> rows_;
};

/// `documents | concatenate(lengths, ...)`: the rows of the documents in the order's sequence. They hold the order, and
/// 8 bytes for each document, which are mapped if the lengths come from `cached_lengths`.
inline auto concatenate(column lengths, concatenate_options const& options) {
    return detail::pipe_from_order([lengths = std::move(lengths), options](order const& documents) {
        constexpr std::uint64_t max_documents = 0xffffffff;
        detail::require_positive(options.length, "concatenate: length");
        detail::checked_add(options.length, options.overlap, "concatenate: length + overlap");
        if (options.tail == tail::pad)
            detail::fail<config_error>("concatenate: tail::pad is for shard; use tail::keep or tail::drop");
        if (documents.size() > max_documents)
            detail::fail<config_error>("concatenate: ", documents.size(), " documents are past the limit of ",
                                       max_documents, "; blend several sources");
        auto const seed = [&](std::uint64_t tokens) {
            std::uint64_t const rows = detail::row_source::rows_of(tokens, options);
            return detail::digest().add("rows").add(options.length).add(options.overlap).add(rows);
        };
        auto const tables = detail::plan_tables(lengths).with(options.length, options.overlap,
                                                              static_cast<std::uint64_t>(options.tail));
        detail::document_starts starts(documents, lengths, tables, seed);
        return token_rows(std::make_shared<detail::row_source>(documents.kept(), std::move(starts), options));
    });
}

} // namespace dataparallel
