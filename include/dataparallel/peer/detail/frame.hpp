#pragma once

// What ranks say to a node, and what it answers: a header, then a text. All ranks of a job run one version of this.

#include <dataparallel/peer/detail/object_file.hpp>

namespace dataparallel::detail::peer {

using job_token = std::array<std::uint64_t, 2>;

/// A longer read is several requests.
inline constexpr std::uint64_t max_request_size = std::uint64_t{64} << 20;
inline constexpr std::uint64_t max_reply_text = std::uint64_t{1} << 20;

enum class kind : std::uint64_t {
    // Requests. The text is an object's key. For a part, `source_size` and `modified` say which version.
    /// `rank` is alive, and the text says which call of its source is slow. The reply is `done`, with a `rank` that
    /// still works, or `unknown` with a lost `rank` once no other works. Its text is that of one of the node's ranks.
    heartbeat,
    read,    ///< `length` bytes at `offset`; with length 0, only the size and the time.
    recheck, ///< That range of `stamp` arrived damaged.
    hold,
    release,
    put,    ///< Publishes `size` bytes whose checksum is `stamp`. They follow once the node has said `done`.
    drop,   ///< Removes the published object, if it has `stamp`.
    locate, ///< Who has published it? The text of its home's reply lists the nodes that watch it.
    notice, ///< Tells the object's home that `rank` has. The reply is the notice that this replaces.
    forget, ///< Removes the notice if it has `stamp`, and replies with it.
    list,   ///< The published objects whose names follow the text.
    /// Which node keeps it? The reply is its notice, or `done` with that node. If none does, that is `rank`.
    place,
    unplace, ///< `rank` does not keep it after all.
    kept,    ///< `rank` keeps, from earlier jobs, the objects whose keys' checksums are the text.
    watch,   ///< `rank` must hear when it changes.
    changed, ///< It has changed, so what this node knows of it must be checked again.
    /// Uses a plain file of that `size` and time. The reply has its `stamp`, and is `stored` if the file is there,
    /// `done` if the asker is to write it, and `unknown` while another does.
    open_plain,
    wrote_plain,
    close_plain,
    // Replies.
    busy, ///< The real reply is still to come.
    done,
    unknown,
    failed,    ///< The text says why.
    elsewhere, ///< `rank` has published it.
    stored,    ///< The sums and blocks of the range follow, unless the flag `direct` was set.
    passed,    ///< It is not kept. Those of the range follow, as if it were an object whose stamp is `request`.
    chunked,   ///< Ask for its chunks.
};

namespace flag {
inline constexpr std::uint64_t direct = 1; ///< Send no stored bytes: the asker reads the file, or has it copied.
inline constexpr std::uint64_t published_only = 2; ///< Consult neither the source nor the notices.
inline constexpr std::uint64_t from_source = 4;    ///< The source was read for this; in a notice, the source has it.
inline constexpr std::uint64_t durable = 8;
inline constexpr std::uint64_t finished = 16; ///< The asker has called `close`; in a reply, all the node's ranks have.
/// The asker waits in its communicator; in a reply, one of the node's ranks does, where it should be closing.
inline constexpr std::uint64_t in_collective = 32;
inline constexpr std::uint64_t gave_up = 64; ///< That rank has left `close` without the others.
inline constexpr std::uint64_t claim = 128;  ///< In `place`: `rank` is to keep it, if no node does.
/// In `read`: copy the object from the node `rank`, where it has `stamp`, if there is room to spare.
inline constexpr std::uint64_t spare = 256;
inline constexpr std::uint64_t by_stamp = 512;   ///< In `read`: only the stored object with `stamp` will do.
inline constexpr std::uint64_t published = 1024; ///< In `stored`.
inline constexpr std::uint64_t leased = 2048; ///< In `watch`: what that node knows lapses unless the home confirms it.
} // namespace flag

struct header {
    job_token token = {}; ///< In requests only.
    peer::kind kind = kind::heartbeat;
    std::uint64_t flags = 0;
    std::uint64_t offset = 0;
    std::uint64_t length = 0;
    std::uint64_t size = 0;
    std::uint64_t source_size = 0; ///< As in `object_facts`.
    std::int64_t modified = 0;
    std::uint64_t stamp = 0;
    std::uint64_t rank = 0;
    std::uint64_t verified_as = 0; ///< As in `slot`.
    std::uint64_t sequence = 0;    ///< As in `object`.
    /// A request's number on its connection. A reply has its request's `sum` here, which covers the name and the range.
    std::uint64_t request = 0;
    std::uint64_t text_size = 0;
    std::uint64_t sum = 0;

    bool has(std::uint64_t any_of) const { return (flags & any_of) != 0; }
};

struct frame : header {
    frame(header const& head = {}, std::string words = {}) : header(head), text(std::move(words)) {}

    std::uint64_t version() const { return version_of(text, source_size, modified); }

    std::string text;
};

/// Whether a reply is the notice of an object that a node holds, and not of one that the source has.
inline bool is_published(header const& reply) { return reply.kind == kind::elsewhere && !reply.has(flag::from_source); }

inline std::uint64_t sum_of(header const& head, std::string_view text) {
    return checksum_of(std::as_bytes(std::span(&head, 1)).first(sizeof head - sizeof head.sum)) ^ checksum_of(text);
}

inline std::vector<std::byte> encode_frame(frame const& what, job_token const& token = {}) {
    header head = what;
    head.token = token;
    head.text_size = what.text.size();
    head.sum = sum_of(head, what.text);
    std::vector<std::byte> bytes(sizeof head + what.text.size());
    std::memcpy(bytes.data(), &head, sizeof head);
    what.text.copy(reinterpret_cast<char*>(bytes.data()) + sizeof head, what.text.size());
    return bytes;
}

/// Decides before anything is allocated for the request, and takes the same time for every wrong token.
inline bool is_acceptable(header const& request, job_token const& token) {
    return ((request.token[0] ^ token[0]) | (request.token[1] ^ token[1])) == 0 && request.kind < kind::busy &&
           request.text_size <= max_key_size && request.length <= max_request_size;
}

/// A read outside the object gets its size and no bytes, and the asker words the error.
inline bool carries_bytes(header const& request, std::uint64_t size) {
    return request.length != 0 && request.offset <= size && request.length <= size - request.offset;
}

} // namespace dataparallel::detail::peer
