#pragma once

// Where the tokens of an llm.c, .npy or headerless file are, and where its documents end.

#include <dataparallel/format/detail/file_start.hpp>
#include <dataparallel/format/detail/token_block.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

struct token_file_header {
    element_type type = element_type::uint16;
    std::uint64_t bytes = 0;
};

/// Megatron's code for an integer type.
inline std::uint8_t token_code(element_type type) {
    constexpr std::array<std::uint8_t, 9> codes{0, 2, 1, 3, 8, 4, 9, 5, 10};
    return codes.at(static_cast<std::size_t>(type));
}

inline token_file_header npy_token_header(file_start const& start) {
    npy_header const header = start.as_npy();
    if (!is_integer(header.type))
        start.refuse("holds ", element_name(header.type), ", not tokens; read it with npy_records");
    return {header.type, header.data_offset};
}

/// 256 int32, of which the first are the magic, the version and the number of tokens.
inline token_file_header llm_c_header(file_start const& start) {
    constexpr std::uint64_t header_bytes = 1024;
    if (start.file_bytes() < header_bytes) start.refuse("is cut within its llm.c header; copy it again");
    auto const [magic, version, tokens] = load_unaligned<std::array<std::uint32_t, 3>>(start.bytes().data());
    auto const [known, type] =
        magic == 20240520 ? std::pair(1U, element_type::uint16) : std::pair(7U, element_type::uint32);
    if (version != known)
        start.refuse("has llm.c's magic ", magic, " with the version ", version, "; only version ", known, " is known");
    if (auto const held = start.file_bytes() - header_bytes; held != tokens * element_bytes(type))
        start.refuse("promises ", tokens, " tokens of ", element_bytes(type), " bytes, but has ", held,
                     " bytes after its header; copy it again");
    return {type, header_bytes};
}

/// Whether a file is of the format that it seems to be, where tokens could start in the same way by chance.
inline bool is_surely(file_format const& format, file_start const& start, std::uint64_t token_bytes) {
    auto const text = as_text(start.bytes());
    if (format.kind == file_kind::text) { // Wide tokens of such variety have a control character among their bytes.
        std::bitset<256> seen;
        for (std::byte const byte : start.bytes()) seen.set(std::to_integer<std::size_t>(byte));
        auto const is_control = [](unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < ' '); };
        bool const is_ascii = (seen >> 128).none();
        return token_bytes > 1 && text.size() >= (is_ascii ? 16 : 256) && seen.count() >= 8 &&
               (seen[' '] || seen['\n']) && std::ranges::none_of(text, is_control);
    }
    if (format.kind == file_kind::arrow_stream) { // The size of its schema follows.
        auto const size = text.size() < 8 ? 0 : load_unaligned<std::uint32_t>(&start.bytes()[4]);
        return size != 0 && size % 8 == 0 && size < start.file_bytes();
    }
    return format.kind != file_kind::idx &&
           (format.signature.size() >= 4 || format.kind == file_kind::compressed || format.kind == file_kind::media);
}

/// `token_bytes` is 0, 1, 2, 4 or 8. Only a file without a header needs it.
inline token_file_header read_token_header(file_start const& start, std::uint64_t token_bytes) {
    if (is_npy(start.bytes())) return npy_token_header(start);
    auto const magic = start.bytes().size() < 4 ? 0 : load_unaligned<std::uint32_t>(start.bytes().data());
    if (magic == 20240520 || magic == 20240801) return llm_c_header(start);
    if (auto const format = recognise_format(as_text(start.bytes()));
        is_surely(format, start, token_bytes == 0 ? 2 : token_bytes))
        start.refuse(format.description());
    if (token_bytes == 0)
        start.refuse("has no header of .npy or llm.c; if it holds nothing but tokens, as the files of nanoGPT and OLMo "
                     "do, set token_bytes to their width");
    if (start.file_bytes() % token_bytes != 0)
        start.refuse("has ", start.file_bytes(), " bytes, which is no multiple of ", token_bytes,
                     "; correct token_bytes, or copy it again");
    constexpr std::array types{element_type::uint8, element_type::uint16, element_type::uint32, element_type::uint64};
    return {types.at(static_cast<std::size_t>(std::countr_zero(token_bytes))), 0};
}

/// Appends the place after each `end_token`, and after the file's last token, among the tokens that start within the
/// bytes from `first` up to `end`.
template <class Stored>
void find_document_ends(file_table const& table, file_info const& file, std::uint64_t header_bytes, std::uint64_t first,
                        std::uint64_t end, Stored end_token, std::vector<std::uint64_t>& ends) {
    auto const token_at = [&](std::uint64_t byte) {
        return ceil_div(std::max(byte, header_bytes) - header_bytes, sizeof(Stored));
    };
    std::uint64_t const last = token_at(end);
    read_buffer<std::byte> const buffer(std::min<std::uint64_t>(last - token_at(first), (4 << 20) / sizeof(Stored)) *
                                        sizeof(Stored));
    for (std::uint64_t at = token_at(first); at < last;) {
        auto rest = buffer.all().first(std::min(buffer.all().size(), (last - at) * sizeof(Stored)));
        table.read_bytes(file, header_bytes + at * sizeof(Stored), rest);
        while (!rest.empty()) {
            std::size_t const size = rest.size() / sizeof(Stored);
            auto const found = find_token<Stored>(rest.data(), size, [=](Stored token) { return token == end_token; });
            std::size_t const passed = std::min(found + 1, size);
            at += passed;
            rest = rest.subspan(passed * sizeof(Stored));
            if (found < size || at == token_at(file.size)) ends.push_back(at);
        }
    }
}

} // namespace dataparallel::detail
