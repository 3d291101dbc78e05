#pragma once

#include <dataparallel/core/detail/digest.hpp>

#include <cstdint>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// A number for each key, 0 at first. Small keys, which nearly all lengths are, index an array that grows with the
/// keys seen and stays within `dense_limit`; the others are hashed.
class key_table {
public:
    explicit key_table(std::uint64_t dense_limit) : dense_limit_(dense_limit) {}

    /// Valid until another key is asked for.
    std::uint32_t& operator[](std::uint64_t key) { return key < dense_.size() ? dense_[key] : find_rare(key); }

    /// The array, if it covers every key up to `highest`; null otherwise.
    std::uint32_t* array_through(std::uint64_t highest) {
        if (highest >= dense_limit_) return nullptr;
        if (highest >= dense_.size()) dense_.resize(highest + 1);
        return dense_.data();
    }

    /// Calls `visit(key, number)` for each number that is not 0, in no promised sequence.
    template <class Visit>
    void for_each(Visit&& visit) const {
        for (std::uint64_t key = 0; key < dense_.size(); ++key)
            if (dense_[key] != 0) visit(key, dense_[key]);
        for (cell const& entry : hashed_)
            if (entry.number != 0) visit(entry.key, entry.number);
    }

private:
    struct cell {
        std::uint64_t key;
        std::uint32_t number;
        bool is_used;
    };

    cell& cell_of(std::uint64_t key) {
        std::size_t const mask = hashed_.size() - 1;
        std::size_t place = mix(key) & mask;
        while (hashed_[place].is_used && hashed_[place].key != key) place = (place + 1) & mask;
        return hashed_[place];
    }

    [[gnu::noinline]] std::uint32_t& find_rare(std::uint64_t key) {
        if (std::uint32_t* const array = array_through(key)) return array[key];
        if (2 * used_ >= hashed_.size()) {
            std::vector<cell> const before = std::move(hashed_);
            hashed_ = std::vector<cell>(before.empty() ? 16 : 2 * before.size());
            for (cell const& entry : before)
                if (entry.is_used) cell_of(entry.key) = entry;
        }
        cell& found = cell_of(key);
        if (!found.is_used) {
            found = {key, 0, true};
            ++used_;
        }
        return found.number;
    }

    std::uint64_t dense_limit_;
    std::vector<std::uint32_t> dense_;
    /// A power of two of cells, probed in turn, of which `used_` hold a key.
    std::vector<cell> hashed_;
    std::size_t used_ = 0;
};

} // namespace dataparallel::detail
