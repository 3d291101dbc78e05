#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

namespace dataparallel {

/// The whole of what a user's own communicator must supply. `all_gather` blocks; all ranks pass the same size, which
/// may be zero; `all` is in rank order and does not overlap `mine`. Only the calling thread uses the communicator.
template <class C>
concept communicator = requires(C& c, std::span<std::byte const> mine, std::span<std::byte> all) {
    { c.rank() } -> std::convertible_to<int>;
    { c.size() } -> std::convertible_to<int>;
    c.all_gather(mine, all);
};

/// What a back end offers beyond `all_gather`. It opts in with a member
/// `static constexpr dp::comm_refinements refinements{.broadcast = true};` and must then have the functions named here.
/// The free functions have checked that all ranks pass the same sizes, root and reduction before they call one.
struct comm_refinements {
    /// `bool barrier(std::uint64_t token)`: waits for all ranks and tells whether all passed the same token. Every
    /// collective opens with it, in place of a 56-byte `all_gather`, so it pays where there are many ranks.
    bool barrier = false;
    /// `void broadcast(std::span<std::byte> data, int root)`
    bool broadcast = false;
    /// `void gather(std::span<std::byte const> mine, std::span<std::byte> all, int root)`; `all` is empty off the root.
    bool gather = false;
    /// `void all_reduce(std::span<std::byte> data, dp::reduction const& how)`: in place, with the same bits on all.
    bool all_reduce = false;
    /// `auto subgroup(std::span<int const> members)` returns a communicator for `members`, in that order. All ranks
    /// call it, each with the group that it is in.
    bool subgroup = false;
    /// `bool suspend_deadline(bool)`: while this is true, this rank's calls have no deadline. Returns the previous
    /// setting.
    bool deadline = false;
    /// `void observe(dp::collective_call const&)` is told of each collective before it starts.
    bool observe = false;
    /// `void all_to_all(std::span<std::span<std::byte const> const> to, std::span<std::span<std::byte> const> from,
    /// std::uint64_t longest)`: sends `to[r]` to rank `r`, and fills `from[r]` with what that rank sends. This rank's
    /// own two entries are empty. `longest` is the size of the longest part between any two ranks, and is not 0.
    bool all_to_all = false;
};

/// How `all_reduce` combines the ranks' numbers.
enum class op : std::uint8_t { sum, mean, min, max };

/// The numbers of a `reduction`.
enum class number_type : std::uint8_t { int8, uint8, int16, uint16, int32, uint32, int64, uint64, float32, float64 };

/// A reduction as a back end sees it. A mean arrives as a sum.
struct reduction {
    number_type type = number_type::float32;
    dataparallel::op op = op::sum;
    /// Sets `out` to `left op right`, number by number. `out` may be `left` or `right`; no alignment is needed.
    void (*combine)(std::byte* out, std::byte const* left, std::byte const* right, std::size_t bytes) = nullptr;
};

/// The kind of a call that all ranks make together.
enum class collective : std::uint8_t {
    barrier,
    broadcast,
    gather,
    all_gather,
    all_reduce,
    subgroup,
    check_agreement,
    run_together,
    all_to_all
};

/// What ranks must agree on when they enter a collective.
struct collective_call {
    collective kind = collective::barrier;
    number_type type = number_type::uint8; ///< of a reduction
    dataparallel::op op = op::sum;         ///< of a reduction
    bool in_place = false;                 ///< For the library's own use: every rank supplies room for `elements`
    std::int32_t root = 0;
    std::uint64_t elements = 0;
    std::uint64_t signature = 0; ///< For the library's own use: a digest of the type, or of a map's keys

    friend bool operator==(collective_call const&, collective_call const&) = default;
};

} // namespace dataparallel
