#pragma once

// Needs only the standard library.

#include <dataparallel/core/count.hpp>
#include <dataparallel/format/detail/column_names.hpp>
#include <dataparallel/format/detail/npy_lengths.hpp>
#include <dataparallel/format/detail/table_reader.hpp>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

namespace dataparallel {

/// Which column `read_lengths` takes, and what it accepts.
struct read_lengths_options {
    count max_samples = 1'000'000'000; ///< A file that holds more is refused before its counts are expanded.
    /// The exact name of the column of lengths. By default it is `length`, or else the one whose name plainly means a
    /// length in tokens, such as `num_tokens`.
    std::string column = {};
    std::string count_column = {}; ///< The exact name of the column that repeats a length; by default `count`, if any.
    bool skip_blank = true;        ///< If false, a blank line below the titles and the header is a missing length.
};

namespace detail {

class lengths_parser {
public:
    lengths_parser(std::streambuf& in, std::string head, std::string who, read_lengths_options const& options)
        : lines_(in, std::move(head), std::move(who)), options_(options) {
        if (!options.column.empty() && options.column == options.count_column)
            fail<config_error>("read_lengths: column and count_column are both '", options.column,
                               "'; name two columns");
    }

    std::vector<std::uint32_t> parse() && {
        for (bool more = skip_to_data(); more; more = next_row()) add_row();
        // Spreadsheets leave rows of separators at the end.
        if (gap_ && !gap_->is_separators) refuse_gap();
        if (samples_ == 0) fail<data_error>(lines_.who(), " holds no lengths; ", remedy);
        if (layout_.count == none) return std::move(lengths_);
        std::vector<std::uint32_t> expanded;
        expanded.reserve(samples_);
        for (std::size_t k = 0; k < counts_.size(); ++k) expanded.insert(expanded.end(), counts_[k], lengths_[k]);
        return expanded;
    }

private:
    static constexpr std::size_t none = std::string_view::npos;
    static constexpr int max_title_lines = 20;
    static constexpr std::uint64_t max_cell_lines = 10'000;
    static constexpr std::string_view remedy =
        "give one length on each line, or columns under a header that names 'length' or 'num_tokens' and optionally "
        "'count'; the option `column` takes any other name";

    /// Where the values stand in a row.
    struct layout {
        char separator = ',';
        std::size_t columns = 1;
        std::size_t length = 0;
        std::size_t count = none;
    };

    /// A row without any value.
    struct gap {
        std::uint64_t line;
        bool is_separators; // It holds no quoted cell, and is not a blank line.
    };

    static bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

    static std::string quoted(std::string_view text) {
        auto const shown = text.substr(0, std::min<std::size_t>(text.find('\n'), 60));
        return message('\'', shown, shown.size() < text.size() ? "...'" : "'");
    }

    std::size_t count_in_row(char letter) const { return static_cast<std::size_t>(std::ranges::count(row_, letter)); }

    /// Passes over rows that hold no value, and notes the first that may stand for a sample. A histogram's rows stand
    /// for no sample of their own, so it may have rows of separators.
    bool next_row() {
        for (row_.clear(); lines_.append_to(row_); row_.clear()) {
            if (row_.find_first_not_of(" \t,;|\"") != none || count_in_row('"') % 2 != 0) {
                line_ = lines_.line();
                return true;
            }
            bool const has_separator = row_.find_first_of(",;|") != none || row_.find(layout_.separator) != none;
            bool const has_quotes = row_.find('"') != none;
            if (has_separator ? layout_.count != none : !has_quotes && options_.skip_blank) continue;
            if (!gap_) gap_ = gap{lines_.line(), true};
            gap_->is_separators = gap_->is_separators && has_separator && !has_quotes;
        }
        return false;
    }

    [[noreturn]] void refuse_gap() const {
        lines_.refuse(gap_ ? gap_->line : line_, "the length is missing; fill it in, or remove the row and its sample");
    }

    /// The one cell that matches, if any.
    template <class Matches>
    std::size_t find_column(Matches matches, std::string_view option) const {
        std::size_t found = none;
        for (std::size_t column = 0; column < cells_.size(); ++column) {
            if (!matches(cells_[column])) continue;
            if (found != none)
                lines_.refuse(line_, "two columns could be meant, ", quoted(cells_[found]), " and ",
                              quoted(cells_[column]), "; choose one with the option `", option,
                              "`, or rename the other");
            found = column;
        }
        return found;
    }

