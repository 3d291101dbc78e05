#pragma once

#include <dataparallel/core/count.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A mark other than 0 for each of some records. Neighbours share a page, so a run is walked as an array.
class wanted_records {
public:
    static constexpr std::size_t page_size = 128;

    struct page {
        index number = 0;
        page* next = nullptr;
        std::uint32_t marked = 0;
        /// Record k is at k + 1, so that each has two neighbours. Those beyond the page stay 0.
        std::array<std::uint32_t, page_size + 2> marks{};

        std::uint32_t& operator[](index record) { return marks[record % page_size + 1]; }
    };

    std::size_t pages() const { return pages_; }

    /// Null if none of its records is marked.
    page* find(index record) const {
        page* found = buckets_[bucket_of(record / page_size)];
        while (found != nullptr && found->number != record / page_size) found = found->next;
        return found;
    }

    std::uint32_t mark_of(index record) const {
        page* const found = find(record);
        return found != nullptr ? (*found)[record] : 0;
    }

    page& find_or_add(index record) {
        page* const found = find(record);
        return found != nullptr ? *found : add(record / page_size);
    }

    /// Call it after setting `cleared` of the page's marks to 0.
    void note_cleared(page& from, std::uint32_t cleared) {
        from.marked -= cleared;
        if (from.marked != 0) return;
        page** link = &buckets_[bucket_of(from.number)];
        while (*link != &from) link = &(*link)->next;
        *link = from.next;
        from.next = std::exchange(unused_, &from);
        --pages_;
    }

private:
    std::size_t bucket_of(index number) const { return number * 0x9e3779b97f4a7c15U >> shift_; }

    void link(page& added) { added.next = std::exchange(buckets_[bucket_of(added.number)], &added); }

    [[gnu::noinline]] page& add(index number) {
        if (8 * ++pages_ > buckets_.size()) {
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
