#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/records/record_source.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <limits>
#include <span>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// For each record that the jobs ahead need: how long the last of them is off, and which read holds it. Time is counted
/// in needs. A record is *open* if it is needed and has no read.
/// Neighbours share a page, so a run is walked as an array, in loops without branches that are vectorised.
class wanted_records {
public:
    /// More are seen at once only within a shuffle buffer, and for the rest of one job.
    static constexpr std::uint64_t max_needs = std::uint64_t{1} << 22;
    /// More never are, but for the rest of one job.
    static constexpr std::uint64_t max_wait = std::uint64_t{1} << 30;
    static constexpr std::uint64_t never = std::numeric_limits<std::uint64_t>::max();

    struct open_records {
        std::uint64_t size = 0;
        std::uint64_t longest_wait = 0;
    };

    std::uint64_t now() const { return now_; }
    std::uint64_t seen() const { return end_ - now_; }
    /// The records that it keeps room for.
    std::uint64_t room() const { return pages_ * page_size; }

    /// Adds a job at the far end, and returns the mark for its records.
    std::uint32_t begin_job(std::uint64_t needs) {
        return static_cast<std::uint32_t>(std::exchange(end_, end_ + needs)) | is_marked;
    }
    void end_job(std::uint64_t needs) { now_ += needs; }

    void mark_all(std::span<index const> records, std::uint32_t mark) {
        for (index const record : records) find_or_add(record).marks[record % page_size] = mark;
    }

    /// Whether it or a neighbour in its page is marked; with `any_in_page`, whether that page is in use.
    bool has_neighbour(index record, bool any_in_page) const {
        page const* const in = find(record);
        if (in == nullptr || any_in_page) return in != nullptr;
        auto const mark = [&](index at) { return in->marks[at % page_size]; };
        return (mark(record - 1) | mark(record) | mark(record + 1)) != 0;
    }

    /// Counts a part of a record. Call it before the record is marked for that need.
    void add_bytes(index record, std::uint64_t bytes) {
        page& in = find_or_add(record);
        std::size_t const at = record % page_size;
        in.bytes.resize(page_size);
        in.bytes[at] = (in.marks[at] != 0 ? in.bytes[at] : 0) + bytes;
    }

    /// Of an open record; `never` if no parts were counted.
    std::uint64_t bytes_of(index record) const {
        page const& in = *find(record);
        return in.bytes.empty() ? never : in.bytes[record % page_size];
    }

    /// 0 if it has none.
    std::uint32_t read_of(index record) const {
        page const* const in = find(record);
        return in != nullptr ? in->reads[record & in->place_mask] : 0;
    }

    /// `never` unless it is open.
    std::uint64_t wait_of(index record) const {
        page const* const in = find(record);
        return in != nullptr ? wait_at(*in, record % page_size) : never;
    }

    open_records open_in(record_run run) const {
        open_records all;
        for_pages(run, [&](page const& in, places some) {
            auto const [size, longest] = open_in(in, some);
            all = {all.size + size, std::max(all.longest_wait, longest)};
        });
        return all;
    }

    /// The open records that follow each other from `start` on, in a direction, and wait at most `limit`.
    open_records stretch_from(index start, int direction, std::uint64_t most, std::uint64_t limit) const {
        open_records all;
        while (all.size < most) {
            index const record = direction > 0 ? start + all.size : start - all.size;
            page const* const in = find(record);
            std::size_t const at = record % page_size;
            if (in == nullptr || wait_at(*in, at) > limit) break;
            std::size_t const size = std::min<std::uint64_t>(most - all.size, direction > 0 ? page_size - at : at + 1);
            open_records some = open_in(*in, places(direction > 0 ? at : at + 1 - size, size));
            if (some.size != size || some.longest_wait > limit) { // It ends in this page.
                for (some = {};; ++some.size) {
                    std::uint64_t const wait = wait_at(*in, direction > 0 ? at + some.size : at - some.size);
                    if (wait > limit) break;
                    some.longest_wait = std::max(some.longest_wait, wait);
                }
            }
            all = {all.size + some.size, std::max(all.longest_wait, some.longest_wait)};
        }
        return all;
    }

    /// Gives the run's open records to a read, and returns their longest wait.
    std::uint64_t hand_to_read(record_run run, std::uint32_t read) {
        std::int32_t longest = 0;
        for_pages(run, [&, now = now_](page& in, places some) {
            std::int32_t most = longest;
            std::uint32_t takes_all = all_if(true);
            for (std::uint32_t k = 0; k < page_size; ++k) {
                std::uint32_t const taken = some.has(k) & is_open(in, k);
                most = std::max(most, wait_until(in.marks[k], now, taken));
                in.reads[k] |= read & taken;
                in.marks[k] &= ~taken;
                takes_all &= taken;
            }
            if (takes_all != 0) in.place_mask = 0;
            longest = most;
        });
        return static_cast<std::uint64_t>(longest);
    }

