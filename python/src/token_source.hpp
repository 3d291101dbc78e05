#pragma once

// Every source of tokens behind one type, so that a feed is compiled twice and not once for each.

#include <dataparallel/load/detail/stored_form.hpp>
#include <dataparallel/order/column.hpp>
#include <dataparallel/order/span_column.hpp>
#include <dataparallel/records/any_record_source.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

namespace dataparallel::python {

using token_list = std::span<std::int32_t const>;
using any_tokens = any_record_source<token_list>;

/// An erased source that a loader can still see through, down to what blends and rows are made of.
template <bool JoinsParts>
class erased_tokens {
public:
    template <class Source>
    explicit erased_tokens(Source const& source)
        : records_(source),
          stored_(detail::stored_form<Source>::stored_in(source)),
          locate_([source](piece wanted, std::vector<piece>& parts) {
              detail::stored_form<Source>::locate(source, wanted, parts);
          }) {
        static_assert(detail::stored_form<Source>::joins_parts == JoinsParts);
    }

    std::uint64_t size() const { return records_.size(); }
    record_origin origin(index record) const { return records_.origin(record); }
    std::uint64_t bytes(record_run run) const { return records_.bytes(run); }
    record_run unit(index record) const { return records_.unit(record); }
    any_tokens::block read(record_run run) const { return records_.read(run); }

    any_tokens const& records() const { return records_; }

private:
    friend detail::stored_form<erased_tokens>;

    any_tokens records_;
    any_tokens stored_;
    std::function<void(piece, std::vector<piece>&)> locate_;
};

} // namespace dataparallel::python

template <bool JoinsParts>
struct dataparallel::detail::stored_form<dataparallel::python::erased_tokens<JoinsParts>> {
    using source = python::erased_tokens<JoinsParts>;
    using stored = python::any_tokens;
    static constexpr bool joins_parts = JoinsParts;

    static stored const& stored_in(source const& erased) { return erased.stored_; }
    static void locate(source const& erased, piece wanted, std::vector<piece>& parts) { erased.locate_(wanted, parts); }
};

namespace dataparallel::python {

using erased_documents = erased_tokens<false>;
using erased_rows = erased_tokens<true>;

/// Python's `token_source`.
struct token_source {
    std::variant<erased_documents, erased_rows> erased;
    column lengths;
    /// None where all tokens carry a loss.
    std::optional<span_column> trained_spans{};

    template <class Source>
    static token_source of(Source const& source, column lengths, std::optional<span_column> trained_spans = {}) {
        return {erased_tokens<detail::stored_form<Source>::joins_parts>(source), std::move(lengths),
                std::move(trained_spans)};
    }

    any_tokens const& records() const {
        return std::visit([](auto const& source) -> any_tokens const& { return source.records(); }, erased);
    }
};

/// A source's `lengths()` that keep it alive.
template <class Source>
column held_lengths(Source const& source) {
    struct held : detail::column_source {
        explicit held(Source const& given) : owner(given), values(owner.lengths()) {}
        void gather(std::span<index> samples, std::string_view what) const override { values.gather(samples, what); }
        void fill(index first, std::span<index> out, std::string_view what) const override {
            values.fill(first, out, what);
        }

        Source owner;
        column values;
    };
    return {std::make_shared<held>(source), source.size()};
}

} // namespace dataparallel::python
