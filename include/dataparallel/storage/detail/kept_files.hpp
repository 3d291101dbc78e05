#pragma once

#include <pthread.h>

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <utility>

namespace dataparallel::detail {

/// Holds what storages keep of their files between reads, and drops the least recently used. Any thread may call it.
/// `owner` is the address of a storage's state.
template <class Kept>
class [[gnu::visibility("default")]] kept_files {
public:
    using pointer = std::shared_ptr<Kept const>;

    /// The one of the process, so that all storages share its bound. A forked child starts with it empty, and so holds
    /// no descriptor of whose existence the program does not know. It is never destroyed.
    static kept_files& get() {
        static kept_files* one = nullptr;
        [[maybe_unused]] static int const registered = [] {
            one = new kept_files;
            if (::pthread_atfork([] { one->mutex_.lock(); }, [] { one->mutex_.unlock(); },
                                 [] { one->mutex_.unlock(), one->forget_all(); }) != 0)
                throw std::bad_alloc();
            return 0;
        }();
        return *one;
    }

    pointer find(void const* owner, std::string_view name) {
        std::scoped_lock const lock(mutex_);
        auto const found = places_.find(key_of(owner, name));
        if (found == places_.end()) return nullptr;
        entries_.splice(entries_.end(), entries_, found->second);
        return found->second->kept;
    }

    /// Replaces what was kept under that name. Asking for the limits costs a system call, so a full list does not.
    void keep(void const* owner, std::string_view name, pointer kept) {
        entry_list added{{owner, std::string(name), std::move(kept)}};
        entry_list dropped; // Files close after the lock is released.
        std::scoped_lock const lock(mutex_);
        if (entries_.size() < limits_.files || entries_.empty()) limits_ = Kept::current_limits();
        if (auto const found = places_.find(key_of(owner, name)); found != places_.end()) drop(found->second, dropped);
        if (!limits_.admits(*added.front().kept)) return;
        places_.emplace(key_of(owner, added.front().name), added.begin());
        entries_.splice(entries_.end(), added);
        while (entries_.size() > limits_.files) drop(entries_.begin(), dropped);
    }

    void forget(void const* owner, std::string_view name) {
        entry_list dropped;
        std::scoped_lock const lock(mutex_);
        if (auto const found = places_.find(key_of(owner, name)); found != places_.end()) drop(found->second, dropped);
    }

    void forget(void const* owner) {
        entry_list dropped;
        std::scoped_lock const lock(mutex_);
        for (auto at = places_.lower_bound(key_of(owner, {})); at != places_.end() && at->second->owner == owner;)
            drop(at++->second, dropped);
    }

    void forget_all() {
        entry_list dropped;
        std::scoped_lock const lock(mutex_);
        places_.clear();
        dropped.swap(entries_);
    }

private:
    struct entry {
        void const* owner;
        std::string name;
        pointer kept;
    };
    using entry_list = std::list<entry>;
    using key = std::pair<std::uintptr_t, std::string_view>;

    static key key_of(void const* owner, std::string_view name) {
        return {reinterpret_cast<std::uintptr_t>(owner), name};
    }

    void drop(typename entry_list::iterator place, entry_list& dropped) {
        places_.erase(key_of(place->owner, place->name));
        dropped.splice(dropped.end(), entries_, place);
    }

    std::mutex mutex_;
    entry_list entries_; // The latest is last.
    std::map<key, typename entry_list::iterator> places_;
    typename Kept::limits limits_;
};

} // namespace dataparallel::detail
