#pragma once

#include <dataparallel/comm/detail/bulk_copy.hpp>
#include <dataparallel/comm/detail/parts.hpp>
#include <dataparallel/comm/detail/shm_lockstep.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/core/data_shard.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>

#include <chrono>
#include <memory>
#include <string>
#include <utility>

namespace dataparallel {

/// Which job a process joins, and as which rank.
struct shm_communicator_options {
    /// Processes of one user that give the same name form a job. Up to 200 bytes, with no `/`.
    std::string name = {};
    /// This process's number, from 0.
    count rank = 0;
    /// The processes of the job; at most 1,024.
    count ranks = 1;
    /// The longest wait for another rank, to join or in a collective.
    std::chrono::milliseconds timeout = std::chrono::minutes(10);
    /// Each rank's share of the segment, through which larger payloads pass in parts. A multiple of 128.
    count buffer_bytes = 256 << 10;
};

namespace detail {

inline void check_shm_options(shm_communicator_options const& options) {
    constexpr std::size_t longest_name = 200;
    constexpr int max_ranks = 1024;
    constexpr int max_buffer_bytes = 1 << 30;
    if (options.name.empty() || options.name.size() > longest_name ||
        options.name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
        fail<config_error>("shm: name is \"", options.name.substr(0, longest_name + 1).c_str(), "\"; give 1 to ",
                           longest_name, " bytes with no '/' or NUL");
    check_shard({options.rank, options.ranks}, "shm");
    if (options.ranks > max_ranks) fail<config_error>("shm: ranks is ", options.ranks, "; the limit is ", max_ranks);
    if (options.timeout.count() <= 0)
        fail<config_error>("shm: timeout is ", options.timeout.count(), " ms; it must be positive");
    if (options.buffer_bytes == 0 || options.buffer_bytes > max_buffer_bytes || options.buffer_bytes % line_pair != 0)
        fail<config_error>("shm: buffer_bytes is ", options.buffer_bytes, "; it must be a multiple of ", line_pair,
                           ", from that to ", max_buffer_bytes);
}

} // namespace detail

/// Joins processes of one Linux machine through shared memory, whatever started them and in any order.
/// Once a rank has died, left or missed the deadline, every call throws on every rank; make a new communicator.
class shm_communicator {
public:
    static constexpr comm_refinements refinements{
        .broadcast = true, .gather = true, .all_reduce = true, .subgroup = true, .deadline = true, .all_to_all = true};

    /// Collective: returns once all ranks have joined.
    explicit shm_communicator(shm_communicator_options const& options) : shm_communicator(join(options), options.rank) {
        try {
            sync_->step();
        } catch (...) {
            sync_->segment()->give_up_name();
            throw;
        }
        sync_->segment()->give_up_name();
    }

    int rank() const { return static_cast<int>(rank_); }
    int size() const { return static_cast<int>(ranks_); }

    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        detail::check_gather_room(mine, all, size());
        if (mine.size() > lockstep::max_payload) return gather(mine, all, 0);
        if (!sync_->step(static_cast<std::uint16_t>(mine.size()), mine)) refuse_sizes();
        for (std::size_t rank = 0; rank < ranks_; ++rank)
            lockstep::copy_payload(all.data() + rank * mine.size(), sync_->payload_of(rank), mine.size());
    }

    // The refinements. Use them through the free functions, which check their arguments.

    bool suspend_deadline(bool suspended) { return std::exchange(sync_->deadline_suspended, suspended); }

    void gather(std::span<std::byte const> mine, std::span<std::byte> all, int /*root*/) {
        std::uint64_t const total = mine.size();
        for (std::size_t done = 0; done < total; done += slot_bytes_) {
            std::size_t const bytes = std::min(slot_bytes_, total - done);
            std::byte* const slots = sync_->next_slots();
            std::memcpy(slots + rank_ * slot_bytes_, mine.data() + done, bytes);
            bool agreed = sync_->step(long_payload, std::as_bytes(std::span(&total, 1)));
            for (std::size_t rank = 0; rank < ranks_; ++rank) agreed = agreed && size_sent_by(rank) == total;
            if (!agreed) refuse_sizes();
            for (std::size_t rank = 0; rank < ranks_ && !all.empty(); ++rank)
                std::memcpy(all.data() + rank * total + done, slots + rank * slot_bytes_, bytes);
        }
    }

