#pragma once

#include <dataparallel/core/error.hpp>
#include <dataparallel/format/detail/file_format.hpp>

#include <algorithm>
#include <cstdint>
#include <streambuf>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline std::string_view trim_blanks(std::string_view text) {
    constexpr std::string_view no_break_space = "\xC2\xA0";
    auto const is_blank = [](char letter) { return letter == ' ' || letter == '\t'; };
    while (!text.empty()) {
        if (is_blank(text.front()))
            text.remove_prefix(1);
        else if (is_blank(text.back()))
            text.remove_suffix(1);
        else if (text.starts_with(no_break_space))
            text.remove_prefix(2);
        else if (text.ends_with(no_break_space))
            text.remove_suffix(2);
        else
            break;
    }
    return text;
}

/// Cuts `row` into trimmed cells, without their outer quotes and without the empty ones at its end.
/// Returns false if a quote is still open, or if a quoted cell that crosses a line end goes on after its closing quote:
/// that is two stray quotes, and to pair them would lose the rows between.
inline bool split_cells(std::string_view row, char separator, std::vector<std::string_view>& cells) {
    cells.clear();
    for (std::size_t start = 0; start <= row.size();) {
        std::size_t const opening = std::min(row.find_first_not_of(' ', start), row.size());
        std::size_t closing = opening;
        while (closing < row.size() && row[closing] == '"') { // A doubled quote closes and opens again.
            closing = row.find('"', closing + 1);
            if (closing++ == std::string_view::npos) return false;
        }
        std::size_t const end = std::min(row.find(separator, closing), row.size());
        if (!trim_blanks(row.substr(closing, end - closing)).empty() &&
            row.substr(opening, closing - opening).find('\n') != std::string_view::npos)
            return false;
        std::string_view cell = trim_blanks(row.substr(opening, end - opening));
        if (closing != opening && cell.ends_with('"')) cell = trim_blanks(cell.substr(1, cell.size() - 2));
        cells.push_back(cell);
        start = end + 1;
    }
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    return true;
}

/// The digits of a whole number, or nothing. 12.0, 12,00 and NumPy's 1.200e+01 are whole; 12.000 may mean
/// thousands.
inline std::string whole_digits(std::string_view cell) {
    constexpr auto none = std::string_view::npos;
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

/// Fewer only at the end.
inline std::string take_bytes(std::streambuf& in, std::size_t bytes) {
    std::string taken(bytes, '\0');
    taken.resize(static_cast<std::size_t>(in.sgetn(taken.data(), std::ssize(taken))));
    return taken;
}

/// The lines of a text in an encoding that extends ASCII. They end in LF, CRLF or CR.
class line_reader {
public:
    static constexpr std::size_t max_row_bytes = std::size_t{1} << 24;

    /// `head` is what `take_bytes` gave for the first `format_check_bytes`. `who` starts every message.
    line_reader(std::streambuf& in, std::string head, std::string who)
        : in_(in), chunk_(std::move(head)), who_(std::move(who)) {
        if (auto const reason = why_not_text(chunk_); !reason.empty()) fail<data_error>(who_, " ", reason);
    }

    /// Appends the next line to `row`, or returns false at the end.
    bool append_to(std::string& row) {
        int letter = take();
        if (letter == end) return false;
        ++line_;
        for (; letter != end && letter != '\n' && letter != '\r'; letter = take()) {
            if (letter == 0)
                refuse(line_, "it holds a NUL byte, as UTF-16, a workbook or an archive does; save it as UTF-8 text");
            if (row.size() == max_row_bytes) refuse(line_, "the row is over the limit of ", max_row_bytes, " bytes");
            row += static_cast<char>(letter);
        }
        if (letter == '\r' && peek() == '\n') take();
        if (line_ == 1 && row.starts_with("\xEF\xBB\xBF")) row.erase(0, 3);
        return true;
    }

    /// Of the last line that was read, from 1.
    std::uint64_t line() const { return line_; }
    std::string const& who() const { return who_; }

    template <class... Parts>
    [[noreturn]] void refuse(std::uint64_t line, Parts const&... parts) const {
        fail<data_error>(who_, ", line ", line, ": ", parts...);
    }

private:
    static constexpr int end = -1;

    void refill() {
        chunk_ = take_bytes(in_, format_check_bytes);
        next_ = 0;
    }

    int peek() {
        if (next_ == format_check_bytes) refill();
        return next_ == chunk_.size() ? end : static_cast<unsigned char>(chunk_[next_]);
    }

    int take() {
        int const letter = peek();
        if (letter != end) ++next_;
        return letter;
    }

    std::streambuf& in_;
    std::string chunk_;
    std::size_t next_ = 0;
    std::string who_;
    std::uint64_t line_ = 0;
};

} // namespace dataparallel::detail
