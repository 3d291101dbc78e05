#pragma once

#include <dataparallel/peer/detail/hit_table.hpp>
#include <dataparallel/storage/storage.hpp>

#include <unordered_map>

namespace dataparallel::detail::peer {

/// The sizes and times of the chunked files that a node has met. They are listed in its hit table, so that its ranks
/// can ask for a chunk, or hit one, without asking the file's home first. Any thread may call it.
class outline_table {
public:
    explicit outline_table(hit_table& table) : table_(table) {}

    /// Does nothing unless `is_current()`, which is asked while no `erase` can come between.
    void add(file_info const& info, std::function<bool()> const& is_current) {
        std::scoped_lock const lock(mutex_);
        if (!is_current() || slots_.contains(info.name)) return;
        auto listed = table_.add({{.size = info.size, .modified = info.modified}, key_of(info.name, part::outline)});
        listed->stamp = ++table_.uses();
        slots_.emplace(info.name, std::move(listed));
    }

    std::optional<file_info> find(std::string const& name) const {
        std::scoped_lock const lock(mutex_);
        auto const found = slots_.find(name);
        if (found == slots_.end()) return std::nullopt;
        return file_info{name, found->second->size, found->second->modified};
    }

    void erase(std::string const& name) {
        std::scoped_lock const lock(mutex_);
        slots_.erase(name);
    }

private:
    hit_table& table_;
    mutable std::mutex mutex_;
    std::unordered_map<std::string, hit_table::slot_ptr> slots_;
};

} // namespace dataparallel::detail::peer