    /// The column that an option names, or if it is empty, the one called `usual`.
    std::size_t find_named(std::string const& given, std::string_view usual, std::string_view option) const {
        return find_column(
            [&](std::string_view cell) {
                return given.empty() ? is_spelt(folded_name(cell), usual) : cell == given || bare_name(cell) == given;
            },
            option);
    }

    bool take_header() {
        for (char const separator : {',', ';', '\t', '|'}) {
            if (!split_cells(row_, separator, cells_)) continue;
            auto length = find_named(options_.column, "length", "column");
            if (length == none && options_.column.empty())
                length = find_column(
                    [&](std::string_view cell) {
                        return cell != options_.count_column && means_token_length(folded_name(cell));
                    },
                    "column");
            if (length == none) continue;
            auto const times = find_named(options_.count_column, "count", "count_column");
            // A column with no name may still hold values.
            layout_ = {separator, std::max(cells_.size(), count_in_row(separator) + 1), length,
                       times == length ? none : times};
            return true;
        }
        return false;
    }

    bool row_is_numeric() const { return row_.find_first_not_of("0123456789+-.eE \t,;|\"") == none; }

    /// Under the header so far. A row with an open quote goes on in the next line.
    bool row_has_length() {
        return !split_cells(row_, layout_.separator, cells_) ||
               (layout_.length < cells_.size() && !whole_digits(cells_[layout_.length]).empty());
    }

    /// A single word may be a damaged length or the name of another column.
    static bool is_title(std::string_view text) {
        return !text.empty() && !is_digit(text.front()) && text.front() != '-' && text.find(' ') != none;
    }

    /// Leaves the first row of data in `row_`. Above a header any text is a title, even one that looks like a header.
    /// Above a bare list only one line of several words is.
    bool skip_to_data() {
        std::string header;
        std::string text; // The first row below the header, if any, that is neither data nor a header.
        std::uint64_t text_line = 0;
        int texts = 0;
        bool more = next_row();
        for (int titles = 0; more && titles <= max_title_lines; more = next_row()) {
            if (!header.empty() && row_has_length()) break;
            if (take_header()) {
                header = row_;
                texts = 0;
                gap_.reset();
                continue;
            }
            if (row_is_numeric()) break;
            if (texts++ == 0) {
                text = row_;
                text_line = line_;
                if (header.empty()) gap_.reset();
            }
            ++titles;
        }
        if (header.empty() && !options_.column.empty())
            fail<data_error>(lines_.who(), " has no header with the column '", options_.column, "'",
                             texts == 0 ? "" : "; it starts with " + quoted(text), "; correct the option `column`");
        if (layout_.count == none && !options_.count_column.empty())
            fail<data_error>(lines_.who(), " has no header with lengths and the column '", options_.count_column,
                             "'; correct the option `count_column`");
        if (!header.empty() && texts != 0) {
            row_ = text; // It is data without a length, which `add_row` refuses.
            line_ = text_line;
            if (gap_ && gap_->line > line_) gap_.reset();
            return true;
        }
        if (texts > 1 || (texts == 1 && !is_title(trim_blanks(text))))
            lines_.refuse(text_line, quoted(trim_blanks(text)), " is neither a length nor a header; ", remedy);
        // "Wikipedia, token counts" above a bare list is its title.
        if (is_title(header) && layout_.length != 0 && layout_.count == none && options_.column.empty() &&
            row_is_numeric() && count_in_row(layout_.separator) == 0)
            layout_ = {};
        return more;
    }

