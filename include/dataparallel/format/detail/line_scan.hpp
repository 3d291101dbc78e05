#pragma once

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/format/detail/file_format.hpp>
#include <dataparallel/records/file_table.hpp>

#include <algorithm>
#include <string_view>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

/// A line without its end, and without a byte order mark, which joining files leaves in the middle too.
inline std::string_view bare_line(std::string_view text) {
    text = text.substr(0, text.find('\n'));
    if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
    while (text.ends_with('\r')) text.remove_suffix(1);
    return text;
}

struct found_line {
    std::uint64_t start = 0;
    byte_range bare; ///< What `bare_line` keeps of it.
};

/// Finds the lines that are records in a text that comes in pieces, and keeps none of it.
class line_splitter {
public:
    /// It takes the lines that start from `first` up to `end`. The table and the file are named in errors.
    line_splitter(file_table const& table, file_info const& file, bool skip_blank, std::uint64_t limit,
                  std::uint64_t first = 0, std::uint64_t end = no_limit)
        : table_(table),
          file_(file),
          skip_blank_(skip_blank),
          limit_(limit),
          end_(end),
          at_(first == 0 ? 0 : first - 1),
          is_ours_(first == 0) {}

    /// Where the next piece must start.
    std::uint64_t position() const { return at_; }

    /// The bytes so far of a line that it takes and that has not ended.
    std::uint64_t open_bytes() const { return is_ours_ ? at_ - start_ : 0; }

    bool is_done() const { return at_ - open_bytes() >= end_; }

    /// Calls `take(found_line)` for each line that ends in this piece.
    template <class Take>
    void add(std::string_view text, Take const& take) {
        while (!text.empty() && start_ < end_) {
            auto const line = text.substr(0, text.find('\n'));
            if (is_ours_) extend_line(line);
            bool const has_ended = line.size() < text.size();
            at_ += line.size() + (has_ended ? 1 : 0);
            text.remove_prefix(line.size() + (has_ended ? 1 : 0));
            if (has_ended) end_line(take);
        }
    }

    /// After the last piece.
    template <class Take>
    void finish(Take const& take) {
        if (!is_ours_ || start_ >= std::min(end_, at_)) return;
        if (start_ == 0 && first_return_ < at_ - 1) refuse("ends its lines with CR alone; convert them to LF");
        end_line(take);
    }

    template <class... Parts>
    [[noreturn]] void refuse(Parts const&... why) const {
        fail<data_error>(table_.format_name(), ": '", file_.name, "' ", why...);
    }

private:
    /// `part` has no line end.
    void extend_line(std::string_view part) {
        if (at_ + part.size() - start_ > limit_)
            refuse("has a line at byte ", start_, " that is over the limit of ", limit_,
                   " bytes; check that its lines end in LF, or raise max_record_bytes");
        for (std::size_t k = 0; is_blank_ && k < part.size(); ++k) {
            if (mark_bytes_ == at_ + k - start_ && byte_order_mark.substr(mark_bytes_).starts_with(part[k]))
                ++mark_bytes_;
            else
                is_blank_ = part[k] == ' ' || part[k] == '\t' || part[k] == '\r';
        }
        if (auto const last = part.find_last_not_of('\r'); last < part.size()) bare_end_ = at_ + last + 1;
        if (auto const found = start_ == 0 ? part.find('\r') : part.size(); found < part.size())
            first_return_ = std::min(first_return_, at_ + found);
    }

    template <class Take>
    void end_line(Take const& take) {
        bool const is_skipped = skip_blank_ && is_blank_ && mark_bytes_ % byte_order_mark.size() == 0;
        auto const bare_start = start_ + (mark_bytes_ == byte_order_mark.size() ? mark_bytes_ : 0);
        if (is_ours_ && !is_skipped) take(found_line{start_, {bare_start, bare_end_ - bare_start}});
        is_ours_ = is_blank_ = true;
        start_ = bare_end_ = at_;
        mark_bytes_ = 0;
    }

    file_table const& table_;
    file_info const& file_;
    bool skip_blank_;
    std::uint64_t limit_;
    std::uint64_t end_;
    std::uint64_t at_;
    bool is_ours_;               // Otherwise the bytes up to the first line end belong to the stretch before.
    std::uint64_t start_ = 0;    // Of the current line.
    std::uint64_t bare_end_ = 0; // After its last byte that is no CR.
    std::size_t mark_bytes_ = 0; // Those of a byte order mark that it starts with.
    bool is_blank_ = true;
    std::uint64_t first_return_ = no_limit; // In the first line.
};

/// Finds the lines that start within a stretch of one file, reading past its end only to finish the last.
class line_scan {
public:
    line_scan(file_table const& table, file_info const& file, bool skip_blank, std::uint64_t limit)
        : table_(table), file_(file), skip_blank_(skip_blank), limit_(limit) {}

    /// Appends `base` plus the offset of each.
    void run(std::uint64_t first, std::uint64_t end, std::uint64_t base, std::vector<std::uint64_t>& starts) const {
        line_splitter lines(table_, file_, skip_blank_, limit_, first, end);
        auto const take = [&](found_line const& line) { starts.push_back(base + line.start); };
        read_buffer<std::byte> const buffer(std::min(chunk_bytes, file_.size - lines.position()));
        while (lines.position() < file_.size && !lines.is_done()) {
            auto const at = lines.position();
            auto const wanted = std::max(at, end) - at + overrun_bytes + lines.open_bytes();
            auto const chunk = buffer.all().first(std::min({wanted, chunk_bytes, file_.size - at}));
            table_.read_bytes(file_, at, chunk);
            if (at == 0)
                if (auto const reason = why_not_text(as_text(chunk)); !reason.empty()) lines.refuse(reason);
            lines.add(as_text(chunk), take);
        }
        lines.finish(take);
    }

private:
    static constexpr std::uint64_t chunk_bytes = 8 << 20;
    static constexpr std::uint64_t overrun_bytes = 16 << 10;
    static_assert(overrun_bytes >= format_check_bytes, "the check for text must not depend on the parts");

    file_table const& table_;
    file_info const& file_;
    bool skip_blank_;
    std::uint64_t limit_;
};

} // namespace dataparallel::detail
