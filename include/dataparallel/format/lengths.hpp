#pragma once

// Needs only the standard library.

#include <dataparallel/core/count.hpp>
#include <dataparallel/format/detail/table_reader.hpp>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <system_error>
#include <vector>

namespace dataparallel {

struct read_lengths_options {
    count max_samples = 1'000'000'000; ///< A file that holds more is refused before its counts are expanded.
};

namespace detail {

class lengths_parser {
public:
    lengths_parser(std::streambuf& in, std::string_view name, read_lengths_options const& options)
        : lines_(in, message("read_lengths: ", name)),
          max_samples_(require_positive(options.max_samples, "read_lengths: max_samples")) {}

    std::vector<std::uint32_t> parse() && {
        for (bool more = skip_to_data(); more; more = next_row()) add_row();
        if (samples_ == 0) fail<data_error>(lines_.who(), " holds no lengths; ", remedy);
        if (count_column_ == none) return std::move(lengths_);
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
        "give one length on each line, or columns under a header that names 'length' and optionally 'count'";

    static bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

    static std::string quoted(std::string_view text) {
        auto const shown = text.substr(0, std::min<std::size_t>(text.find('\n'), 60));
        return message('\'', shown, shown.size() < text.size() ? "...'" : "'");
    }

    static bool is_named(std::string_view cell, std::string_view name) {
        if (cell.starts_with('#')) cell = trim_blanks(cell.substr(1));
        if (cell.size() == name.size() + 1 && (cell.back() | 0x20) == 's') cell.remove_suffix(1);
        auto const same = [](char letter, char lower) { return (letter | 0x20) == lower; };
        return std::equal(cell.begin(), cell.end(), name.begin(), name.end(), same);
    }

    std::size_t count_in_row(char letter) const {
        return static_cast<std::size_t>(std::count(row_.data(), row_.data() + row_.size(), letter));
    }

    /// Passes over rows that are blank or hold only empty cells.
    bool next_row() {
        do {
            row_.clear();
            if (!lines_.append_to(row_)) return false;
        } while (row_.find_first_not_of(" \t,;|\"") == none && count_in_row('"') % 2 == 0);
        line_ = lines_.line();
        return true;
    }

    std::size_t column_named(std::string_view name) const {
        std::size_t found = none;
        for (std::size_t column = 0; column < cells_.size(); ++column) {
            if (!is_named(cells_[column], name)) continue;
            if (found != none) lines_.refuse(line_, "two columns are named '", name, "'; rename one");
            found = column;
        }
        return found;
    }

    bool take_header() {
        for (char const separator : {',', ';', '\t', '|'}) {
            if (!split_cells(row_, separator, cells_) || column_named("length") == none) continue;
            separator_ = separator;
            length_column_ = column_named("length");
            count_column_ = column_named("count");
            // A column with no name may still hold values.
            columns_ = std::max(cells_.size(), count_in_row(separator) + 1);
            return true;
        }
        return false;
    }

    bool row_is_numeric() const { return row_.find_first_not_of("0123456789+-.eE \t,;|\"") == none; }

    /// Leaves the first row of data in `row_`. Above a header any text is a title. Above a bare list only one line
    /// of several words is, since a single word may be a damaged length or the name of another column.
    bool skip_to_data() {
        std::string first;
        std::uint64_t first_line = 0;
        int titles = 0;
        bool has_header = false;
        bool more = next_row();
        for (; more && titles <= max_title_lines; more = next_row()) {
            if (take_header()) {
                has_header = true;
            } else if (has_header || row_is_numeric()) {
                break;
            } else if (titles++ == 0) {
                first = trim_blanks(row_);
                first_line = line_;
            }
        }
        if (has_header || titles == 0) return more;
        bool const is_title = titles == 1 && !first.empty() && !is_digit(first.front()) && first.front() != '-' &&
                              first.find(' ') != none;
        if (!is_title) lines_.refuse(first_line, quoted(first), " is neither a length nor a header; ", remedy);
        return more;
    }

    void add_row() {
        while (!split_cells(row_, separator_, cells_)) {
            // A quoted cell goes on in the next line; it can end only in a line that has a quote.
            for (std::size_t seen = row_.size(); row_.find('"', seen) == none;) {
                seen = row_.size();
                row_ += '\n';
                if (!lines_.append_to(row_) || lines_.line() - line_ > max_cell_lines)
                    lines_.refuse(line_, "a quote opens here and does not end its cell within ", max_cell_lines,
                                  " lines; remove it, or quote the whole cell and double the quotes in it");
            }
        }
        if (cells_.size() > columns_)
            lines_.refuse(line_, quoted(row_), " has ", cells_.size(), " columns, not ", columns_,
                          "; write numbers without separators, and ", remedy);
        auto const length = number_in(length_column_, "length", std::numeric_limits<std::uint32_t>::max());
        auto const times = count_column_ == none ? 1 : number_in(count_column_, "count", no_limit);
        if (times > max_samples_ - samples_)
            lines_.refuse(line_, "with these ", times, " the samples are more than the limit of ", max_samples_,
                          "; scale the counts down, or raise max_samples");
        samples_ += times;
        lengths_.push_back(static_cast<std::uint32_t>(length));
        if (count_column_ != none) counts_.push_back(times);
    }

    /// The digits of a whole number, or nothing. 12.0, 12,00 and NumPy's 1.200e+01 are whole; 12.000 may mean
    /// thousands.
    static std::string whole_digits(std::string_view cell) {
        auto const take_digits = [&](std::string_view after_one_of) {
            if (!cell.empty() && after_one_of.find(cell[0]) != none) cell.remove_prefix(1);
            auto const digits = cell.substr(0, cell.find_first_not_of("0123456789"));
            cell.remove_prefix(digits.size());
            return digits;
        };
        std::string digits(take_digits("+"));
        if (digits.empty() || cell.empty()) return digits;
        auto fraction = take_digits(".,");
        if (cell.starts_with('e') || cell.starts_with('E')) {
            cell.remove_prefix(1);
            auto const exponent = take_digits("+");
            if (exponent.empty() || exponent.size() > 2) return {};
            for (int shift = std::stoi(std::string(exponent)); shift > 0; --shift) {
                digits += fraction.empty() ? '0' : fraction[0];
                fraction.remove_prefix(fraction.empty() ? 0 : 1);
            }
        } else if (fraction.size() == 3) {
            return {};
        }
        return cell.empty() && fraction.find_first_not_of('0') == none ? digits : std::string();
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
    std::uint64_t max_samples_;
    std::string row_;
    std::uint64_t line_ = 0; // Where `row_` starts.
    std::vector<std::string_view> cells_;
    char separator_ = ',';
    std::size_t columns_ = 1;
    std::size_t length_column_ = 0;
    std::size_t count_column_ = none;
    std::vector<std::uint32_t> lengths_;
    std::vector<std::uint64_t> counts_;
    std::uint64_t samples_ = 0;
};

} // namespace detail

/// The lengths in a text, in its order: one on each line, or in columns under a header that names `length` and
/// optionally `count`, which repeats a length. Anything else throws a `data_error` that gives `name` and the line.
inline std::vector<std::uint32_t> read_lengths(std::istream& in, std::string_view name,
                                               read_lengths_options const& options = {}) {
    if (!in) detail::fail<storage_error>("read_lengths: cannot read ", name, ": the stream has failed");
    try {
        return detail::lengths_parser(*in.rdbuf(), name, options).parse();
    } catch (std::ios_base::failure const& failure) {
        detail::fail<storage_error>("read_lengths: cannot read ", name, ": ", failure.code().message());
    }
}

inline std::vector<std::uint32_t> read_lengths(std::filesystem::path const& file,
                                               read_lengths_options const& options = {}) {
    auto const name = detail::message('\'', file.string(), '\'');
    std::ifstream in(file, std::ios::binary);
    if (int const code = errno; !in)
        detail::fail<storage_error>("read_lengths: cannot open ", name, ": ", std::generic_category().message(code));
    return read_lengths(in, name, options);
}

} // namespace dataparallel
