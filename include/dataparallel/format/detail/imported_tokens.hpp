#pragma once

#include <dataparallel/core/piece.hpp>
#include <dataparallel/core/spans_from.hpp>
#include <dataparallel/format/detail/computed_view.hpp>
#include <dataparallel/format/detail/imported_table.hpp>
#include <dataparallel/records/detail/optional_reads.hpp>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

struct imported_tokens_options {
    std::string column{};
    /// At most one of these names a column for `trained_spans`.
    std::string labels{};
    std::string loss_mask{};
    /// If it is set, there are `records`, and record k is the table's row `row_of(k)`.
    std::function<index(index)> row_of{};
    std::uint64_t records = 0;
};

/// A record source of one column of an `imported_table`. A record is a view, unless it is stored in another width.
/// A row that is null or holds a null is a bad record. Copies share the table.
class imported_tokens {
    struct entry {
        std::span<std::int32_t const> tokens;
        std::vector<std::int32_t> converted;
        std::exception_ptr failure;
    };

public:
    struct block {
        std::shared_ptr<void const> table;
        std::vector<entry> entries;

        std::span<std::int32_t const> operator[](std::size_t k) const {
            if (entries[k].failure) std::rethrow_exception(entries[k].failure);
            return entries[k].tokens;
        }
    };

    imported_tokens(arrow_c::stream& stream, imported_tokens_options options)
        : state_(std::make_shared<state const>(stream, std::move(options))) {}

    std::uint64_t size() const { return state_->options.row_of ? state_->options.records : state_->table.size(); }
    static record_origin origin(index record) { return {"table", record}; }
    static record_run unit(index record) { return {record, 1}; }

    std::uint64_t bytes(record_run run) const {
        return run.size == 0 ? 0 : run.size * part_bytes(whole_record(run.first));
    }
    std::uint64_t part_bytes(piece const& part) const {
        return std::min(part.length, length_of(part.sample)) * sizeof(std::int32_t);
    }

    block read(record_run run) const { return read_runs({&run, 1}); }

    block read_runs(std::span<record_run const> runs) const {
        std::vector<piece> parts;
        for (record_run const run : runs)
            for (index record = run.first; record < run.end(); ++record) parts.push_back(whole_record(record));
        return read_parts(parts);
    }

    block read_parts(std::span<piece const> parts) const {
        block made{state_, std::vector<entry>(parts.size())};
        for (std::size_t k = 0; k < parts.size(); ++k) try {
                read_part(parts[k], made.entries[k]);
            } catch (data_error const&) {
                made.entries[k].failure = std::current_exception();
            }
        return made;
    }

    static bool reads_are_views() { return true; }

    /// A null has the length 0.
    auto lengths() const {
        return computed_view(size(), [self = *this](index record) { return self.length_of(record); });
    }

    /// Needs `labels` or `loss_mask`.
    auto trained_spans() const {
        return computed_view(size(), [self = *this](index record) { return self.spans_of(record); });
    }

private:
    static constexpr std::string_view who = "table_tokens";

    struct state {
        state(arrow_c::stream& stream, imported_tokens_options given)
            : options(std::move(given)), table(stream, who), tokens(table.find(options.column)) {
            if (tokens.type == element_type::boolean)
                fail<config_error>(who, ": the column '", tokens.name, "' holds truth values; name that of the tokens");
            if (!options.labels.empty() && !options.loss_mask.empty())
                fail<config_error>(who, ": both labels and loss_mask are set; give one");
            if (auto const name = options.labels + options.loss_mask; !name.empty()) trained = table.find(name);
        }

        imported_tokens_options options;
        imported_table table;
        imported_table::list_column tokens;
        imported_table::list_column trained;
    };

    template <class... Parts>
    [[noreturn]] static void refuse(index record, imported_table::list_column const& column, Parts const&... why) {
        fail<data_error>(who, ": row ", record, " of the column '", column.name, "' ", why...);
    }

    std::optional<imported_list> list_of(imported_table::list_column const& column, index record) const {
        if (record >= size()) fail<config_error>(who, ": there is no record ", record, " among ", size());
        index const row = state_->options.row_of ? state_->options.row_of(record) : record;
        if (row >= state_->table.size())
            fail<config_error>(who, ": record ", record, " is row ", row, ", but the table has ", state_->table.size());
        return state_->table.at(column, row);
    }

    imported_list whole_list_of(imported_table::list_column const& column, index record) const {
        auto const list = list_of(column, record);
        if (!list || list->has_null())
            refuse(record, column, list ? "holds a null" : "is null", "; filter such rows out");
        return *list;
    }

    std::uint64_t length_of(index record) const {
        return list_of(state_->tokens, record).value_or(imported_list()).size;
    }

    void read_part(piece const& part, entry& out) const {
        imported_list list = whole_list_of(state_->tokens, part.sample);
        std::size_t const skipped = std::min<std::size_t>(part.offset, list.size);
        list.first += static_cast<std::int64_t>(skipped);
        list.size = std::min<std::size_t>(part.length, list.size - skipped);
        if (list.size == 0) return;
        void const* const values = list.items->buffers[1];
        if (list.type == element_type::int32 && reinterpret_cast<std::uintptr_t>(values) % alignof(std::int32_t) == 0) {
            out.tokens = {static_cast<std::int32_t const*>(values) + list.first, list.size};
            return;
        }
        out.converted.resize(list.size);
        std::int32_t* next = out.converted.data();
        std::uint64_t bits = 0; // A negative token sets the high ones too.
        list.for_each([&](auto token) {
            bits |= static_cast<std::uint64_t>(+token);
            *next++ = static_cast<std::int32_t>(+token);
        });
        if (bits > std::numeric_limits<std::int32_t>::max())
            refuse(part.sample, state_->tokens, "has a token outside 0 to 2147483647; check the data");
        out.tokens = out.converted;
    }

    std::vector<token_span> spans_of(index record) const {
        std::uint64_t const length = length_of(record);
        if (length == 0) return {};
        imported_list const list = whole_list_of(state_->trained, record);
        if (list.size != length)
            refuse(record, state_->trained, "has ", list.size, " values for ", length, " tokens; give one for each");
        std::vector<std::uint8_t> mask(list.size);
        std::uint8_t* next = mask.data();
        int const untrained = state_->options.labels.empty() ? 0 : -100;
        list.for_each([&]<class Stored>(Stored value) { *next++ = value != static_cast<Stored>(untrained); });
        return spans_from_mask(mask);
    }

    std::shared_ptr<state const> state_;
};

} // namespace dataparallel::detail
