#pragma once

#include <dataparallel/comm/detail/archive.hpp>
#include <dataparallel/peer/detail/frame.hpp>

#include <map>
#include <unordered_map>

namespace dataparallel::detail::peer {

/// The nodes that answer for a name without asking its home each time.
struct watchers {
    std::vector<std::uint64_t> lasting; ///< They go on until they hear of a change.
    std::vector<std::uint64_t> leased;  ///< They stop by themselves; see `flag::leased`.

    void serialize(auto& archive) { archive(lasting, leased); }
};

/// What a node knows about the names whose home it is: who has published them, and which nodes keep copies. Nodes are
/// named by their serving ranks. Any thread may call it.
class home_table {
public:
    /// Of the kind `elsewhere`, or `unknown`.
    header notice_of(std::string const& name) const {
        std::scoped_lock const lock(mutex_);
        auto const found = notices_.find(name);
        return found == notices_.end() ? header{.kind = kind::unknown} : found->second.latest;
    }

    /// The notice, with the watchers as its text.
    frame locate(std::string const& name) const {
        auto const notice = notice_of(name);
        std::scoped_lock const lock(mutex_);
        auto const found = copies_.find(checksum_of(name));
        return {notice, found == copies_.end() ? std::string() : encode(found->second.watching)};
    }

    frame replace_notice(frame const& request) {
        std::scoped_lock const lock(mutex_);
        auto& known = notices_[request.text];
        if (!request.has(flag::from_source)) {
            // Two ranks of a node published at once, and this is the version that the other has replaced there.
            if (request.sequence < known.sequences[request.rank]) return header{.kind = kind::unknown};
            known.sequences[request.rank] = request.sequence;
        }
        header const old = std::exchange<header, header const&>(known.latest, request);
        known.latest.kind = kind::elsewhere;
        return old;
    }

    frame forget(frame const& request) {
        std::scoped_lock const lock(mutex_);
        auto const found = notices_.find(request.text);
        if (found == notices_.end() || found->second.latest.stamp != request.stamp)
            return header{.kind = kind::unknown};
        if (is_published(found->second.latest)) copies_.erase(checksum_of(request.text));
        return notices_.extract(found).mapped().latest;
    }

    frame place(frame const& request) {
        if (auto const notice = notice_of(request.text); is_published(notice)) return notice;
        std::uint64_t const digest = checksum_of(request.text);
        std::scoped_lock const lock(mutex_);
        if (!request.has(flag::claim) && !copies_.contains(digest))
            return header{.kind = kind::done, .rank = request.rank};
        auto& known = copies_[digest];
        if (known.keepers.empty() && request.has(flag::claim)) known.keepers.push_back(request.rank);
        bool const as_asked = known.keepers.empty() || std::ranges::count(known.keepers, request.rank) != 0;
        std::uint64_t const keeper = as_asked ? request.rank : known.keepers.front();
        add_once(known.watching.lasting, keeper);
        return header{.kind = kind::done, .rank = keeper};
    }

    void unplace(frame const& request) {
        std::scoped_lock const lock(mutex_);
        if (auto const found = copies_.find(checksum_of(request.text)); found != copies_.end())
            std::erase(found->second.keepers, request.rank);
    }

    void watch(frame const& request) {
        std::scoped_lock const lock(mutex_);
        auto& known = copies_[checksum_of(request.text)].watching;
        add_once(request.has(flag::leased) ? known.leased : known.lasting, request.rank);
    }

    void note_kept(frame const& request) {
        std::vector<std::uint64_t> digests(request.text.size() / sizeof(std::uint64_t));
        request.text.copy(reinterpret_cast<char*>(digests.data()), bytes_in(digests).size());
        std::scoped_lock const lock(mutex_);
        for (auto const digest : digests) add_once(copies_[digest].keepers, request.rank);
    }

private:
    struct notices {
        header latest{.kind = kind::unknown};
        std::map<std::uint64_t, std::uint64_t> sequences; ///< The last that was heard of from each holder.
    };

    struct copies {
        std::vector<std::uint64_t> keepers; ///< Under `first_reader`. Only earlier jobs leave more than one.
        watchers watching;
    };

    static void add_once(std::vector<std::uint64_t>& nodes, std::uint64_t node) {
        if (std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    }

    mutable std::mutex mutex_;
    std::unordered_map<std::string, notices> notices_;
    /// By the key's checksum. Two keys that share one are only kept on the same node.
    std::unordered_map<std::uint64_t, copies> copies_;
};

} // namespace dataparallel::detail::peer
