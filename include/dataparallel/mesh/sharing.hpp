#pragma once

#include <dataparallel/mesh/groups.hpp>

#include <concepts>
#include <exception>
#include <string>
#include <string_view>
#include <type_traits>

namespace dataparallel {

/// The ranks that one loader feeds: its owner and the owner's tensor-parallel peers, and with `one_per_cp_group` its
/// context-parallel peers too.
class sharing_group {
public:
    /// Collective over the whole job, ranks that need no data included.
    template <communicator C>
    sharing_group(C&& comm, mesh const& shape)
        : peers_(subgroup(comm, shape, shape.sharing_axes())),
          owner_(shape.rank_at(shape.sharing_axes(), 0)),
          needs_data_(shape.needs_data()) {}

    /// Collective within the group: one broadcast. The owner calls `load(item)`, which fills `item` and returns true,
    /// or returns false at the end of the data. Every rank then has the item and returns the same.
    /// If `load` throws, the owner rethrows that, and its peers throw its message as `run_together` would; the group
    /// stays usable. Items are read into `item`, so its memory serves again.
    template <detail::travels Item, std::predicate<Item&> Load>
    [[nodiscard]] bool next(Item& item, Load&& load) {
        if (!needs_data_)
            detail::fail<config_error>("sharing_group: with end_stages_only this pipeline stage gets no data; "
                                       "call next only where mesh.needs_data()");
        if (peers_.size() == 1) return load(item);
        if (group() != nullptr) group()->require_usable();
        constexpr std::uint64_t signature = detail::digest_of("shared", detail::signature_of<Item>());
        if (peers_.rank() != 0) {
            exchange(signature);
            return receive(item);
        }
        bool loaded = false;
        try {
            loaded = load(item);
            wire_.bytes.assign(1, loaded ? has_item : has_ended);
            if (loaded) wire_(item);
        } catch (...) {
            send_failure(signature);
            throw;
        }
        exchange(signature);
        return loaded;
    }

    /// The group, with the owner as rank 0. Peers wait for an item within its deadline.
    any_communicator& peers() { return peers_; }

private:
    // The first byte of a message. A failure's kind and text follow it.
    static constexpr char has_item = 'i';
    static constexpr char has_ended = 'e';
    static constexpr char has_failed = 'f';

    detail::group_state* group() const { return detail::channel_of(peers_).group(); }

    void exchange(std::uint64_t signature) {
        auto const room = [this] { return detail::writable_bytes(wire_.bytes); };
        detail::broadcast_uneven(detail::channel_of(peers_), {.kind = collective::broadcast, .signature = signature},
                                 room(), false, [&](std::size_t length) {
                                     wire_.bytes.resize(length);
                                     return room();
                                 });
    }

    void send_failure(std::uint64_t signature) {
        auto const failure = std::current_exception();
        wire_.bytes = detail::message(has_failed, static_cast<char>(detail::carried_errors::of(failure)),
                                      detail::attributed_text(failure, group(), owner_));
        try {
            exchange(signature);
        } catch (comm_error const&) { // NOLINT(bugprone-empty-catch): the loader's failure came first, and is thrown
        }
    }

    template <class Item>
    bool receive(Item& item) {
        std::string_view const bytes = wire_.bytes;
        if (bytes.starts_with(has_ended)) return false;
        if (bytes.starts_with(has_failed) && bytes.size() >= 2) {
            std::string const text(bytes.substr(2));
            if (group() != nullptr) group()->remember_attributed(text);
            detail::carried_errors::raise(static_cast<std::uint8_t>(bytes[1]), text);
        }
        if (!bytes.starts_with(has_item))
            detail::fail<comm_error>("the message from rank ", owner_, " is corrupt: it is no item, end or failure");
        detail::object_reader archive(bytes.substr(1), owner_);
        archive(item);
        archive.expect_end();
        return true;
    }

    any_communicator peers_;
    int owner_;
    bool needs_data_;
    detail::object_writer wire_;
};

} // namespace dataparallel
