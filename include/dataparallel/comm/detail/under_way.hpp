#pragma once

#include <dataparallel/core/detail/digest.hpp>

#include <array>
#include <atomic>
#include <cstdint>

namespace dataparallel::detail {

/// Lets other threads see that a communicator is in a collective, for as long as this lives.
class under_way {
public:
    explicit under_way(void const* comm) : calls_(calls_of(comm)) { calls_.fetch_add(1, std::memory_order_relaxed); }
    under_way(under_way const&) = delete;
    under_way& operator=(under_way const&) = delete;
    ~under_way() { calls_.fetch_sub(1, std::memory_order_relaxed); }

    /// It errs towards yes, since communicators may share a counter.
    static bool on(void const* comm) { return calls_of(comm).load(std::memory_order_relaxed) != 0; }

private:
    static std::atomic<unsigned>& calls_of(void const* comm) {
        static std::array<std::atomic<unsigned>, 1024> calls{};
        return calls[mix(reinterpret_cast<std::uintptr_t>(comm)) % calls.size()];
    }

    std::atomic<unsigned>& calls_;
};

} // namespace dataparallel::detail
