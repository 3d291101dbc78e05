#pragma once

#include <dataparallel/core/detail/npy_header.hpp>
#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/format/detail/file_format.hpp>
#include <dataparallel/records/file_table.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// The first bytes of a file: enough to tell its format, and all of a .npy's header.
class file_start {
public:
    file_start(file_table const& table, file_info const& file)
        : where_(message(table.format_name(), ": '", file.name, "'")), file_bytes_(file.size) {
        auto const read_up_to = [&](std::uint64_t wanted) {
            std::size_t const held = bytes_.size();
            if (std::min(wanted, file.size) <= held) return;
            bytes_.resize(std::min(wanted, file.size));
            table.read_bytes(file, held, std::span(bytes_).subspan(held));
        };
        read_up_to(format_check_bytes);
        if (is_npy(bytes_)) read_up_to(npy_data_offset(bytes_, where_));
    }

    std::span<std::byte const> bytes() const { return bytes_; }
    std::uint64_t file_bytes() const { return file_bytes_; }

    /// Its elements are aligned in the file.
    npy_header as_npy() const {
        npy_header header = parse_npy_header(bytes_, file_bytes_, where_);
        if (header.data_offset % element_bytes(header.type) != 0)
            refuse("has a header of ", header.data_offset,
                   " bytes, without a .npy's padding; write it with numpy.save");
        return header;
    }

    /// `why` follows the file's name.
    template <class... Parts>
    [[noreturn]] void refuse(Parts const&... why) const {
        fail<data_error>(where_, ' ', why...);
    }

private:
    std::string where_;
    std::uint64_t file_bytes_;
    std::vector<std::byte> bytes_;
};

} // namespace dataparallel::detail