    /// The root writes each part while the others read the one before.
    void broadcast(std::span<std::byte> data, int root) {
        using detail::copy_route;
        constexpr std::size_t outgrows_caches = std::size_t{2} << 20;
        constexpr std::size_t longest_part = std::size_t{512} << 10;
        bool const sends = rank() == root;
        bool const chooses = sends && data.size() >= outgrows_caches;
        auto const route = chooses ? routes_.next() : copy_route::cached;
        std::size_t const part = std::min(ranks_ * slot_bytes_, longest_part);
        auto const start = std::chrono::steady_clock::now();
        for (std::size_t done = 0; done < data.size() && ranks_ > 1; done += part) {
            std::size_t const bytes = std::min(part, data.size() - done);
            std::byte* const slot = sync_->next_slots();
            if (sends) detail::copy_bulk(slot, data.data() + done, bytes, route == copy_route::all_stream);
            sync_->step(static_cast<std::uint16_t>(route));
            if (!sends)
                detail::copy_bulk(data.data() + done, slot, bytes, sync_->tag_of(static_cast<std::size_t>(root)) != 0);
        }
        if (chooses) routes_.record(route, std::chrono::steady_clock::now() - start, data.size());
    }

    void all_reduce(std::span<std::byte> data, reduction const& how) {
        constexpr std::size_t small = 4096;
        if (ranks_ == 1) return;
        if (data.size() <= std::min(small, slot_bytes_)) return reduce_in_one_step(data, how);
        for (std::size_t done = 0; done < data.size(); done += ranks_ * slot_bytes_)
            reduce_in_turns(data.subspan(done, std::min(ranks_ * slot_bytes_, data.size() - done)), how);
    }

    void all_to_all(detail::sent_parts to, detail::received_parts from, std::uint64_t /*longest*/) {
        if (std::exchange(first_chunk_, {}) != std::pair(to.data(), sync_->steps())) {
            streams_.start(rank_, to, cache_line);
            send_chunk(0);
        }
        std::uint64_t end = 0;
        for (std::uint64_t position = 0;;) {
            std::byte* const slots = sync_->next_slots();
            for (std::size_t rank = 0; rank < ranks_; ++rank) {
                auto const chunk = chunk_of(rank, slots);
                if (position == 0) end = std::max(end, detail::part_streams::size_in(chunk.data()));
                streams_.read(rank, position, chunk, from[rank]);
            }
            ++chunks_;
            position += slot_bytes_;
            if (position >= end) return;
            send_chunk(position);
        }
    }

    /// The first member adds the group's area to the job's segment. If that fails for any group, all ranks throw.
    shm_communicator subgroup(std::span<int const> members) {
        auto const& segment = sync_->segment();
        std::size_t const bytes = detail::shm_shape{members.size(), slot_bytes_}.group_bytes();
        std::uint64_t added = 0;
        lockstep::area area;
        try {
            run_together(*this, [&] { added = members.front() == rank() ? segment->add_area(bytes) : 0; });
            area.offset = dataparallel::all_gather(*this, added)[static_cast<std::size_t>(members.front())];
            run_together(*this, [&] { area.region = segment->map_area(area.offset, bytes); });
        } catch (detail::rank_lost const&) {
            throw; // Another member may have gone on to use the area.
        } catch (...) {
            if (added != 0) segment->free_area(added, bytes);
            throw;
        }
        auto const place = static_cast<std::size_t>(std::ranges::find(members, rank()) - members.begin());
        return {std::make_shared<lockstep>(sync_->next_subgroup(members), place, segment, std::move(area)), place};
    }

private:
    friend struct detail::group_access;
    using lockstep = detail::shm_lockstep;
    static constexpr std::uint16_t long_payload = lockstep::max_payload + 1;
    static constexpr std::size_t cache_line = 64;

    shm_communicator(std::shared_ptr<lockstep> group, std::size_t place)
        : sync_(std::move(group)),
          rank_(place),
          ranks_(sync_->job_ranks().size()),
          slot_bytes_(sync_->segment()->view().shape().slot_bytes) {}

