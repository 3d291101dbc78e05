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

/// Finds the lines that start within a stretch of one file, reading past its end only to finish the last.
class line_scan {
public:
    line_scan(file_table const& table, file_info const& file, bool skip_blank, std::uint64_t limit)
        : table_(table), file_(file), skip_blank_(skip_blank), limit_(limit) {}

    /// Appends `base` plus the offset of each.
    void run(std::uint64_t first, std::uint64_t end, std::uint64_t base, std::vector<std::uint64_t>& starts) {
        std::uint64_t at = first == 0 ? 0 : first - 1;
        bool is_ours = first == 0; // Otherwise the bytes up to the first line end belong to the stretch before.
        read_buffer<std::byte> const buffer(std::min(chunk_bytes, file_.size - at));
        auto const end_line = [&] {
            bool const is_skipped = skip_blank_ && is_blank_ && mark_bytes_ % byte_order_mark.size() == 0;
            if (is_ours && !is_skipped) starts.push_back(base + start_);
            is_ours = is_blank_ = true;
            start_ = at;
            mark_bytes_ = 0;
        };
        while (at < file_.size && (is_ours ? start_ : at) < end) {
            auto const wanted = std::max(at, end) - at + overrun_bytes + (is_ours ? at - start_ : 0);
            auto const chunk = buffer.all().first(std::min({wanted, chunk_bytes, file_.size - at}));
            table_.read_bytes(file_, at, chunk);
            if (at == 0) require_text(as_text(chunk));
            for (auto text = as_text(chunk); !text.empty() && start_ < end;) {
                auto const line = text.substr(0, text.find('\n'));
                if (is_ours) extend_line(line, at);
                bool const has_ended = line.size() < text.size();
                at += line.size() + (has_ended ? 1 : 0);
                text.remove_prefix(line.size() + (has_ended ? 1 : 0));
                if (has_ended) end_line();
            }
        }
        if (!is_ours || start_ >= end) return;
        if (start_ == 0 && has_inner_return_) refuse("ends its lines with CR alone; convert them to LF");
        end_line();
    }

private:
    static constexpr std::uint64_t chunk_bytes = 8 << 20;
    static constexpr std::uint64_t overrun_bytes = 16 << 10;
    static_assert(overrun_bytes >= format_check_bytes, "the check for text must not depend on the parts");

    template <class... Parts>
    [[noreturn]] void refuse(Parts const&... why) const {
        fail<data_error>(table_.format_name(), ": '", file_.name, "' ", why...);
    }

    void require_text(std::string_view head) const {
        if (auto const reason = why_not_text(head); !reason.empty()) refuse(reason);
    }

    /// `part` is at offset `at`, and has no line end.
    void extend_line(std::string_view part, std::uint64_t at) {
        if (at + part.size() - start_ > limit_)
            refuse("has a line at byte ", start_, " that is over the limit of ", limit_,
                   " bytes; check that its lines end in LF, or raise max_record_bytes");
        for (std::size_t k = 0; is_blank_ && k < part.size(); ++k) {
            if (mark_bytes_ == at + k - start_ && byte_order_mark.substr(mark_bytes_).starts_with(part[k]))
                ++mark_bytes_;
            else
                is_blank_ = part[k] == ' ' || part[k] == '\t' || part[k] == '\r';
        }
        if (auto const found = start_ == 0 ? part.find('\r') : part.size(); found < part.size())
            has_inner_return_ = has_inner_return_ || at + found + 1 < file_.size;
    }

    file_table const& table_;
    file_info const& file_;
    bool skip_blank_;
    std::uint64_t limit_;
    std::uint64_t start_ = 0;    // Of the current line.
    std::size_t mark_bytes_ = 0; // Those of a byte order mark that it starts with.
    bool is_blank_ = true;
    bool has_inner_return_ = false; // In the first line.
};

} // namespace dataparallel::detail
