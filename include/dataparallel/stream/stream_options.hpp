#pragma once

#include <dataparallel/stream/stream_checkpoint.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel {

/// Records of unknown number, in parts that can only be read from front to back, such as compressed files.
template <class Record>
struct stream_source {
    /// Gives a part's next record, or nothing at its end.
    using reader = std::function<std::optional<Record>()>;

    count parts = 1;
    /// Must give the same records each time.
    std::function<reader(std::uint64_t part)> open{};
    /// Optional: opens a part after its first `records` records. Without it, a resume reads past them.
    std::function<reader(std::uint64_t part, std::uint64_t records)> open_at{};
    /// Optional: a number by which the ranks of a strided stream compare a record. Without it they compare numbers,
    /// strings and containers, and nothing of other classes.
    std::function<std::uint64_t(Record const&)> digest{};
    /// Optional, for lanes: about how much each part holds, in any unit, such as its file's bytes. With them all lanes
    /// end together; without them parts count as equal.
    std::vector<std::uint64_t> sizes{};
    /// For lanes: how a record goes to another rank. Numbers and strings need none, nor do vectors, arrays, maps,
    /// pairs, tuples and optionals of them.
    std::function<std::string(Record const&)> to_bytes{};
    std::function<Record(std::string_view)> from_bytes{};
};

/// How the ranks share the reading of a stream.
enum class stream_split {
    /// `lanes` if their number is set; else `parts` if the parts and `batches_per_step` are both multiples of the
    /// ranks; else `strided`. A resume keeps the split of its checkpoint.
    automatic,
    /// Each rank reads every ranks-th part. Lockstep costs a small collective a step, and a resume needs as many ranks.
    parts,
    /// Each rank reads everything and keeps every ranks-th batch of a step. Steps do not depend on the ranks, which
    /// compare their records in the steps that read some.
    strided,
    /// The parts form a fixed number of lanes, and one rank reads each. A step draws on all lanes and does not depend
    /// on the ranks, which send on the batches that they have no room for.
    lanes
};

/// How a stream is shuffled and split among ranks, and where it resumes.
struct stream_options {
    /// The same on all ranks and in all epochs.
    count seed = 0;
    /// Each epoch gives another result from one seed.
    count epoch = 0;
    /// The records that wait to be drawn at random. Above 1, the parts come in a random sequence too. Each lane has
    /// its own.
    count shuffle_buffer = 0;
    /// How the ranks share the reading. Set `lanes`, and leave this.
    stream_split split = stream_split::automatic;
    /// Where to go on from.
    std::optional<stream_checkpoint> resume{};
    /// Any text that identifies the data, such as its version. It enters checkpoints.
    std::string data_identity{};
    /// The number of lanes, at most that of the parts. Under `stream_split::lanes`, unset acts as `batches_per_step`.
    std::optional<count> lanes{};
};

/// Where a stream's record comes from.
struct stream_origin {
    std::uint64_t part = 0;
    std::uint64_t record = 0; ///< Its number within the part, from 0.

    friend bool operator==(stream_origin const&, stream_origin const&) = default;
};

/// What this rank has done since the stream was made. Under `strided`, all but the first three are of the whole job.
struct stream_stats {
    std::uint64_t steps = 0;
    std::uint64_t samples = 0; ///< Delivered, without filler. Each piece of a split record counts.
    std::uint64_t filler_batches = 0;
    std::uint64_t records_read = 0;
    std::uint64_t dropped_samples = 0; ///< Under `tail::drop`; known once the stream has ended.
    std::uint64_t skipped_samples = 0;
    std::uint64_t truncated_samples = 0;
    std::uint64_t split_samples = 0;
    std::uint64_t sent_batches = 0; ///< Under `lanes`: those that this rank read and another got.
};

} // namespace dataparallel
