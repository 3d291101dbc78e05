#pragma once

// What a file is, by its first bytes, for the message of a reader that refuses it.

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace dataparallel::detail {

/// How much of a file's start `recognise_format` looks at.
inline constexpr std::size_t format_check_bytes = 4096;

enum class file_kind {
    text,
    binary,     ///< Not text, and without a known signature.
    unreadable, ///< Known, but no reader takes it as it is.
    compressed, ///< In a way that `compressed_line_records` unpacks.
    tar,
    zip,
    parquet,
    arrow_file,
    arrow_stream,
    npy,
    llm_c,
    megatron_index,
    idx,
    media,
};

struct file_format {
    file_kind kind = file_kind::text;
    std::string_view name = {};
    std::string_view signature = {}; ///< The shorter it is, the likelier a file without a header starts so by chance.
    std::size_t offset = 0;          ///< Of the signature.
    std::string_view own_remedy = {};

    std::string_view remedy() const {
        switch (kind) {
        case file_kind::text: return "read it with line_records";
        case file_kind::binary:
            return "unpack it or save it as UTF-8 text; read tokens with token_records, and a format of your own with "
                   "decoded_records";
        case file_kind::compressed:
            return "read it with compressed_line_records if it holds text, with tar_records if it holds a tar archive, "
                   "or unpack it";
        case file_kind::tar: return "read it with tar_records";
        case file_kind::zip: return "read a .npz with npz_records, and unpack any other";
        case file_kind::parquet:
        case file_kind::arrow_file:
        case file_kind::arrow_stream: return "read it with table_records";
        case file_kind::npy: return "read it with token_records or npy_records";
        case file_kind::llm_c: return "read it with token_records";
        case file_kind::megatron_index: return "read it with megatron_records";
        case file_kind::idx: return "read it with idx_records";
        case file_kind::media: return "read it with file_records";
        case file_kind::unreadable: break;
        }
        return own_remedy;
    }

    /// To follow a file's name, as in "is a Parquet file; read it with table_records".
    std::string description() const { return "is " + std::string(name) + "; " + std::string(remedy()); }
};

inline constexpr auto known_formats = [] {
    using namespace std::string_view_literals;
    using enum file_kind;
    constexpr auto unpack = "unpack it"sv;
    constexpr auto decode = "convert it, or read it with decoded_records"sv;
    return std::to_array<file_format>({
        // A tar archive starts with a member's name, which may be like any other signature.
        {tar, "a tar archive", "ustar", 257},
        {tar, "a tar archive", "\000000"sv, 99}, // The oldest kind has no magic: the end of a name, and a mode.
        {compressed, "compressed with gzip", "\x1f\x8b\x08"},
        {compressed, "compressed with bzip2", "BZh"},
        {compressed, "compressed with zstd", "\x28\xb5\x2f\xfd"},
        {compressed, "compressed with zstd or LZ4", "\x2a\x4d\x18", 1},
        {compressed, "compressed with LZ4", "\x04\x22\x4d\x18"},
        {compressed, "compressed with xz", "\xfd\x37zXZ"},
        {unreadable, "compressed with LZ4 in its legacy form", "\x02\x21\x4c\x18", 0, unpack},
        {unreadable, "compressed with compress", "\x1f\x9d", 0, unpack},
        {unreadable, "compressed with LZMA", "\x5d\0\0"sv, 0, unpack},
        {unreadable, "compressed with lzip", "LZIP\x01", 0, unpack},
        {unreadable, "compressed with lzop", "\x89LZO", 0, unpack},
        {unreadable, "compressed with Snappy", "\xff\x06\0\0sNaPpY"sv, 0, unpack},
        {unreadable, "compressed with zlib", "\x78\x9c", 0, unpack},
        {unreadable, "compressed with zlib", "\x78\xda", 0, unpack},
        {zip, "a zip archive, as .npz, .pt and .xlsx files are", "PK\x03\x04"},
        {unreadable, "a 7z archive", "7z\xbc\xaf", 0, unpack},
        {unreadable, "a RAR archive", "Rar!\x1a", 0, unpack},
        {unreadable, "an ar archive", "!<arch>\n", 0, unpack},
        {unreadable, "a cpio archive", "07070", 0, unpack},
        {parquet, "a Parquet file", "PAR1\x15"},
        {arrow_file, "an Arrow file", "ARROW1\0"sv},
        {arrow_stream, "an Arrow stream", "\xff\xff\xff\xff"},
        {npy, "a NumPy array", "\x93NUMPY"},
        {llm_c, "a token file of llm.c", "\x88\xd8\x34\x01"}, // 20240520
        {llm_c, "a token file of llm.c", "\xa1\xd9\x34\x01"}, // 20240801
        {megatron_index, "a Megatron index", "MMIDIDX\0"sv},
        {idx, "an IDX file of labels", "\0\0\x08\x01"sv},
        {idx, "an IDX file of images", "\0\0\x08\x03"sv},
        {unreadable, "an ORC file", "ORC\n", 0, decode},
        {unreadable, "an Avro file", "Obj\x01", 0, decode},
        {unreadable, "a Hadoop sequence file", "SEQ\x06", 0, decode},
        {unreadable, "an HDF5 file", "\x89HDF", 0, decode},
        {unreadable, "a Python pickle", "\x80\x02", 0, decode},
        {unreadable, "a Python pickle", "\x80\x03", 0, decode},
        {unreadable, "a Python pickle", "\x80\x04", 0, decode},
        {unreadable, "a Python pickle", "\x80\x05", 0, decode},
        {unreadable, "an SQLite database", "SQLite format 3\0"sv, 0, decode},
        {unreadable, "an Excel or Word file", "\xd0\xcf\x11\xe0", 0, decode},
        {media, "a PDF file", "%PDF-"},
        {media, "a PNG image", "\x89PNG"},
        {media, "a JPEG image", "\xff\xd8\xff"},
        {media, "a WAV, AVI or WebP file", "RIFF"},
        {unreadable, "a Git LFS pointer", "version https://git-lfs.github.com/spec/v1\noid ", 0,
         "fetch the file with git lfs pull"},
    });
}();

/// A TFRecord file has no signature, but starts with a length and its masked CRC-32C.
inline bool starts_as_tfrecord(std::string_view head) {
    if (head.size() < 12) return false;
    std::uint32_t crc = ~0U;
    for (char const letter : head.substr(0, 8)) {
        crc ^= static_cast<unsigned char>(letter);
        for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0x82f63b78);
    }
    std::uint32_t stored = 0;
    std::memcpy(&stored, head.data() + 8, sizeof stored);
    return stored == std::rotr(~crc, 15) + 0xa282ead8;
}

