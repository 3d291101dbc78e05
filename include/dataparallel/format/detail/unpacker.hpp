#pragma once

#include <dataparallel/format/detail/archive_input.hpp>
#include <dataparallel/records/file_block.hpp>

#include <zlib.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace dataparallel::detail {

inline constexpr std::uint64_t default_max_unpacked_bytes = std::uint64_t{4} << 30;

/// The members of a gzip file. It uses zlib itself, since libarchive does not compare gzip's checksums.
class gzip_input {
public:
    explicit gzip_input(file_window& window) : window_(window) {
        if (inflateInit2(&stream_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
    }
    gzip_input(gzip_input const&) = delete;
    gzip_input& operator=(gzip_input const&) = delete;
    ~gzip_input() { ::inflateEnd(&stream_); }

    /// As a `byte_stream`. It ends before a byte that starts no member.
    std::span<std::byte const> next() {
        auto const out = buffer_.all();
        stream_.next_out = reinterpret_cast<Bytef*>(out.data());
        stream_.avail_out = static_cast<uInt>(out.size());
        while (stream_.avail_out != 0) {
            if (rest_.empty()) rest_ = window_.next();
            if (is_between_members_ && !as_text(rest_).starts_with('\x1f')) break;
            inflate_some();
        }
        return out.first(out.size() - stream_.avail_out);
    }

    std::uint64_t consumed() const { return window_.position() - rest_.size(); }

private:
    void inflate_some() {
        auto const given = static_cast<uInt>(std::min<std::size_t>(rest_.size(), 1 << 30));
        stream_.next_in = const_cast<Bytef*>(reinterpret_cast<Bytef const*>(rest_.data()));
        stream_.avail_in = given;
        int const status = ::inflate(&stream_, Z_NO_FLUSH);
        rest_ = rest_.subspan(given - stream_.avail_in);
        if (status == Z_MEM_ERROR) throw std::bad_alloc();
        if (status != Z_OK && status != Z_STREAM_END)
            fail<content_error>("is cut or damaged (", stream_.msg != nullptr ? stream_.msg : "it ends too early",
                                "); copy it again");
        is_between_members_ = status == Z_STREAM_END;
        if (is_between_members_) ::inflateReset(&stream_);
    }

    file_window& window_;
    read_buffer<std::byte> buffer_{128 << 10};
    ::z_stream stream_{};
    std::span<std::byte const> rest_;
    bool is_between_members_ = false;
};

/// The content of a file that is `file_kind::compressed`. Damage and an early end are `content_error`s.
class unpacker {
public:
    /// The window must outlive it.
    explicit unpacker(file_window& window) : window_(window) {
        auto const head = window.head();
        if (head.starts_with('\x1f'))
            gzip_.emplace(window);
        else
            start(head.starts_with('B')         ? ::archive_read_support_filter_bzip2
                  : head.starts_with('\xfd')    ? ::archive_read_support_filter_xz
                  : head.starts_with(lz4_start) ? ::archive_read_support_filter_lz4
                                                : ::archive_read_support_filter_zstd);
    }

    /// As a `byte_stream`.
    std::span<std::byte const> next() {
        while (!has_ended_) {
            auto const piece = gzip_                 ? gzip_->next()
                               : other_ && has_data_ ? other_->next_data()
                                                     : std::span<std::byte const>();
            if (!piece.empty()) return piece;
            auto const end = gzip_ ? gzip_->consumed() : other_ ? start_ + other_->consumed() : start_;
            window_.seek(end);
            if (!gzip_ && end != start_ && window_.head().starts_with(lz4_start))
                start(::archive_read_support_filter_lz4); // libarchive stops at an empty frame of LZ4.
            else
                require_end(end);
        }
        return {};
    }

private:
    static constexpr char lz4_start = '\x04';

    void start(int (*filter)(::archive*)) {
        start_ = window_.position();
        other_.emplace();
        other_->support(filter);
        other_->support(::archive_read_support_format_raw);
        other_->support(::archive_read_support_format_empty);
        other_->open([this] { return window_.next(); });
        if (!other_->is_unpacking()) fail<content_error>("is cut or damaged in a header; copy it again");
        has_data_ = other_->next_entry() != nullptr;
    }

    /// The libraries stop without a word where a later part's header is damaged. Only padding may follow.
    void require_end(std::uint64_t consumed) {
        has_ended_ = true;
        for (auto rest = window_.next(); !rest.empty(); rest = window_.next())
            if (as_text(rest).find_first_not_of('\0') != std::string_view::npos)
                fail<content_error>("is cut or damaged: its compressed data ends at byte ", consumed, " of ",
                                    window_.size(), "; copy it again");
    }

    file_window& window_;
    std::optional<gzip_input> gzip_;
    std::optional<archive_input> other_;
    std::uint64_t start_ = 0; // Of what `other_` reads.
    bool has_data_ = false;
    bool has_ended_ = false;
};

[[noreturn]] inline void refuse_unpacked_size(std::uint64_t limit, std::string_view remedy) {
    fail<content_error>("unpacks to more than the limit of ", limit, " bytes; ", remedy,
                        ", or raise max_unpacked_bytes");
}

inline constexpr std::string_view not_as_indexed = "is not what it was when it was indexed; list the files again";

/// Unpacks the piece's file, which has `unpacked_bytes`, into the block's memory. Throws a `content_error` if it is
/// damaged. If it cannot be read, the piece's records become bad, and this gives nothing.
inline std::optional<std::span<std::byte const>> unpack_file(file_block& block, file_piece const& piece,
                                                             std::uint64_t file_bytes, std::uint64_t unpacked_bytes) {
    block_memory scratch;
    std::span const packed(scratch.allocate(file_bytes), file_bytes);
    if (!block.read_into(piece, 0, packed)) return std::nullopt;
    file_window window(packed);
    unpacker content(window);
    auto const whole = block.allocate(unpacked_bytes);
    auto room = whole;
    for (auto some = content.next(); !some.empty(); some = content.next()) {
        if (some.size() > room.size()) fail<content_error>(not_as_indexed);
        std::memcpy(room.data(), some.data(), some.size());
        room = room.subspan(some.size());
    }
    if (!room.empty()) fail<content_error>(not_as_indexed);
    return whole;
}

} // namespace dataparallel::detail
