#pragma once

#include <dataparallel/core/detail/npy_header.hpp>
#include <dataparallel/format/detail/table_reader.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <streambuf>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// `held` has been taken from `in` already. Real numbers count if they are whole, since they are NumPy's default.
inline std::vector<std::uint32_t> read_npy_lengths(std::streambuf& in, std::string held, std::string const& who,
                                                   std::uint64_t max_samples) {
    constexpr std::uint32_t longest = std::numeric_limits<std::uint32_t>::max();
    held += take_bytes(in, max_npy_header_bytes);
    npy_header const header = parse_npy_header(std::as_bytes(std::span(held)), who);
    std::size_t const width = element_bytes(header.type);
    if (header.type == element_type::boolean ||
        std::ranges::count_if(header.shape, [](std::uint64_t extent) { return extent != 1; }) > 1)
        fail<data_error>(who, " holds ", element_name(header.type), " in the shape ", shape_text(header.shape),
                         "; save one number for each sample");
    if (header.data_bytes / width > max_samples)
        fail<data_error>(who, ": its ", header.data_bytes / width, " samples are more than the limit of ", max_samples,
                         "; raise max_samples");

    std::vector<std::uint32_t> lengths;
    held.erase(0, header.data_offset);
    do {
        std::array<std::uint64_t, 1> const shape{held.size() / width};
        array_view const some(header.type, shape, std::as_bytes(std::span(held)).first(shape[0] * width));
        for (double const length : some.to_vector<double>()) {
            if (length < 0 || length > longest || length != std::floor(length))
                fail<data_error>(who, ": entry ", lengths.size(), " is ", length,
                                 "; a length is a whole number from 0 to ", longest);
            lengths.push_back(static_cast<std::uint32_t>(length));
        }
        held.erase(0, some.bytes().size());
        held += take_bytes(in, max_npy_header_bytes);
    } while (held.size() >= width && lengths.size() * width <= header.data_bytes);
    require_npy_size(header, lengths.size() * width + held.size(), who);
    if (lengths.empty()) fail<data_error>(who, " holds no lengths; save one number for each sample");
    return lengths;
}

} // namespace dataparallel::detail
