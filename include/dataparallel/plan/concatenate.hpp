#pragma once

#include <dataparallel/order/detail/lanes.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/order/shuffle.hpp>
#include <dataparallel/order/span_column.hpp>
#include <dataparallel/order/tail.hpp>
#include <dataparallel/plan/batch_view.hpp>
#include <dataparallel/plan/detail/document_starts.hpp>
#include <dataparallel/plan/detail/slot_batches.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// The rows that `concatenate` cuts.
struct concatenate_options {
    /// Tokens from the start of one row to the start of the next: the model's sequence length. It must be set.
    count length = 0;
    /// Tokens that a row has beyond `length`, which the next row starts with. One gives the last input its label.
    count overlap = 1;
    /// `drop` leaves out a short last row.
    dataparallel::tail tail = dataparallel::tail::keep;
    /// How often the documents are laid end to end, each time in another sequence. So a source that a blend draws
    /// several times over gives other rows each time.
    count passes = 1;
};

namespace detail {

/// The row numbers 0, 1, 2, ..., and where each row lies among the documents.
class row_list : public order_source {
public:
    using order_source::order_source;

    void gather(std::span<index> /*positions*/) const final {}
    bool is_identity() const final { return true; }

    virtual std::uint64_t tokens_in(index row) const = 0;
    virtual std::uint64_t dropped_tokens() const = 0;
    /// Appends to `found`.
    virtual void pieces(index row, std::vector<piece>& found) const = 0;
};

/// The rows of `concatenate`.
class row_source final : public row_list {
public:
    row_source(order documents, document_starts starts, concatenate_options const& options)
        : row_list(rows_of(starts.tokens(), options)),
          documents_(std::move(documents)),
          starts_(std::move(starts)),
          length_(options.length),
          overlap_(options.overlap) {}

    std::uint64_t digest() const override { return digest_of(starts_.digest(), documents_.source().digest()); }

    /// Where the documents' order can grow, this reads their starts once.
    order_prefix prefix(std::uint64_t rows) const override {
        order_source const& documents = documents_.source();
        if (rows == 0 || documents.prefix(0).digest == documents.digest()) return {digest(), rows};
        std::uint64_t const end = (rows - 1) * length_ + tokens_in(rows - 1);
        std::uint64_t const used = starts_.position_of(end - 1) + 1;
        column const starts = column::computed(documents.size(), [this](index position) { return starts_[position]; });
        return {digest_of("rows", length_, overlap_, end, documents.prefix(used).digest,
                          start_digests_.of(starts, used, "starts")),
                rows};
    }

    /// The rows that the documents' changes of weights fall in are a phase of their own.
    std::vector<index> changes() const {
        std::vector<index> rows;
        for (index const change : documents_.changes()) {
            rows.push_back((starts_[change] - std::min(starts_[change], overlap_)) / length_);
            rows.push_back(ceil_div(starts_[change], length_));
        }
        return rows;
    }

    std::uint64_t tokens_in(index row) const override {
        return std::min(length_ + overlap_, starts_.tokens() - row * length_);
    }

    std::uint64_t dropped_tokens() const override {
        return starts_.tokens() - (size() == 0 ? 0 : (size() - 1) * length_ + tokens_in(size() - 1));
    }

    void pieces(index row, std::vector<piece>& found) const override {
        std::uint64_t next = row * length_;
        std::uint64_t const end = next + tokens_in(row);
        for (index position = starts_.position_of(next); next < end; ++position) {
            std::uint64_t const after = starts_[position + 1];
            if (after == next) continue; // An empty document.
            found.push_back({documents_[position], next - starts_[position], std::min(after, end) - next});
            next += found.back().length;
        }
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
    prefix_digests start_digests_;
};

/// The documents `passes` times. Later passes are shuffled or, to keep the blocks of lanes, start at random places.
inline order repeated(order const& documents, std::uint64_t passes, bool keeps_blocks) {
    if (passes == 1 || documents.empty()) return documents;
    std::uint64_t const key = key_of_order(documents);
    std::vector<order> parts{documents};
    for (std::uint64_t pass = 1; pass < passes; ++pass) {
        if (keeps_blocks) {
            index const start = digest_of(key, pass) % documents.size();
            parts.push_back(slice(documents, start, documents.size() - start));
            parts.push_back(slice(documents, 0, start));
        } else {
            parts.push_back(documents | shuffle({.seed = key, .epoch = pass}));
        }
    }
    std::vector<index> starts{0};
    for (order const& part : parts) starts.push_back(starts.back() + part.size());
    return order_of<joined_source>(std::move(parts), std::move(starts), documents);
}

/// The row numbers, in the lanes of `documents` if it has any. A buffer of rows has the tokens of one of documents.
inline order row_numbers(std::shared_ptr<row_source const> const& rows, order const& documents, std::uint64_t passes) {
    order numbers(rows, rows->changes());
    auto const layout = layout_of(documents);
    if (!layout) return numbers;
    lane_layout of_rows = layout->with(numbers);
    uint128 const buffer = uint128{std::min(layout->buffer, documents.size())} * numbers.size();
    of_rows.buffer = static_cast<std::uint64_t>(buffer / std::max<std::uint64_t>(1, documents.size() * passes)) + 1;
    return laned(of_rows);
}

} // namespace detail

/// Rows of tokens, cut from documents laid end to end. As an order it is the row numbers, to shuffle, blend or batch.
class token_rows : public order {
public:
    /// For the library's own use.
    token_rows(order numbers, std::shared_ptr<detail::row_list const> rows)
        : order(std::move(numbers)), rows_(std::move(rows)) {}

