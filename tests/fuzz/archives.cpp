#include "fuzz.hpp"

#include <dataparallel/format/compressed_lines.hpp>
#include <dataparallel/format/npz.hpp>
#include <dataparallel/format/tar.hpp>
#include <dataparallel/testing/memory_storage.hpp>

#include <cstdio>
#include <numeric>

namespace {

/// Few changes to a tar header would pass its checksum.
std::string with_tar_checksums(std::string file) {
    for (std::size_t at = 0; at + 512 <= file.size(); at += 512) {
        if (file.compare(at + 257, 5, "ustar") != 0) continue;
        file.replace(at + 148, 8, 8, ' ');
        auto const header = std::span(reinterpret_cast<unsigned char const*>(&file[at]), 512);
        std::snprintf(&file[at + 148], 7, "%06o", std::accumulate(header.begin(), header.end(), 0U));
    }
    return file;
}

/// What the index accepts must be readable, with the lengths that it gives.
template <class Source, class LengthOf>
void check_lengths(Source const& source, LengthOf length_of) {
    try {
        auto const block = source.read({0, source.size()});
        auto const lengths = source.lengths();
        for (std::size_t k = 0; k < source.size(); ++k)
            require(length_of(block[k]) == lengths.begin()[static_cast<std::ptrdiff_t>(k)]);
    } catch (dp::error const&) {
        require(false);
    }
}

} // namespace

/// The input is a file, and goes to the reader that its first bytes call for.
void fuzz(std::string_view input) {
    constexpr std::uint64_t limit = 1 << 20;
    dp::testing::memory_storage from;
    from.write("f", with_tar_checksums(std::string(input)));
    if (input.starts_with("PK")) {
        auto const arrays = dp::npz_records(from, from.list(""), {.max_record_bytes = limit}).read({0, 1})[0];
        for (auto const& name : arrays.names()) dp::detail::checksum_of(arrays[name].bytes());
        return;
    }
    try {
        check_lengths(dp::compressed_line_records(from, from.list(""), {.max_unpacked_bytes = limit}),
                      [](std::string_view line) { return line.size(); });
    } catch (dp::data_error const&) {
        check_lengths(dp::tar_records(from, from.list(""), {.max_unpacked_bytes = limit}), [](dp::tar_sample sample) {
            std::uint64_t sum = 0;
            for (auto const& member : sample.members) sum += std::string(sample.text(member.name)).size();
            return sum;
        });
    }
}
