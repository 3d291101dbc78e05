#pragma once

#include <dataparallel/format/detail/tar_scan.hpp>
#include <dataparallel/format/detail/unpacker.hpp>
#include <dataparallel/format/tar_sample.hpp>
#include <dataparallel/records/file_block.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <span>
#include <vector>

namespace dataparallel::detail {

/// 0 for a shard that is not compressed.
inline std::uint64_t unpacked_tar_bytes(indexed_files const& source, std::size_t file) {
    return source.index_of(file, 0, 1)[0];
}

/// The sorted stretches of a shard that hold the piece's members. A compressed shard has none.
inline void find_tar_ranges(indexed_files const& source, file_piece const& piece, std::vector<byte_range>& ranges) {
    constexpr std::uint64_t widest_gap = 8 << 10; // Room for any usual headers, and for a small member.
    ranges.clear();
    if (unpacked_tar_bytes(source, piece.file) != 0) return;
    for (auto sample = piece.first; sample < piece.first + piece.size; ++sample) {
        tar_description const found(source, piece.file, sample);
        for (std::size_t k = 0; k < found.members(); ++k) ranges.push_back(found.place_of(k));
    }
    if (ranges.empty()) return;
    if (!std::ranges::is_sorted(ranges, {}, &byte_range::offset)) std::ranges::sort(ranges, {}, &byte_range::offset);
    auto last = ranges.begin();
    for (byte_range const range : std::span(ranges).subspan(1)) {
        if (range.offset > last->offset + last->size + widest_gap)
            *++last = range;
        else
            last->size = std::max(last->size, range.offset + range.size - last->offset);
    }
    ranges.erase(last + 1, ranges.end());
}

class tar_block : public file_block {
public:
    /// `runs` is one run, or a span of them.
    template <class Runs>
    tar_block(indexed_files const& source, Runs const& runs)
        : file_block(source, runs), source_(source), samples_(size()) {
        // The first stretch of each piece is read with those of the others, and any further ones by themselves.
        reading state;
        auto const locate = [&](file_piece const& piece) {
            find_tar_ranges(source_, piece, state.ranges);
            return state.ranges.empty() ? byte_range{} : state.ranges.front();
        };
        read_pieces(locate, [&](file_piece const& piece, std::span<std::byte const> first) {
            if (unpacked_tar_bytes(source_, piece.file) != 0 ? unpack(piece, state) : read_rest(piece, first, state))
                describe(piece, state);
        });
    }

    tar_sample operator[](std::size_t k) const {
        require_good(k);
        return {samples_[k].key, std::span(members_).subspan(samples_[k].first_member, samples_[k].members)};
    }

private:
    struct sample {
        std::string_view key;
        std::size_t first_member = 0;
        std::size_t members = 0;
    };

    struct reading {
        std::vector<byte_range> ranges;                             // Of one piece.
        std::vector<std::span<std::byte const>> contents;           // Of those ranges.
        std::map<std::size_t, std::span<std::byte const>> unpacked; // By file.
    };

    bool read_rest(file_piece const& piece, std::span<std::byte const> first, reading& state) {
        find_tar_ranges(source_, piece, state.ranges);
        state.contents.assign(1, first);
        for (std::size_t k = 1; k < state.ranges.size(); ++k) {
            auto const content = read(piece, state.ranges[k].offset, state.ranges[k].size);
            if (!content) return false;
            state.contents.push_back(*content);
        }
        return true;
    }

    bool unpack(file_piece const& piece, reading& state) try {
        if (!state.unpacked.contains(piece.file)) {
            auto const content =
                unpack_file(*this, piece, source_.files()[piece.file].size, unpacked_tar_bytes(source_, piece.file));
            if (!content) return false;
            state.unpacked[piece.file] = *content;
        }
        state.contents.assign(1, state.unpacked[piece.file]);
        state.ranges.assign(1, {0, state.contents[0].size()});
        return true;
    } catch (content_error const& fault) {
        reject(piece, message("the file ", fault.what()));
        return false;
    }

    void describe(file_piece const& piece, reading const& state) {
        for (std::size_t k = 0; k < piece.size; ++k) {
            tar_description const found(source_, piece.file, piece.first + k);
            auto names = found.names();
            samples_[piece.place + k] = {tar_description::take_name(names), members_.size(), found.members()};
            for (std::size_t member = 0; member < found.members(); ++member) {
                auto const [offset, bytes] = found.place_of(member);
                auto const range = std::prev(std::ranges::upper_bound(state.ranges, offset, {}, &byte_range::offset));
                auto const content = state.contents[static_cast<std::size_t>(range - state.ranges.begin())];
                members_.push_back({tar_description::take_name(names), content.subspan(offset - range->offset, bytes)});
            }
        }
    }

    indexed_files source_; // Names are views of its index.
    std::vector<sample> samples_;
    std::vector<tar_member> members_;
};

} // namespace dataparallel::detail
