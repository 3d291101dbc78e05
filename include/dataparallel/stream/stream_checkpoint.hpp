#pragma once

#include <dataparallel/plan/checkpoint_text.hpp>

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel {

/// For the library's own use: where one reader of a stream stands. It holds no records: a resume reads them again.
struct stream_place {
    // Where to read from: the oldest record that may still be in the shuffle buffer.
    std::uint64_t part = 0;   ///< Among the reader's parts, in the sequence in which it reads them.
    std::uint64_t record = 0; ///< Within that part.
    std::uint64_t read = 0;   ///< The records before it in all those parts.
    /// The records that had left the shuffle buffer before the current window.
    std::uint64_t window = 0;
    /// The window's batches that are done.
    std::uint64_t batches = 0;
    // Only a lane has these.
    std::uint64_t dealt = 0; ///< All its batches that are done.
    std::uint64_t ended = 0; ///< 1 once it was found to have no more.

    friend bool operator==(stream_place const&, stream_place const&) = default;
    void serialize(auto& archive) { archive(part, record, read, window, batches, dealt, ended); }
};

/// A place in a stream for the whole job, and digests of how the stream was made.
struct stream_checkpoint {
    std::uint64_t epoch = 0;
    /// The steps that are done.
    std::uint64_t step = 0;
    std::uint64_t parts = 0;
    std::uint64_t order_digest = 0;
    std::uint64_t options_digest = 0;
    std::uint64_t data_digest = 0;
    /// For the library's own use: one for each lane, or for each rank if they read different parts; else one for all.
    std::vector<stream_place> places{};
    bool has_lanes = false; ///< For the library's own use.

    friend bool operator==(stream_checkpoint const&, stream_checkpoint const&) = default;
    friend void serialize(auto& archive, std::same_as<stream_checkpoint> auto& value) {
        archive(value.epoch, value.step, value.parts, value.order_digest, value.options_digest, value.data_digest,
                value.places, value.has_lanes);
    }
};

namespace detail {

inline constexpr std::string_view stream_checkpoint_magic = "dataparallel-stream-checkpoint";

/// Only lanes need the second version, so release 1.0 can read the checkpoints of the other splits.
inline std::uint64_t version_of(stream_checkpoint const& at) { return at.has_lanes ? 2 : 1; }

/// Passes each field to `visit(name, value, base)` in the sequence of the text, and returns their checksum.
/// `visit` may set the values, the number of readers among them.
template <class Visit>
std::uint64_t visit_fields(stream_checkpoint& at, Visit const& visit) {
    digest sum;
    auto const field = [&](std::string_view name, std::uint64_t& value, int base = 10) {
        visit(name, value, base);
        sum.add(value);
    };
    std::uint64_t readers = at.places.size();
    field("epoch", at.epoch);
    field("step", at.step);
    field("parts", at.parts);
    field("order", at.order_digest, 16);
    field("options", at.options_digest, 16);
    field("data", at.data_digest, 16);
    field(at.has_lanes ? "lanes" : "readers", readers);
    for (std::size_t k = 0; k < readers; ++k) {
        stream_place& place = k < at.places.size() ? at.places[k] : at.places.emplace_back();
        field("part", place.part);
        field("record", place.record);
        field("read", place.read);
        field("window", place.window);
        field("batches", place.batches);
        if (!at.has_lanes) continue;
        field("dealt", place.dealt);
        field("ended", place.ended);
    }
    return sum.value();
}

} // namespace detail

/// One line of ASCII text, to be stored with the model.
inline std::string to_string(stream_checkpoint at) {
    std::string text = detail::message(detail::stream_checkpoint_magic, " version=", detail::version_of(at));
    std::uint64_t const sum = detail::visit_fields(at, [&](std::string_view name, std::uint64_t value, int base) {
        text += detail::message(' ', name, '=', base == 10 ? std::to_string(value) : detail::to_hex(value));
    });
    return text + " check=" + detail::to_hex(sum);
}

/// Throws `checkpoint_error` if the text is damaged, cut short or of a later version.
inline stream_checkpoint parse_stream_checkpoint(std::string_view text) {
    detail::field_reader head(text);
    head.word();
    std::string_view const version = head.word();
    stream_checkpoint at{.has_lanes = version != "version=1"};
    detail::checkpoint_reader reader(text, version == "version=2" ? "parse_stream_checkpoint: the format version is 2"
                                                                  : "parse_stream_checkpoint");
    reader.open(detail::stream_checkpoint_magic, detail::version_of(at));
    std::uint64_t const sum = detail::visit_fields(
        at, [&](std::string_view name, std::uint64_t& value, int base) { value = reader.field(name, base); });
    reader.close(sum);
    return at;
}

} // namespace dataparallel