    static std::shared_ptr<lockstep> join(shm_communicator_options const& options) {
        detail::check_shm_options(options);
        auto segment = std::make_shared<detail::shm_segment>(
            options.name, options.rank, detail::shm_shape{options.ranks, options.buffer_bytes / 2}, options.timeout);
        return std::make_shared<lockstep>(lockstep::whole_job(options.ranks), options.rank, std::move(segment),
                                          lockstep::area());
    }

    lockstep* shared_state() const { return sync_.get(); }

    /// The slots of a set rotate, so that a rank writes what it has last read, which is still in its core's cache.
    std::span<std::byte> chunk_of(std::size_t rank, std::byte* slots) const {
        return {slots + (rank + chunks_ / 2) % ranks_ * slot_bytes_, slot_bytes_};
    }

    void send_chunk(std::uint64_t position) {
        streams_.write(position, chunk_of(rank_, sync_->coming_slots()));
        if (!sync_->step()) refuse_sizes();
    }

    /// Saves the `all_to_all` of these parts a step, if it comes right after the next one.
    void write_first_chunk(detail::sent_parts to) {
        streams_.start(rank_, to, cache_line);
        streams_.write(0, chunk_of(rank_, sync_->coming_slots()));
        first_chunk_ = {to.data(), sync_->steps() + 1};
    }

    void reduce_in_one_step(std::span<std::byte> data, reduction const& how) {
        std::byte* const slots = sync_->next_slots();
        std::memcpy(slots + rank_ * slot_bytes_, data.data(), data.size());
        sync_->step();
        for (std::size_t rank = 1; rank < ranks_; ++rank)
            how.combine(data.data(), rank == 1 ? slots : data.data(), slots + rank * slot_bytes_, data.size());
    }

    /// Cuts `data` into a slice for each slot. In each turn every rank adds to another slot, so the order of the terms
    /// is fixed, and each byte of `data` is read once and written once.
    void reduce_in_turns(std::span<std::byte> data, reduction const& how) {
        std::size_t const width = detail::round_up(detail::ceil_div(data.size(), ranks_), 64);
        std::byte* const slots = sync_->next_slots();
        auto const slice = [&](std::size_t turn) {
            std::size_t const first = std::min((rank_ + turn) % ranks_ * width, data.size());
            return std::tuple(slots + first, data.data() + first, std::min(width, data.size() - first));
        };
        for (std::size_t turn = 0; turn < ranks_; ++turn) {
            auto const [total, mine, bytes] = slice(turn);
            if (turn == 0)
                std::memcpy(total, mine, bytes);
            else
                how.combine(total, total, mine, bytes);
            sync_->step();
        }
        for (std::size_t turn = ranks_; turn-- > 0;) { // what this rank touched last is still in its cache
            auto const [total, mine, bytes] = slice(turn);
            std::memcpy(mine, total, bytes);
        }
    }

    std::uint64_t size_sent_by(std::size_t rank) const {
        std::uint64_t bytes = sync_->tag_of(rank);
        if (bytes == long_payload) std::memcpy(&bytes, sync_->payload_of(rank), sizeof bytes);
        return bytes;
    }

    [[noreturn, gnu::cold]] void refuse_sizes() {
        std::vector<std::string> sizes(ranks_);
        for (std::size_t rank = 0; rank < ranks_; ++rank) sizes[rank] = detail::message(size_sent_by(rank), " bytes");
        sync_->break_group(sync_->segment()->who() + "all_gather: sizes differ: " +
                               detail::contrast(sizes, "sends", "send", sync_->job_ranks()),
                           false);
    }

    detail::group_handle<lockstep> sync_;
    std::size_t rank_;
    std::size_t ranks_;
    std::size_t slot_bytes_;
    detail::route_chooser routes_;
    detail::part_streams streams_;
    std::size_t chunks_ = 0; ///< that all ranks have sent
    /// The parts whose first chunk is written, and the step after which all can read it.
    std::pair<std::span<std::byte const> const*, std::uint32_t> first_chunk_{};
};

} // namespace dataparallel
