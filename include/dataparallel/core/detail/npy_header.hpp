#pragma once

#include <dataparallel/core/array_view.hpp>
#include <dataparallel/core/error.hpp>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// The header of NumPy's .npy files, versions 1 to 3. Errors are `data_error`s that start with `where` and a colon.

namespace dataparallel::detail {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::size_t npy_prefix_bytes = 12; ///< Enough for `npy_data_offset`.
inline constexpr std::size_t max_npy_header_bytes = std::size_t{1} << 16;

struct npy_header {
    element_type type = element_type::uint8;
    std::vector<std::uint64_t> shape;
    std::uint64_t data_offset = 0; ///< From the start of the file.
    std::uint64_t data_bytes = 0;
};

inline bool is_npy(std::span<std::byte const> start) {
    return std::string_view(reinterpret_cast<char const*>(start.data()), start.size()).starts_with(npy_magic);
}

/// The size of the whole header, from a file's first `npy_prefix_bytes`.
inline std::size_t npy_data_offset(std::span<std::byte const> start, std::string_view where) {
    if (!is_npy(start)) fail<data_error>(where, ": it does not start as a .npy file does; write it with numpy.save");
    if (start.size() < npy_prefix_bytes) fail<data_error>(where, ": it ends inside its .npy header; copy it again");
    auto const byte = [&](std::size_t k) { return std::to_integer<std::size_t>(start[k]); };
    if (byte(6) < 1 || byte(6) > 3 || byte(7) != 0)
        fail<data_error>(where, ": its .npy version is ", byte(6), ".", byte(7), "; versions 1.0 to 3.0 are read");
    std::size_t const low = byte(8) | byte(9) << 8;
    std::size_t const size = byte(6) == 1 ? 10 + low : 12 + (low | byte(10) << 16 | byte(11) << 24);
    if (size > max_npy_header_bytes)
        fail<data_error>(where, ": its .npy header of ", size, " bytes is over the limit of ", max_npy_header_bytes,
                         "; save a plain array of numbers");
    return size;
}

/// Reads the Python literal {'descr': '<i4', 'fortran_order': False, 'shape': (3, 4), }, with its keys in any order.
class npy_dictionary {
public:
    npy_dictionary(std::string_view text, std::string_view where) : rest_(text), where_(where) {}

    npy_header read() {
        std::optional<element_type> type;
        std::optional<bool> in_column_order;
        std::optional<std::vector<std::uint64_t>> shape;
        expect("{");
        while (!accept("}")) {
            auto const key = quoted();
            expect(":");
            if (key == "descr") type = read_type();
            if (key == "fortran_order") in_column_order = read_boolean();
            if (key == "shape") shape = read_shape();
            if (!accept(",") && !rest_.starts_with('}')) refuse_damaged();
        }
        if (!type || !in_column_order || !shape) refuse_damaged();
        // With one long dimension at most, both orders are the same.
        if (*in_column_order && std::count_if(shape->begin(), shape->end(), [](auto extent) { return extent > 1; }) > 1)
            refuse("it is in column order (fortran_order); save numpy.ascontiguousarray(a)");
        return {.type = *type, .shape = *shape};
    }

private:
    element_type read_type() {
        if (accept("[")) refuse("it holds a structured array; save each field as an array of its own");
        auto const descr = quoted();
        auto const code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
        if (code.starts_with('O')) refuse("it holds Python objects; save an array of one number type");
        constexpr std::string_view codes[] = {"b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"};
        auto const place = std::find(std::begin(codes), std::end(codes), code) - std::begin(codes);
        if (place == std::ssize(codes))
            refuse(message("its type '", printable(descr), "' is not read; save booleans, integers or real numbers"));
        auto const type = static_cast<element_type>(place);
        if (descr.starts_with('>') && element_bytes(type) > 1)
            refuse(message("it is big-endian; save a.astype('<", code, "')"));
        return type;
    }

    bool read_boolean() {
        if (accept("True")) return true;
        expect("False");
        return false;
    }

    std::vector<std::uint64_t> read_shape() {
        std::vector<std::uint64_t> shape;
        expect("(");
        while (!accept(")")) {
            if (shape.size() == array_view::max_dimensions)
                refuse(message("it has more than the limit of ", shape.size(), " dimensions; reshape it"));
            auto const [end, failure] =
                std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
            if (failure != std::errc{}) refuse_damaged();
            rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
            accept("L"); // Python 2 wrote long integers so.
            if (!accept(",") && !rest_.starts_with(')')) refuse_damaged();
        }
        return shape;
    }

    std::string_view quoted() {
        char const quote = accept("\"") ? '"' : '\'';
        if (quote == '\'') expect("'");
        auto const text = rest_.substr(0, rest_.find(quote));
        if (text.size() == rest_.size()) refuse_damaged();
        rest_.remove_prefix(text.size() + 1);
        return text;
    }

    static std::string printable(std::string_view text) {
        std::string shown(text.substr(0, 16));
        std::replace_if(shown.begin(), shown.end(), [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
        return shown;
    }

    /// Passes over white space first.
    bool accept(std::string_view text) {
        rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r\n")));
        if (!rest_.starts_with(text)) return false;
        rest_.remove_prefix(text.size());
        return true;
    }

    void expect(std::string_view text) {
        if (!accept(text)) refuse_damaged();
    }

    [[noreturn]] void refuse(std::string_view why) const { fail<data_error>(where_, ": ", why); }
    [[noreturn]] void refuse_damaged() const { refuse("its .npy header is damaged; write it again with numpy.save"); }

    std::string_view rest_;
    std::string_view where_;
};

/// `start` holds the file's first `npy_data_offset` bytes or more, or all that there are.
inline npy_header parse_npy_header(std::span<std::byte const> start, std::string_view where) {
    std::size_t const offset = npy_data_offset(start, where);
    if (offset > start.size()) fail<data_error>(where, ": it ends inside its .npy header; copy it again");
    std::string_view const text(reinterpret_cast<char const*>(start.data()), offset);
    npy_header header = npy_dictionary(text.substr(start[6] == std::byte{1} ? 10 : 12), where).read();
    header.data_offset = offset;
    try {
        header.data_bytes = array_bytes(header.type, header.shape);
    } catch (data_error const&) {
        fail<data_error>(where, ": the shape ", shape_text(header.shape), " in its .npy header overflows 64 bits");
    }
    return header;
}

/// Throws unless `held`, the bytes after the header, are as many as it says.
inline void require_npy_size(npy_header const& header, std::uint64_t held, std::string_view where) {
    if (held != header.data_bytes)
        fail<data_error>(where, ": its header says ", element_name(header.type), " in the shape ",
                         shape_text(header.shape), ", which is ", header.data_bytes, " bytes, but ", held, " follow; ",
                         held < header.data_bytes ? "it was cut short, so copy it again" : "save one array in a file");
}

/// Also checks the file's size.
inline npy_header parse_npy_header(std::span<std::byte const> start, std::uint64_t file_bytes, std::string_view where) {
    npy_header header = parse_npy_header(start.first(std::min<std::uint64_t>(start.size(), file_bytes)), where);
    require_npy_size(header, file_bytes - header.data_offset, where);
    return header;
}

/// The array in a whole .npy file.
inline array_view npy_array(std::span<std::byte const> file, std::string_view where) {
    auto const header = parse_npy_header(file, file.size(), where);
    return {header.type, header.shape, file.subspan(header.data_offset)};
}

} // namespace dataparallel::detail
