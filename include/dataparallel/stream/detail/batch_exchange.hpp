#pragma once

// Moves a step's batches from the ranks that read them to those that have room.

#include <dataparallel/comm/all_to_all.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/stream/detail/listed_batches.hpp>
#include <dataparallel/stream/detail/window_batches.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

struct batch_transfer {
    std::size_t from = 0;
    std::size_t batch = 0; ///< Among those that `from` holds.
    std::size_t to = 0;
};

/// How many of a step's batches a rank gets, as under `deal`.
inline std::uint64_t batches_for(std::uint64_t rank, std::uint64_t ranks, std::uint64_t batches) {
    return batches / ranks + (rank < batches % ranks ? 1 : 0);
}

/// The fewest transfers after which each rank has its number of batches. A rank that is to have none gets a copy, to
/// repeat as filler. `held` says how many each has read, at least one in all.
inline std::vector<batch_transfer> transfers_for(std::vector<std::uint64_t> const& held) {
    std::uint64_t const batches = std::accumulate(held.begin(), held.end(), std::uint64_t{0});
    auto const due = [&](std::size_t rank) { return batches_for(rank, held.size(), batches); };
    std::vector<batch_transfer> transfers;
    for (std::size_t from = 0; from < held.size(); ++from)
        for (std::uint64_t batch = due(from); batch < held[from]; ++batch) transfers.push_back({from, batch, 0});
    auto next = transfers.begin();
    for (std::size_t to = 0; to < held.size(); ++to)
        for (std::uint64_t has = held[to]; has < due(to); ++has) next++->to = to;
    std::size_t from = 0;
    for (std::size_t to = batches; to < held.size(); ++to) {
        do from = (from + 1) % held.size();
        while (held[from] == 0);
        transfers.push_back({from, 0, to});
    }
    return transfers;
}

struct sent_batch {
    std::vector<std::string> records;
    /// For each record its origin's part and record, and its piece's offset and length.
    std::vector<std::array<std::uint64_t, 4>> pieces;
    bool cuts_samples = false;

    void serialize(auto& archive) { archive(records, pieces, cuts_samples); }
};

inline sent_batch to_send(window_batch const& batch, erased_stream_source const& source) {
    batch_view const view = batch.view();
    sent_batch sent{{}, {}, view.cuts_samples()};
    for (piece const& part : pieces_of(view)) {
        stream_origin const origin = batch.window->origins[part.sample];
        sent.records.push_back(source.to_bytes(batch.window->records.get(), part.sample));
        sent.pieces.push_back({origin.part, origin.record, part.offset, part.length});
    }
    return sent;
}

/// The batch in a window of its own.
inline window_batch as_received(sent_batch const& sent, int sender, erased_stream_source const& source,
                                batch_context const& like) {
    std::vector<stream_origin> origins;
    std::vector<std::vector<piece>> batches(1);
    for (auto const& [part, record, offset, length] : sent.pieces) {
        batches[0].push_back({origins.size(), offset, length});
        origins.push_back({part, record});
    }
    return {std::make_shared<stream_window>(stream_window{source.from_bytes(sent.records, sender), std::move(origins),
                                                          plan(listed_state(batches, like, sent.cuts_samples))})};
}

/// Collective. Returns the batches that this rank is sent.
inline std::vector<window_batch> exchange_batches(any_communicator& comm, std::vector<batch_transfer> const& transfers,
                                                  std::vector<window_batch> const& held,
                                                  erased_stream_source const& source, batch_context const& like) {
    return run_together(comm, [&] {
        auto const rank = static_cast<std::size_t>(comm.rank());
        std::vector<std::vector<sent_batch>> outgoing(static_cast<std::size_t>(comm.size()));
        for (batch_transfer const& transfer : transfers)
            if (transfer.from == rank) outgoing[transfer.to].push_back(to_send(held[transfer.batch], source));
        std::vector<window_batch> received;
        int sender = 0;
        for (auto const& from_one : all_to_all(comm, outgoing)) {
            for (sent_batch const& sent : from_one) received.push_back(as_received(sent, sender, source, like));
            ++sender;
        }
        return received;
    });
}

} // namespace dataparallel::detail
