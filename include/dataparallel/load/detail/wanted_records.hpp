#pragma once

#include <dataparallel/core/count.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A few numbers for each of some records; 0 means none. Neighbours share a page, so a run is walked as an array.
class wanted_records {
public:
    static constexpr std::size_t page_size = 128;

    struct page {
        index number = 0;
        page* next = nullptr;
        std::array<std::uint32_t, page_size> marks{}; ///< When it is needed last.
        std::array<std::uint32_t, page_size> reads{}; ///< Which read holds it.
        std::vector<std::uint64_t> bytes;             ///< How much of it is needed; empty unless parts are read.

        /// Its mark, unless a read holds it.
        std::uint32_t open_mark(index record) const {
            return reads[record % page_size] == 0 ? marks[record % page_size] : 0;
        }
    };

    std::size_t pages() const { return pages_; }

    /// Null if its records have no marks and no reads.
    page* find(index record) const {
        page* found = buckets_[bucket_of(record / page_size)];
        while (found != nullptr && found->number != record / page_size) found = found->next;
        return found;
    }

    std::uint32_t mark_of(index record) const {
        page* const found = find(record);
        return found != nullptr ? found->open_mark(record) : 0;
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

private:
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
    int shift_ = 64 - 8;
    std::size_t pages_ = 0;
};

} // namespace dataparallel::detail
