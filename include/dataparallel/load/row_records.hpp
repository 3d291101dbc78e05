#pragma once

// Needs only the standard library.

#include <dataparallel/load/detail/stored_form.hpp>
#include <dataparallel/plan/concatenate.hpp>
#include <dataparallel/records/detail/record_parts.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel {

/// The record source of token rows: record k is a span of the tokens of row k. A loader sees through it, and reads
/// the documents in blocks, or else only the row's pieces. A bad document makes its rows bad. Copies share the source.
template <record_source Documents>
    requires std::ranges::contiguous_range<record_t<Documents>>
class row_records {
    using documents_form = detail::stored_form<Documents>;
    using token = std::ranges::range_value_t<record_t<Documents>>;
    static_assert(!documents_form::joins_parts, "dataparallel: token rows are cut from documents, not from rows");

    struct row {
        std::vector<token> tokens;
        std::exception_ptr failure;
    };

    struct block {
        std::vector<row> rows;

        std::span<token const> operator[](std::size_t k) const {
            if (rows[k].failure) std::rethrow_exception(rows[k].failure);
            return rows[k].tokens;
        }
    };

public:
    /// `documents` has the records that the order under `concatenate` numbers.
    row_records(token_rows rows, Documents documents) {
        column lengths = rows.lengths();
        state_ = std::make_shared<state const>(state{std::move(rows), std::move(lengths), std::move(documents)});
    }

    std::uint64_t size() const { return state_->lengths.size(); }

    /// That of the row's first document.
    record_origin origin(index record) const {
        return state_->documents.origin(state_->rows.pieces(record).front().sample);
    }

    std::uint64_t bytes(record_run run) const {
        return run.size == 0 ? 0 : run.size * state_->lengths[run.first] * sizeof(token);
    }

    static record_run unit(index record) { return {record, 1}; }

    block read(record_run run) const {
        std::vector<piece> parts;
        std::vector<std::size_t> ends;
        for (index record = run.first; record < run.end(); ++record) {
            locate(record, parts);
            ends.push_back(parts.size());
        }
        auto const& stored = documents_form::stored_in(state_->documents);
        auto const found = detail::read_any_parts(stored, parts);
        block made{std::vector<row>(run.size)};
        for (std::size_t k = 0; k < run.size; ++k) try {
                for (std::size_t part = k == 0 ? 0 : ends[k - 1]; part < ends[k]; ++part) {
                    auto&& record = found[part];
                    std::span<token const> tokens(std::ranges::data(record), std::ranges::size(record));
                    if (!detail::reads_parts<detail::stored_t<Documents>>)
                        tokens = detail::cut_record(tokens, parts[part]);
                    detail::require_part_length(stored, parts[part], tokens.size());
                    made.rows[k].tokens.insert(made.rows[k].tokens.end(), tokens.begin(), tokens.end());
                }
            } catch (data_error const&) {
                made.rows[k].failure = std::current_exception();
            }
        return made;
    }

private:
    friend detail::stored_form<row_records>;

    struct state {
        token_rows rows;
        column lengths;
        Documents documents;
    };

    /// Each piece of a document is replaced by the stored part that holds it.
    void locate(index record, std::vector<piece>& parts) const {
        std::size_t k = parts.size();
        state_->rows.pieces(record, parts);
        for (std::uint64_t const known = state_->documents.size(); k < parts.size(); ++k) {
            if (parts[k].sample >= known)
                detail::fail<data_error>("row_records: row ", record, " has document ", parts[k].sample,
                                         " but the source has ", known, " records; cut the rows from its lengths");
            documents_form::locate(state_->documents, parts[k], parts);
            parts[k] = parts.back();
            parts.pop_back();
        }
    }

    std::shared_ptr<state const> state_;
};

template <class Documents>
struct detail::stored_form<row_records<Documents>> {
    using stored = stored_t<Documents>;
    static constexpr bool joins_parts = true;

    static stored const& stored_in(row_records<Documents> const& rows) {
        return stored_form<Documents>::stored_in(rows.state_->documents);
    }

    static void locate(row_records<Documents> const& rows, piece wanted, std::vector<piece>& parts) {
        rows.locate(wanted.sample, parts);
    }
};

} // namespace dataparallel