/// Text may start as any format does, so a short signature counts only in a file that also has control characters.
inline file_format recognise_format(std::string_view head) {
    constexpr std::size_t long_signature = 8;
    head = head.substr(0, format_check_bytes);
    if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff"))
        return {file_kind::unreadable, "UTF-16 or UTF-32", head[0] == '\xff' ? "\xff\xfe" : "\xfe\xff", 0,
                "save it as UTF-8"};

    std::bitset<32> controls; // Other than white space and the escape that starts a colour.
    bool is_never_utf8 = false;
    for (char const letter : head) {
        auto const byte = static_cast<unsigned char>(letter);
        if (byte < 32 && (byte < '\t' || byte > '\r') && byte != 0x1b) controls.set(byte);
        is_never_utf8 = is_never_utf8 || byte == 0xc0 || byte == 0xc1 || byte >= 0xf5;
    }
    for (file_format const& known : known_formats)
        if ((controls.any() || known.signature.size() >= long_signature) &&
            head.substr(std::min(known.offset, head.size())).starts_with(known.signature))
            return known;
    if (starts_as_tfrecord(head))
        return {file_kind::unreadable, "a TFRecord file", head.substr(0, 12), 0,
                "read it with the source in docs/own-reader.md"};
    // Text may use a few control characters as separators, or list them all, but then in UTF-8.
    if (head.substr(0, 8).find('\0') < 8 || (controls.count() >= 6 && is_never_utf8))
        return {file_kind::binary, "binary data or UTF-16"};
    return {file_kind::text, "text"};
}

/// For a reader that has found a file not to be `expected`, such as "a tar archive": what to say after its name.
inline std::string why_not(std::string_view expected, std::string_view head) {
    if (head.empty()) return "is empty; copy it again, or leave it out";
    file_format const found = recognise_format(head);
    if (found.kind != file_kind::binary) return found.description();
    return "is not " + std::string(expected) +
           ", nor of any format with a known signature; leave it out, or read it "
           "with token_records if it holds tokens";
}

/// What to say before the reason why a file's unpacked content, which starts with `head`, is refused.
inline std::string_view about_content(std::string_view head) {
    file_kind const kind = recognise_format(head).kind;
    bool const is_read_packed = kind == file_kind::tar || kind == file_kind::text;
    return is_read_packed ? "holds a file that " : "must be unpacked first: it holds a file that ";
}

/// The `description` of a file that is not text, or nothing.
inline std::string why_not_text(std::string_view head) {
    file_format const found = recognise_format(head);
    return found.kind == file_kind::text ? std::string() : found.description();
}

} // namespace dataparallel::detail
