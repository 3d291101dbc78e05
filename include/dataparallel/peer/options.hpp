#pragma once

#include <dataparallel/core/count.hpp>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace dataparallel {

/// Which node keeps a file of the source, or a chunk of one.
enum class peer_placement {
    home,         ///< The one that follows from its name, which spreads the data evenly.
    first_reader, ///< The first that reads it and has room. Ranks that keep to their own part then read locally.
};

/// Where the bytes of a read came from, from the nearest to the farthest.
enum class peer_origin { local, peer, source };

/// A read that has ended, or the part of one that lay in one chunk.
struct peer_read {
    std::string_view name = {}; ///< Valid during the call.
    std::uint64_t offset = 0;
    std::uint64_t bytes = 0;
    peer_origin origin = peer_origin::local;
    std::chrono::steady_clock::time_point start = {};
    std::chrono::nanoseconds duration = {};
};

/// Where a node keeps its copies, how they are placed, and how long nodes wait for each other.
struct peer_cache_options {
    /// On this node's own disk. Ranks that share it are a node. Only its subfolder `dataparallel-cache` is touched.
    std::filesystem::path directory = {};
    /// The bytes of content that this node may keep. Nodes may differ; the ranks of one node may not.
    count capacity = 0;
    /// The IP address or interface to listen on when the job spans hosts; by default the host name's address.
    std::string address = {};
    /// Names the source and the decoder. What was cached or published under another key is not seen.
    std::string key = {};
    /// Turns a file of the source into the bytes that are cached and read. Any thread of any rank may call it, and all
    /// must get the same result. It needs a `key`.
    std::function<std::vector<std::byte>(std::string_view name, std::span<std::byte const> stored)> decode = {};
    /// A node that is silent for this long counts as lost. One that is busy with the source is not silent.
    std::chrono::milliseconds timeout = std::chrono::seconds(10);
    /// How long to wait for a node that is busy, before reading the source without it. It also bounds the waits of
    /// `flush`, `close` and the destructor for a background publish, the source or the decoder.
    std::chrono::milliseconds busy_timeout = std::chrono::minutes(10);
    /// How long a lost node, or a disk that refused a write, is left alone.
    std::chrono::milliseconds retry_after = std::chrono::seconds(10);
    /// A node sends this many objects at once, and fetches as many more from the source.
    count max_transfers = 8;
    /// Connections that a node accepts, and idle ones that a rank keeps. Beyond it, idle ones are closed.
    count max_connections = 256;
    /// Also verify local reads of a file that nothing has written to since this job made or verified it. That catches a
    /// disk that returns wrong bytes without an error.
    bool always_verify = false;
    /// All ranks give the same.
    peer_placement placement = peer_placement::home;
    /// Also keep a copy of what this rank reads from another node, published or not, while this node has room to spare.
    bool keep_remote = false;
    /// A file of more than four times this size is kept in chunks of this size, unless there is a decoder. With
    /// `no_limit`, every file is kept whole. All ranks give the same.
    count chunk_bytes = std::uint64_t{4} << 20;
    /// Called after each read, on the thread that made it, and so on several at once. What it throws, `read` throws.
    std::function<void(peer_read const&)> on_read = {};
};

/// What `peer_cache::hold` provides beside keeping the object.
struct hold_options {
    /// Hold a plain, whole copy on this node, whose name `cache_hold::path` gives.
    bool local_file = false;
};

/// When `peer_cache::publish` returns.
struct publish_options {
    /// Copy the bytes and return. `flush` and `close` wait for the rest, and report a failure.
    bool background = false;
    /// The object is on the disk before anyone hears of it.
    bool fsync = false;
};

/// An object that a rank has published or announced.
struct publication {
    int holder = 0; ///< The rank that serves the node with the object, or the rank that announced it.
    std::uint64_t size = 0;
    bool in_source = false;        ///< It was announced: the source has it, and `size` is its size there.
    bool from_earlier_job = false; ///< `wait_for` does not accept it.

    friend void serialize(auto& archive, std::same_as<publication> auto& value) {
        archive(value.holder, value.size, value.in_source, value.from_earlier_job);
    }
};

/// One counter of `peer_cache_stats`.
struct peer_traffic {
    std::uint64_t objects = 0;
    std::uint64_t bytes = 0;

    friend bool operator==(peer_traffic const&, peer_traffic const&) = default;
    friend void serialize(auto& archive, std::same_as<peer_traffic> auto& value) {
        archive(value.objects, value.bytes);
    }
};

/// One rank's counters. Each call of `read` counts as one object under `local`, `peer` or `source`. If its
/// chunks came from several, each gets its bytes and the farthest gets the object.
struct peer_cache_stats {
    peer_traffic local;  ///< Reads served by this node.
    peer_traffic peer;   ///< Reads served by another node.
    peer_traffic source; ///< Reads for which the source was read, by whichever rank.

    peer_traffic fetched; ///< What this rank took from the source, for itself or for others.
    peer_traffic cached;  ///< What the node keeps now. This and `evicted` are counted by the rank that serves it.
    peer_traffic evicted;
    std::uint64_t damaged = 0;       ///< Cached files that failed their checksums and were removed.
    std::uint64_t failed_writes = 0; ///< Objects that the disk refused.
    std::uint64_t lost_nodes = 0;    ///< Times that this rank gave up on a node.
    std::uint64_t connections = 0;   ///< Those that this rank opened.
    std::uint64_t rejected = 0;      ///< Connections dropped for a wrong token, a bad request or silence.
    std::uint64_t peer_requests = 0; ///< Those that this rank sent to other nodes, apart from heartbeats.

    friend void serialize(auto& archive, std::same_as<peer_cache_stats> auto& value) {
        archive(value.local, value.peer, value.source, value.fetched, value.cached, value.evicted, value.damaged,
                value.failed_writes, value.lost_nodes, value.connections, value.rejected, value.peer_requests);
    }
};

namespace detail {

inline void check(peer_cache_options const& options) {
    constexpr int most_transfers = 1024;
    if (options.directory.empty())
        fail<config_error>("peer_cache: directory is empty; set it to a folder on this node's own disk");
    require_positive(options.capacity, "peer_cache: capacity");
    require_positive(options.max_connections, "peer_cache: max_connections");
    require_positive(options.chunk_bytes, "peer_cache: chunk_bytes");
    if (require_positive(options.max_transfers, "peer_cache: max_transfers") > most_transfers)
        fail<config_error>("peer_cache: max_transfers is ", options.max_transfers, " but the limit is ", most_transfers,
                           ", since each takes two threads");
    if (options.decode && options.key.empty())
        fail<config_error>("peer_cache: decode is set but key is empty; name the decoder, such as \"npz-v1\", so that ",
                           "a later job with another one does not read these bytes");
    auto const require_time = [](std::chrono::milliseconds time, std::string_view option) {
        if (time.count() <= 0)
            fail<config_error>("peer_cache: ", option, " is ", time.count(), " ms; it must be positive");
    };
    require_time(options.timeout, "timeout");
    require_time(options.busy_timeout, "busy_timeout");
    require_time(options.retry_after, "retry_after");
}

} // namespace detail
} // namespace dataparallel
