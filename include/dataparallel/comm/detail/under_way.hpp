#pragma once

#include <dataparallel/core/detail/digest.hpp>

#include <array>
#include <atomic>
#include <cstdint>

namespace dataparallel::detail {

/// While this lives, other threads can see that a communicator waits for its peers to enter a collective.
class [[gnu::visibility("default")]] under_way {
public:
    explicit under_way(void const* comm) : slot_(slot_of(comm)) { slot_.store(comm, std::memory_order_relaxed); }
    under_way(under_way const&) = delete;
    under_way& operator=(under_way const&) = delete;
    ~under_way() { slot_.store(nullptr, std::memory_order_relaxed); }

    /// It can miss one whose slot another thread's communicator is using.
    static bool on(void const* comm) { return slot_of(comm).load(std::memory_order_relaxed) == comm; }

private:
    static std::atomic<void const*>& slot_of(void const* comm) {
        static std::array<std::atomic<void const*>, 4096> slots{};
        return slots[mix(reinterpret_cast<std::uintptr_t>(comm)) % slots.size()];
    }

    std::atomic<void const*>& slot_;
};

} // namespace dataparallel::detail
