#pragma once

#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/search.hpp>
#include <dataparallel/records/detail/record_parts.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// The records of several sources, end to end. The sources must outlive it.
template <record_source Source>
class joined_records {
    /// One block for each source that a read touches.
    template <class Block>
    struct mixed_block {
        std::vector<Block> blocks;
        std::vector<std::pair<std::size_t, std::size_t>> places; // Each record's block, and its place there.

        record_t<Source> operator[](std::size_t k) const { return blocks[places[k].first][places[k].second]; }
    };

public:
    void add(Source const& source) {
        sources_.push_back(&source);
        firsts_.push_back(checked_add(firsts_.back(), source.size(), "the number of records"));
    }

    index first_of(std::size_t source) const { return firsts_[source]; }

    std::uint64_t size() const { return firsts_.back(); }

    record_origin origin(index record) const {
        std::size_t const which = source_of(record);
        return sources_[which]->origin(record - firsts_[which]);
    }

    std::uint64_t bytes(record_run run) const {
        std::uint64_t sum = 0;
        for_each_source(run, [&](std::size_t which, record_run within) { sum += sources_[which]->bytes(within); });
        return sum;
    }

    record_run unit(index record) const {
        std::size_t const which = source_of(record);
        record_run const within = sources_[which]->unit(record - firsts_[which]);
        return {firsts_[which] + within.first, within.size};
    }

    block_list<block_t<Source>> read(record_run run) const {
        block_list<block_t<Source>> blocks;
        for_each_source(
            run, [&](std::size_t which, record_run within) { blocks.add(sources_[which]->read(within), within.size); });
        return blocks;
    }

    auto read_runs(std::span<record_run const> runs) const
        requires reads_runs<Source>
    {
        std::vector<request<record_run>> requests;
        requests.reserve(runs.size());
        std::size_t place = 0;
        for (record_run const run : runs)
            for_each_source(run, [&](std::size_t which, record_run within) {
                requests.push_back({which, std::exchange(place, place + within.size), within.size, within});
            });
        return read_by_source(requests, place, [](Source const& from, auto some) { return from.read_runs(some); });
    }

    auto read_parts(std::span<piece const> parts) const
        requires reads_parts<Source>
    {
        auto requests = requests_for(parts);
        return read_by_source(requests, parts.size(),
                              [](Source const& from, auto some) { return from.read_parts(some); });
    }

    std::uint64_t part_bytes(piece part) const {
        std::size_t const which = source_of(part.sample);
        return bytes_for_part(*sources_[which], {part.sample - firsts_[which], part.offset, part.length});
    }

    bool reads_are_views() const {
        return std::ranges::all_of(sources_, [](Source const* source) { return gives_views(*source); });
    }

    std::vector<record_run> single_reads() const { return join_runs(read_singly<Source>); }
    std::vector<record_run> costly_units() const { return join_runs(costly_units_of<Source>); }

    bool advise(std::span<piece const> parts) const {
        auto requests = requests_for(parts);
        bool all_take_it = true;
        for_each_group(requests, [&](auto group, std::span<piece const> some) {
            all_take_it = give_advice(*sources_[group.front().source], some) && all_take_it;
        });
        return all_take_it;
    }

private:
    template <class Item>
    struct request {
        std::size_t source;
        std::size_t place; // Of its first record, in the block.
        std::size_t records;
        Item item;
    };

    std::vector<record_run> join_runs(std::vector<record_run> (&runs_of)(Source const&)) const {
        std::vector<record_run> all;
        for (std::size_t which = 0; which < sources_.size(); ++which)
            for (record_run const run : runs_of(*sources_[which]))
                all.push_back({firsts_[which] + run.first, run.size});
        return all;
    }

    std::size_t source_of(index record) const {
        if (record >= size()) fail<data_error>("blended_records: there is no record ", record, " among ", size());
        return segment_of(firsts_, record);
    }

    template <class Visit>
    void for_each_source(record_run run, Visit const& visit) const {
        for (index record = run.first; record < run.end();) {
            std::size_t const which = source_of(record);
            index const end = std::min(run.end(), firsts_[which + 1]);
            visit(which, record_run{record - firsts_[which], end - record});
            record = end;
        }
    }

    std::vector<request<piece>> requests_for(std::span<piece const> parts) const {
        std::vector<request<piece>> requests;
        requests.reserve(parts.size());
        for (piece const& part : parts) {
            std::size_t const which = source_of(part.sample);
            requests.push_back({which, requests.size(), 1, {part.sample - firsts_[which], part.offset, part.length}});
        }
        return requests;
    }

    /// Calls `visit(requests, their items)` once for each source.
    template <class Item, class Visit>
    static void for_each_group(std::vector<request<Item>>& requests, Visit const& visit) {
        std::ranges::sort(requests, {}, [](auto const& each) { return std::pair(each.source, each.place); });
        std::vector<Item> items;
        items.reserve(requests.size());
        for (std::size_t first = 0; first < requests.size(); first += items.size()) {
            items.clear();
            for (auto k = first; k < requests.size() && requests[k].source == requests[first].source; ++k)
                items.push_back(requests[k].item);
            visit(std::span(requests).subspan(first, items.size()), std::span<Item const>(items));
        }
    }

    template <class Item, class Read>
    auto read_by_source(std::vector<request<Item>>& requests, std::size_t records, Read const& read_some) const {
        mixed_block<decltype(read_some(*sources_[0], std::span<Item const>()))> made;
        made.places.resize(records);
        for_each_group(requests, [&](auto group, std::span<Item const> items) {
            std::size_t place = 0;
            for (auto const& each : group)
                for (std::size_t k = 0; k < each.records; ++k)
                    made.places[each.place + k] = {made.blocks.size(), place++};
            made.blocks.push_back(read_some(*sources_[group.front().source], items));
        });
        return made;
    }

    std::vector<Source const*> sources_;
    std::vector<std::uint64_t> firsts_{0};
};

} // namespace dataparallel::detail