    void add_row() {
        if (gap_) refuse_gap();
        while (!split_cells(row_, layout_.separator, cells_)) {
            // A quoted cell goes on in the next line; it can end only in a line that has a quote.
            for (std::size_t seen = row_.size(); row_.find('"', seen) == none;) {
                seen = row_.size();
                row_ += '\n';
                if (!lines_.append_to(row_) || lines_.line() - line_ > max_cell_lines)
                    lines_.refuse(line_, "a quote opens here and does not end its cell within ", max_cell_lines,
                                  " lines; remove it, or quote the whole cell and double the quotes in it");
            }
        }
        if (cells_.size() > layout_.columns)
            lines_.refuse(line_, quoted(row_), " has ", cells_.size(), " columns, not ", layout_.columns,
                          "; write numbers without separators, and ", remedy);
        auto const length = number_in(layout_.length, "length", std::numeric_limits<std::uint32_t>::max());
        if (lengths_.size() > 1 && length == sum_ && std::ranges::any_of(cells_, names_a_total))
            lines_.refuse(line_, quoted(row_), " is the total of the rows above it; remove it");
        sum_ += length;
        auto const times = layout_.count == none ? 1 : number_in(layout_.count, "count", no_limit);
        if (times > options_.max_samples.value() - samples_)
            lines_.refuse(line_, "with these ", times, " the samples are more than the limit of ",
                          options_.max_samples.value(), "; scale the counts down, or raise max_samples");
        samples_ += times;
        lengths_.push_back(static_cast<std::uint32_t>(length));
        if (layout_.count != none) counts_.push_back(times);
    }

    std::uint64_t number_in(std::size_t column, std::string_view what, std::uint64_t limit) const {
        if (column >= cells_.size() || cells_[column].empty())
            lines_.refuse(line_, quoted(row_), " has no ", what, "; fill it in or remove the row");
        std::string_view const cell = cells_[column];
        auto const digits = whole_digits(cell);
        if (digits.empty())
            lines_.refuse(line_, "the ", what, " ", quoted(cell),
                          " is not a whole number of 0 or more; write it in digits alone, with no separator or unit");
        std::uint64_t value = 0;
        if (std::from_chars(digits.data(), digits.data() + digits.size(), value).ec != std::errc{} || value > limit)
            lines_.refuse(line_, "the ", what, " ", quoted(cell), " is over the limit of ", limit);
        return value;
    }

    line_reader lines_;
    read_lengths_options const& options_;
    std::string row_;
    std::uint64_t line_ = 0; // Where `row_` starts.
    std::vector<std::string_view> cells_;
    layout layout_;
    std::optional<gap> gap_; // The first since the last row of data.
    std::vector<std::uint32_t> lengths_;
    std::vector<std::uint64_t> counts_;
    std::uint64_t samples_ = 0;
    std::uint64_t sum_ = 0; // Of `lengths_`.
};

} // namespace detail

/// The lengths in a text, in its order: one on each line, or in a column under a header, optionally beside a count
/// that repeats it. Or those in a `.npy` of one dimension. Anything else throws a `data_error` that gives `name` and
/// the line.
inline std::vector<std::uint32_t> read_lengths(std::istream& in, std::string_view name,
                                               read_lengths_options const& options = {}) {
    if (!in) detail::fail<storage_error>("read_lengths: cannot read ", name, ": the stream has failed");
    detail::require_positive(options.max_samples, "read_lengths: max_samples");
    auto const who = detail::message("read_lengths: ", name);
    try {
        auto head = detail::take_bytes(*in.rdbuf(), detail::format_check_bytes);
        if (!head.starts_with(detail::npy_magic))
            return detail::lengths_parser(*in.rdbuf(), std::move(head), who, options).parse();
        if (!options.column.empty() || !options.count_column.empty())
            detail::fail<data_error>(
                who, " is a .npy file, whose columns have no names; leave out the options `column` and `count_column`");
        return detail::read_npy_lengths(*in.rdbuf(), std::move(head), who, options.max_samples);
    } catch (std::ios_base::failure const& failure) {
        detail::fail<storage_error>("read_lengths: cannot read ", name, ": ", failure.code().message());
    }
}

/// The same for a file. Throws `storage_error` if it cannot be opened.
inline std::vector<std::uint32_t> read_lengths(std::filesystem::path const& file,
                                               read_lengths_options const& options = {}) {
    auto const name = detail::message('\'', file.string(), '\'');
    std::ifstream in(file, std::ios::binary);
    if (int const code = errno; !in)
        detail::fail<storage_error>("read_lengths: cannot open ", name, ": ", std::generic_category().message(code));
    return read_lengths(in, name, options);
}

} // namespace dataparallel
