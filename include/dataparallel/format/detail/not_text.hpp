#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstddef>
#include <string>
#include <string_view>

namespace dataparallel::detail {

/// How much of a file's start `why_not_text` looks at.
inline constexpr std::size_t text_check_bytes = 4096;

struct file_signature {
    std::string_view bytes;
    std::string_view name;
    std::size_t offset = 0;
};

/// Says what a file is if it is not text, with the remedy, as in "is compressed with bzip2; unpack it". Text may
/// start as any format does, so a short signature counts only in a file that also has control characters.
inline std::string why_not_text(std::string_view head) {
    using namespace std::string_view_literals;
    // A tar archive starts with a member's name, which may be like any other signature.
    static constexpr auto packed = std::to_array<file_signature>({
        {"ustar", "a tar archive", 257},
        {"\000000"sv, "a tar archive", 99}, // The oldest kind has no magic: the end of a name, and a mode.
        {"\x1f\x8b", "compressed with gzip"},
        {"\x1f\x9d", "compressed with compress"},
        {"BZh", "compressed with bzip2"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd"},
        {"\x2a\x4d\x18", "compressed with zstd or LZ4", 1},
        {"\x04\x22\x4d\x18", "compressed with LZ4"},
        {"\x02\x21\x4c\x18", "compressed with LZ4"},
        {"\xfd\x37zXZ", "compressed with xz"},
        {"\x5d\0\0"sv, "compressed with LZMA"},
        {"LZIP\x01", "compressed with lzip"},
        {"\x89LZO", "compressed with lzop"},
        {"\xff\x06\0\0sNaPpY"sv, "compressed with Snappy"},
        {"\x78\x9c", "compressed with zlib"},
        {"\x78\xda", "compressed with zlib"},
        {"PK\x03\x04", "a zip archive, as .npz, .pt and .xlsx files are"},
        {"7z\xbc\xaf", "a 7z archive"},
        {"Rar!\x1a", "a RAR archive"},
        {"!<arch>\n", "an ar archive"},
        {"07070", "a cpio archive"},
    });
    static constexpr auto data = std::to_array<file_signature>({
        {"PAR1\x15", "a Parquet file"},
        {"ARROW1\0"sv, "an Arrow file"},
        {"\xff\xff\xff\xff", "an Arrow stream"},
        {"ORC\n", "an ORC file"},
        {"Obj\x01", "an Avro file"},
        {"SEQ\x06", "a Hadoop sequence file"},
        {"\x93NUMPY", "a NumPy array"},
        {"\x89HDF", "an HDF5 file"},
        {"\x80\x02", "a Python pickle"},
        {"\x80\x03", "a Python pickle"},
        {"\x80\x04", "a Python pickle"},
        {"\x80\x05", "a Python pickle"},
        {"SQLite format 3\0"sv, "an SQLite database"},
        {"MMIDIDX\0"sv, "a Megatron index"},
        {"\xd0\xcf\x11\xe0", "an Excel or Word file"},
        {"%PDF-", "a PDF file"},
        {"\x89PNG", "a PNG image"},
        {"\xff\xd8\xff", "a JPEG image"},
        {"RIFF", "a WAV, AVI or WebP file"},
    });
    constexpr std::size_t long_signature = 8;

    head = head.substr(0, text_check_bytes);
    if (head.starts_with("version https://git-lfs.github.com/spec/v1\noid "))
        return "is a Git LFS pointer; fetch the file with git lfs pull";

    std::bitset<32> controls; // Other than white space and the escape that starts a colour.
    bool is_never_utf8 = false;
    for (char const letter : head) {
        auto const byte = static_cast<unsigned char>(letter);
        if (byte < 32 && (byte < '\t' || byte > '\r') && byte != 0x1b) controls.set(byte);
        is_never_utf8 = is_never_utf8 || byte == 0xc0 || byte == 0xc1 || byte >= 0xf5;
    }
    auto const matches = [&](file_signature const& known) {
        return (controls.any() || known.bytes.size() >= long_signature) &&
               head.substr(std::min(known.offset, head.size())).starts_with(known.bytes);
    };
    if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) return "is UTF-16 or UTF-32; save it as UTF-8";
    if (auto const found = std::ranges::find_if(packed, matches); found != packed.end())
        return "is " + std::string(found->name) + "; unpack it";
    if (auto const found = std::ranges::find_if(data, matches); found != data.end())
        return "is " + std::string(found->name) + "; export it as text";
    // Text may use a few control characters as separators, or list them all, but then in UTF-8.
    if (head.substr(0, 8).find('\0') < 8 || (controls.count() >= 6 && is_never_utf8))
        return "is binary data or UTF-16; unpack it or save it as UTF-8 text";
    return {};
}

} // namespace dataparallel::detail
