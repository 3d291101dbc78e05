#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/file_format.hpp>
#include <dataparallel/format/fixed.hpp>

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

namespace dataparallel {

/// The type of an IDX file's elements. Those of more than one byte are stored big-endian.
enum class idx_type { uint8 = 0x08, int8 = 0x09, int16 = 0x0B, int32 = 0x0C, float32 = 0x0D, float64 = 0x0E };

/// What `idx_records` checks as it reads.
struct idx_records_options {
    /// The largest record that may be read.
    count max_record_bytes = detail::default_max_record_bytes;
    bool detect_changes = true; ///< Checks a file's size and time once for each block.
};

namespace detail {

struct idx_layout {
    idx_type type = idx_type::uint8;
    std::vector<std::uint32_t> shape;
    std::uint64_t header_bytes = 0;
    std::uint64_t record_bytes = 1;
};

inline idx_layout read_idx_layout(any_storage const& from, file_info const& file) {
    auto const refuse = [&](auto const&... why) { fail<data_error>("idx_records: '", file.name, "' ", why...); };
    std::array<std::uint8_t, 4 + 4 * 255> head{};
    auto const known = std::min<std::uint64_t>(file.size, head.size());
    from.read(file.name, 0, std::as_writable_bytes(std::span(head).first(known)));
    if (head[0] == 0x1f && head[1] == 0x8b) refuse("is compressed; unpack it with gunzip");
    constexpr std::array<std::uint8_t, 15> widths{0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 2, 4, 4, 8};
    if (head[0] != 0 || head[1] != 0 || head[2] >= widths.size() || widths[head[2]] == 0 || head[3] == 0)
        refuse("does not start as an IDX file does; it ",
               why_not("one", as_text(std::as_bytes(std::span(head).first(known)))));

    idx_layout layout{static_cast<idx_type>(head[2]), {}, 4 + 4 * std::uint64_t{head[3]}, widths[head[2]]};
    if (known < layout.header_bytes) refuse("is cut within its header; copy it again");
    auto const number_at = [&](std::size_t at) {
        std::uint32_t value = 0;
        for (auto const byte : std::span(head).subspan(at, 4)) value = value << 8 | byte;
        return value;
    };
    for (std::size_t at = 8; at < layout.header_bytes; at += 4) {
        layout.shape.push_back(number_at(at));
        if (__builtin_mul_overflow(layout.record_bytes, number_at(at), &layout.record_bytes) || number_at(at) == 0)
            refuse("has an impossible dimension of ", number_at(at));
    }
    if (uint128{number_at(4)} * layout.record_bytes != file.size - layout.header_bytes)
        refuse("promises ", number_at(4), " records of ", layout.record_bytes, " bytes, but has ",
               file.size - layout.header_bytes, " bytes after its header; copy it again");
    return layout;
}

inline idx_layout common_idx_layout(any_storage const& from, std::vector<file_info> const& files) {
    idx_layout const layout = files.empty() ? idx_layout{} : read_idx_layout(from, files.front());
    for (std::size_t k = 1; k < files.size(); ++k)
        if (auto const other = read_idx_layout(from, files[k]);
            other.type != layout.type || other.shape != layout.shape)
            fail<data_error>("idx_records: '", files[k].name, "' and '", files.front().name, "' differ in type or ",
                             "shape; open images and labels as two sources");
    return layout;
}

} // namespace detail

/// Files in the IDX format of MNIST, all of one type and shape. A record is the bytes of one item along the first
/// dimension.
class idx_records : public fixed_records {
public:
    idx_records(any_storage const& from, std::vector<file_info> const& listed, idx_records_options const& options = {})
        : idx_records(from, listed, options, detail::common_idx_layout(from, listed)) {}

    /// The IDX code of the elements' type.
    idx_type type() const { return layout_.type; }

    /// The dimensions of one record: {28, 28} for MNIST's images, and none for its labels.
    std::vector<std::uint32_t> const& shape() const { return layout_.shape; }

private:
    idx_records(any_storage const& from, std::vector<file_info> const& listed, idx_records_options const& options,
                detail::idx_layout layout)
        : fixed_records("idx_records", from, listed,
                        {layout.record_bytes, layout.header_bytes, options.max_record_bytes, options.detect_changes}),
          layout_(std::move(layout)) {}

    detail::idx_layout layout_;
};

} // namespace dataparallel