    /// The stretches of documents that make up a row, in sequence.
    std::vector<piece> pieces(index row) const {
        std::vector<piece> found;
        pieces(row, found);
        return found;
    }

    /// Appends them to `found`.
    void pieces(index row, std::vector<piece>& found) const {
        detail::check_positions(row, 1, size(), "a list of rows");
        rows_->pieces(row, found);
    }

    /// The tokens in each row, overlap included.
    column lengths() const {
        return column::computed(size(), [rows = rows_](index row) { return rows->tokens_in(row); });
    }

    /// The rows' spans for `train_on`, from those of the documents.
    span_column spans(span_column const& of_documents) const {
        return span_column::computed(
            size(), [rows = *this, trained = of_documents.source()](index row, detail::span_visitor visitor) {
                std::uint64_t start = 0;
                for (piece const& part : rows.pieces(row)) {
                    detail::for_each_span_in(trained.get(), part, [&](std::uint64_t first, std::uint64_t end) {
                        visitor(start + first - part.offset, start + end - part.offset);
                    });
                    start += part.length;
                }
            });
    }

    /// Tokens at the end that no row holds.
    std::uint64_t dropped_tokens() const { return rows_->dropped_tokens(); }

private:
    std::shared_ptr<detail::row_list const> rows_;
};

/// `documents | concatenate(lengths, ...)`: the rows of the documents in the order's sequence. They hold the order, and
/// 8 bytes for each document, which are mapped if the lengths come from `cached_lengths`.
/// Documents with lanes lie block by block, and the rows come in the same lanes, shuffled within buffers.
inline auto concatenate(column lengths, concatenate_options const& options) {
    return detail::pipe_from_order([lengths = std::move(lengths), options](order const& given) {
        constexpr std::uint64_t max_documents = 0xffffffff;
        constexpr std::uint64_t max_passes = 4096;
        lengths.refuse_sequences("concatenate", "rows would cut their samples apart, so use pack");
        detail::require_positive(options.length, "concatenate: length");
        detail::checked_add(options.length, options.overlap, "concatenate: length + overlap");
        if (options.tail == tail::pad)
            detail::fail<config_error>("concatenate: tail::pad is for shard; use tail::keep or tail::drop");
        std::uint64_t const passes = options.passes;
        if (passes == 0 || passes > max_passes)
            detail::fail<config_error>("concatenate: passes is ", passes, "; set it from 1 to ", max_passes);
        if (passes > 1 && !given.changes().empty())
            detail::fail<config_error>("concatenate: passes is ", passes, " but the documents' weights change; ",
                                       "make the blend longer instead");
        if (given.size() > max_documents / passes)
            detail::fail<config_error>("concatenate: ", given.size(), " documents are past the limit of ",
                                       max_documents / passes, "; blend several sources");
        order const documents =
            detail::repeated(detail::laid_out(given).kept(), passes, detail::layout_of(given) != nullptr);
        auto const seed = [&](std::uint64_t tokens) {
            std::uint64_t const rows = detail::row_source::rows_of(tokens, options);
            return detail::digest().add("rows").add(options.length).add(options.overlap).add(rows);
        };
        auto const tables = detail::plan_tables(lengths).with(options.length, options.overlap,
                                                              static_cast<std::uint64_t>(options.tail));
        detail::document_starts starts(documents, lengths, tables, seed);
        auto const rows = std::make_shared<detail::row_source const>(documents, std::move(starts), options);
        return token_rows(detail::row_numbers(rows, given, passes), rows);
    });
}

} // namespace dataparallel