    /// Takes the run's records back from a read, and returns `never`. But if some were wanted again meanwhile, the read
    /// keeps them all, and it returns the longest wait.
    std::uint64_t take_back(record_run run, std::uint32_t read) {
        std::uint64_t longest = never;
        for_pages(run, [&](page& in, places) {
            std::uint32_t again = 0;
            for (std::uint32_t k = 0; k < page_size; ++k) again |= in.marks[k] & all_if(in.reads[k] == read);
            for (std::uint32_t k = 0; again != 0 && k < page_size; ++k) {
                if (in.reads[k] != read || in.marks[k] == 0) continue;
                auto const wait = static_cast<std::uint64_t>(wait_until(std::exchange(in.marks[k], 0), now_));
                if (wait < seen() && (longest == never || wait > longest)) longest = wait;
            }
        });
        if (longest != never) return longest;
        for_pages(run, [&, read](page& in, places) {
            for (std::uint32_t& each : in.reads) each &= all_if(each != read);
            in.place_mask = page_size - 1;
            drop_if_empty(in);
        });
        return never;
    }

    /// Unmarks the run's open records.
    void forget(record_run run) {
        for_pages(run, [&](page& in, places some) {
            for (std::uint32_t k = some.first; k < some.first + some.size; ++k) in.marks[k] &= ~is_open(in, k);
            drop_if_empty(in);
        });
    }

private:
    static constexpr std::size_t page_size = 128;
    static constexpr std::uint32_t is_marked = std::uint32_t{1} << 31;

    struct page {
        index number = 0;
        page* next = nullptr;
        std::size_t place_mask = page_size - 1; // 0 while one read holds them all, so that one cache line tells which.
        std::array<std::uint32_t, page_size> reads{};
        std::array<std::uint32_t, page_size> marks{}; // The time of the last job that needs it, with `is_marked`.
        std::vector<std::uint64_t> bytes;             // How much of it is needed; empty unless parts are read.
    };

    /// Some that follow each other in a page.
    struct places {
        places(std::size_t from, std::size_t count)
            : first(static_cast<std::uint32_t>(from)), size(static_cast<std::uint32_t>(count)) {}

        std::uint32_t has(std::uint32_t k) const { return all_if(k - first < size); }

        std::uint32_t first;
        std::uint32_t size;
    };

    static std::uint32_t all_if(bool condition) { return 0U - static_cast<std::uint32_t>(condition); }
    static std::uint32_t is_open(page const& in, std::size_t k) {
        return all_if(in.marks[k] != 0) & all_if(in.reads[k] == 0);
    }
    static std::int32_t wait_until(std::uint32_t mark, std::uint64_t now, std::uint32_t mask = all_if(true)) {
        return static_cast<std::int32_t>((mark - static_cast<std::uint32_t>(now)) & ~is_marked & mask);
    }

    std::uint64_t wait_at(page const& in, std::size_t k) const {
        return is_open(in, k) != 0 ? static_cast<std::uint64_t>(wait_until(in.marks[k], now_)) : never;
    }

    open_records open_in(page const& in, places some) const {
        std::uint32_t size = 0;
        std::int32_t longest = 0;
        for (std::uint32_t k = 0; k < page_size; ++k) {
            std::uint32_t const counts = some.has(k) & is_open(in, k);
            size -= counts;
            longest = std::max(longest, wait_until(in.marks[k], now_, counts));
        }
        return {size, static_cast<std::uint64_t>(longest)};
    }

    /// Calls `visit(page, places)` for each of the run's pages that there is.
    template <class Visit>
    void for_pages(record_run run, Visit const& visit) const {
        for (index record = run.first; record < run.end();) {
            std::size_t const first = record % page_size;
            std::size_t const size = std::min<std::uint64_t>(run.end() - record, page_size - first);
            if (page* const in = find(record)) visit(*in, places(first, size));
            record += size;
        }
    }

    /// Null if its records have no marks and no reads.
    page* find(index record) const {
        page* found = buckets_[bucket_of(record / page_size)];
        while (found != nullptr && found->number != record / page_size) found = found->next;
        return found;
    }

    page& find_or_add(index record) {
        page* const found = find(record);
        return found != nullptr ? *found : add(record / page_size);
    }

    void drop_if_empty(page& from) {
        std::uint32_t any = 0;
        for (std::size_t k = 0; k < page_size; ++k) any |= from.marks[k] | from.reads[k];
        if (any != 0) return;
        page** place = &buckets_[bucket_of(from.number)];
        while (*place != &from) place = &(*place)->next;
        *place = from.next;
        from.next = std::exchange(unused_, &from);
        --pages_;
    }

    std::size_t bucket_of(index number) const { return number * 0x9e3779b97f4a7c15U >> shift_; }

    void link(page& added) { added.next = std::exchange(buckets_[bucket_of(added.number)], &added); }

    [[gnu::noinline]] page& add(index number) {
        if (16 * ++pages_ > buckets_.size()) {
            auto const before = std::exchange(buckets_, std::vector<page*>(4 * buckets_.size()));
            shift_ -= 2;
            for (page* chain : before)
                while (chain != nullptr) link(*std::exchange(chain, chain->next));
        }
        page& added = unused_ != nullptr ? *std::exchange(unused_, unused_->next) : all_.emplace_back();
        added.number = number;
        link(added);
        return added;
    }

    std::deque<page> all_;
    page* unused_ = nullptr;
    std::vector<page*> buckets_ = std::vector<page*>(256);
    std::uint64_t shift_ = 64 - 8;
    std::size_t pages_ = 0;
    std::uint64_t now_ = 0;
    std::uint64_t end_ = 0;
};

} // namespace dataparallel::detail
