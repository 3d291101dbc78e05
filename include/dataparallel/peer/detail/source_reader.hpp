#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/peer/detail/context.hpp>
#include <dataparallel/peer/detail/single_flight.hpp>
#include <dataparallel/storage/any_storage.hpp>

#include <list>
#include <optional>
#include <unordered_map>

namespace dataparallel::detail::peer {

using shared_bytes = std::shared_ptr<std::vector<std::byte> const>;

[[noreturn]] inline void report_change(std::string_view name) {
    fail<storage_error>("peer_cache: '", name, "' changed while it was read; read it again");
}

/// The source as one rank sees it: counted, and decoded if the user wishes. The cache calls the user's code only here.
class source_reader {
public:
    source_reader(context& shared, any_storage source)
        : shared_(shared), source_(std::move(source)), flights_(shared) {}

    /// For the reader of a forked child.
    any_storage const& source() const { return source_; }
    bool decodes() const { return static_cast<bool>(shared_.options.decode); }

    /// Says what the oldest call of the source or the decoder is doing, such as "reading 'a' for 5 ms". Empty if none
    /// that began by that time still runs.
    std::string oldest_call(clock::time_point begun_by = clock::time_point::max()) const {
        std::scoped_lock const lock(mutex_);
        if (running_.empty() || running_.front().since > begun_by) return {};
        auto const& oldest = running_.front();
        auto const time = std::chrono::duration_cast<std::chrono::milliseconds>(clock::now() - oldest.since);
        return message(oldest.verb, " '", oldest.name, "' for ", time.count(), " ms");
    }

    std::vector<file_info> list(std::string_view folder) const {
        std::vector<file_info> files;
        track("listing", folder, [&] { files = source_.list(folder); });
        return files;
    }

    /// The source's account of a file, under the name that was asked for.
    file_info stat(std::string const& name) const {
        file_info info;
        track("examining", name, [&] { info = source_.stat(name); });
        info.name = name;
        return info;
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        track("reading", name, [&] { source_.read(name, offset, out); });
        shared_.tally(&peer_cache_stats::fetched, out.size());
    }

    /// Call it after reading a file whose bytes will be kept: new bytes under the old time would pass for the old file.
    void require_unchanged(file_info const& info) const {
        if (auto const now = stat(info.name); now.size != info.size || now.modified != info.modified)
            report_change(info.name);
    }

    /// Decodes a file, of whose result the caller will use `wanted` bytes. The last few results stay in memory until
    /// they have been read through, so that an object with no place on disk is decoded once for its size and its bytes.
    shared_bytes decoded(file_info const& info, std::uint64_t wanted) {
        auto const joined = flights_.run(info.name, [&] { return recall_or_decode(info); });
        auto bytes = joined ? *joined : recall_or_decode(info);
        std::scoped_lock const lock(mutex_);
        auto const at = std::ranges::find(recent_, bytes, &result::bytes);
        if (at == recent_.end()) return bytes;
        at->used += wanted;
        if (at->used >= bytes->size()) recent_.erase(at);
        return bytes;
    }

    /// The size that readers see, if it is known without decoding. Formats ask for it after every read.
    std::optional<std::uint64_t> known_size(file_info const& info) const {
        if (!decodes()) return info.size;
        std::scoped_lock const lock(mutex_);
        auto const found = sizes_.find(identity_of(info));
        return found == sizes_.end() ? std::nullopt : std::optional(found->second);
    }

    void forget(shared_bytes const& bytes) {
        std::scoped_lock const lock(mutex_);
        recent_.remove_if([&](result const& kept) { return kept.bytes == bytes; });
    }

private:
    struct result {
        file_info info;
        shared_bytes bytes;
        std::uint64_t used = 0;
    };

    struct running_call {
        std::string_view verb;
        std::string_view name;
        clock::time_point since;
    };

    static constexpr std::size_t max_sizes = std::size_t{1} << 22;

    /// Once the cache stops no call begins, and the result of one that was left behind is not used.
    template <class Call>
    void track(std::string_view verb, std::string_view name, Call const& call) const {
        std::unique_lock lock(mutex_);
        shared_.require_running();
        auto const noted = running_.insert(running_.end(), {verb, name, clock::now()});
        lock.unlock();
        std::exception_ptr failure;
        try {
            call();
        } catch (...) {
            failure = std::current_exception();
        }
        lock.lock();
        running_.erase(noted);
        if (failure) std::rethrow_exception(failure);
        shared_.require_running();
    }

    static std::uint64_t identity_of(file_info const& info) {
        return digest_of(info.name, info.size, static_cast<std::uint64_t>(info.modified));
    }

    shared_bytes recall_or_decode(file_info const& info) {
        std::unique_lock lock(mutex_);
        if (auto const at = std::ranges::find(recent_, info, &result::info); at != recent_.end()) return at->bytes;
        lock.unlock();
        std::vector<std::byte> stored(info.size);
        read(info.name, 0, stored);
        require_unchanged(info);
        auto bytes = std::make_shared<std::vector<std::byte>>();
        track("decoding", info.name, [&] { *bytes = shared_.options.decode(info.name, stored); });
        lock.lock();
        if (recent_.size() >= shared_.options.max_transfers.value()) recent_.pop_front();
        recent_.push_back({info, bytes});
        if (sizes_.size() < max_sizes) sizes_[identity_of(info)] = bytes->size();
        return bytes;
    }

    context& shared_;
    any_storage source_;
    single_flight<std::string, shared_bytes> flights_;
    mutable std::mutex mutex_;
    mutable std::list<running_call> running_; // The oldest first.
    std::list<result> recent_;
    std::unordered_map<std::uint64_t, std::uint64_t> sizes_;
};

} // namespace dataparallel::detail::peer
