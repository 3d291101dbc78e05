#pragma once

#include <dataparallel/comm/detail/wording.hpp>
#include <dataparallel/peer/detail/link.hpp>
#include <dataparallel/peer/detail/node.hpp>

#include <optional>

namespace dataparallel::detail::peer {

/// One accepted connection. The server's thread reads a request, then a worker answers it.
class session {
public:
    template <class Accept>
    session(context const& shared, asio::io_context& io, tcp protocol, Accept const& accept)
        : link_(shared, io, protocol, accept) {}

    connected_socket& socket() { return link_.socket(); }

    /// Tells the asker that this node is alive, unless a reply is on its way. It never waits.
    void send_busy() {
        std::scoped_lock const lock(mutex_);
        if (!replying_) send_at_once(header{.kind = kind::busy});
    }

    /// Fails only if the asker has gone, or has let its buffers fill. Part of a frame fails the asker's checksum.
    bool send_at_once(frame const& what) {
        auto const bytes = encode_reply(what);
        return ::send(socket().native_handle(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
    }

    void begin_work() { set_replying(false); }

    /// Returns whether the connection can take another request.
    bool answer(node& served) noexcept {
        try {
            try {
                dispatch(served);
                return true;
            } catch (link_error const&) {
                throw;
            } catch (...) {
                if (replying_) throw;
                reply({{.kind = kind::failed}, what_of(std::current_exception()).substr(0, max_name_size)});
                return true;
            }
        } catch (...) {
            return false;
        }
    }

    // These belong to the server's thread, but for `request` while `working`.
    frame request;
    bool trusted = false;
    bool working = false;
    clock::time_point idle_since = clock::now();

private:
    std::vector<std::byte> encode_reply(frame what) const {
        what.request = request.sum;
        return encode_frame(what);
    }

    void set_replying(bool replying) {
        std::scoped_lock const lock(mutex_);
        replying_ = replying;
    }

    void reply(frame const& what, bool more = false) {
        set_replying(true);
        link_.send(encode_reply(what), more);
    }

    void dispatch(node& served) {
        if (request.kind == kind::read) return answer_read(served);
        if (request.kind != kind::put) return reply(served.answer(request));
        reply(served.put(request, [this](object_writer& out) { receive_content(out); }));
    }

    void answer_read(node& served) {
        auto const found = served.open(request);
        if (!found.passed.empty()) {
            std::vector<std::uint64_t> sums;
            add_sums(sums, found.passed, request.sum);
            reply(found.reply, true);
            link_.send(bytes_in(sums), true);
            return link_.send(found.passed);
        }
        if (!found.stored || request.has(flag::direct) || !carries_bytes(request, found.stored->size))
            return reply(found.reply);
        try {
            auto const in = served.store().open(*found.stored);
            block_range const range(found.stored->size, request.offset, request.length);
            auto sums = in.sums(range);
            reply(found.reply, true);
            link_.send(bytes_in(sums), true);
            link_.send_file(in.descriptor(), range.begin, range.end - range.begin);
        } catch (damage_error const&) {
            served.discard_damaged(*found.stored);
            // The asker tries again, as it does after a wrong checksum.
            reply(header{.kind = kind::unknown});
        }
    }

    /// Takes all that was promised even if the disk fails, so that the asker gets to hear why.
    void receive_content(object_writer& out) {
        reply(header{.kind = kind::done});
        std::exception_ptr refusal;
        std::vector<std::byte> piece;
        checksum sum;
        for (std::uint64_t left = request.size; left > 0; left -= piece.size()) {
            piece.resize(std::min<std::uint64_t>(left, slice_size));
            link_.receive(piece);
            sum.add(piece);
            try {
                if (!refusal) out.append(piece);
            } catch (disk_error const&) {
                refusal = std::current_exception();
            }
        }
        begin_work();
        if (refusal) std::rethrow_exception(refusal);
        if (sum.value() != request.stamp) fail<link_error>("the content fails its checksum");
    }

    link link_;
    std::mutex mutex_;
    bool replying_ = true;
};

} // namespace dataparallel::detail::peer
