#pragma once

#include <dataparallel/comm/all_to_all.hpp>
#include <dataparallel/comm/deadline.hpp>
#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/comm/subgroup.hpp>

#include <limits>
#include <string>
#include <vector>

namespace dataparallel::testing {

/// How large the payloads of `check_communicator` get.
struct check_communicator_options {
    /// The largest payload. Make it a few times the size of any buffer inside the back end.
    count max_bytes = 100'000;
};

} // namespace dataparallel::testing

namespace dataparallel::detail {

/// A rank notes its first wrong result and carries on to the end of the stage, so that ranks stay in step.
class conformance {
public:
    conformance(any_communicator comm, std::size_t max_bytes)
        : comm_(std::move(comm)),
          ranks_(static_cast<std::size_t>(comm_.size())),
          me_(static_cast<std::size_t>(comm_.rank())),
          sizes_{0, 1, 8, 33, 57, 4099, max_bytes} {}

    void run() {
        for (auto const stage : {&conformance::gathers_bytes, &conformance::broadcasts, &conformance::gathers_objects,
                                 &conformance::exchanges_parts, &conformance::reduces, &conformance::survives_mistakes,
                                 &conformance::makes_groups}) {
            (this->*stage)();
            settle();
        }
    }

private:
    static std::string pattern(std::size_t rank, std::size_t bytes) {
        std::string text(bytes, '\0');
        for (std::size_t at = 0; at < bytes; ++at) text[at] = static_cast<char>(mix(rank << 40 | at));
        return text;
    }

    template <class... Parts>
    void expect(bool holds, Parts const&... what) {
        if (!holds && fault_.empty()) fault_ = message(what...);
    }

    /// Trusts the communicator with no more than a flag, in any order.
    void settle() {
        std::vector<std::byte> flags(ranks_);
        comm_.all_gather(bytes_of(!fault_.empty()), flags);
        if (!fault_.empty()) fail<comm_error>("check_communicator: on rank ", me_, ", ", fault_);
        if (flags != std::vector<std::byte>(ranks_)) throw rank_lost("check_communicator: another rank found a fault");
    }

    void gathers_bytes() {
        for (std::size_t const bytes : sizes_) {
            auto const mine = pattern(me_, bytes);
            std::string all(bytes * ranks_ + 1, '!');
            comm_.all_gather(std::as_bytes(std::span(mine)),
                             std::as_writable_bytes(std::span(all).first(bytes * ranks_)));
            expect(all.back() == '!', "all_gather of ", bytes, " bytes writes past the end");
            for (std::size_t rank = 0; rank < ranks_; ++rank)
                expect(all.substr(rank * bytes, bytes) == pattern(rank, bytes), "all_gather of ", bytes,
                       " bytes does not put rank ", rank, "'s in their place");
        }
    }

    void broadcasts() {
        std::size_t root = 0;
        for (std::size_t const bytes : sizes_) {
            root = (root + 1) % ranks_;
            auto fixed = pattern(me_, bytes);
            broadcast(comm_, std::span(fixed), static_cast<int>(root));
            auto resized = pattern(me_, bytes + me_);
            broadcast(comm_, resized, static_cast<int>(root));
            expect(fixed == pattern(root, bytes) && resized == pattern(root, bytes + root), "a broadcast of ", bytes,
                   " bytes from rank ", root, " is wrong");
        }
    }

    void gathers_objects() {
        std::vector<std::string> uneven(ranks_);
        for (std::size_t rank = 0; rank < ranks_; ++rank) uneven[rank] = pattern(rank, sizes_.back() * rank / ranks_);
        expect(all_gather(comm_, uneven[me_]) == uneven, "all_gather of uneven strings is wrong");
        auto const at_root = gather(comm_, uneven[me_], comm_.size() - 1);
        expect(me_ + 1 == ranks_ ? at_root == uneven : at_root.empty(), "gather of uneven strings is wrong");
    }

    /// `bytes_between(sender, receiver)` is the size of a part.
    template <class BytesBetween>
    void exchanges_parts_of(std::string_view shape, BytesBetween const& bytes_between) {
        auto const part = [&](std::size_t sender, std::size_t receiver) {
            return pattern(sender * ranks_ + receiver, bytes_between(sender, receiver));
        };
        std::vector<std::string> sent(ranks_);
        std::vector<std::string> right(ranks_);
        std::vector<std::string> guarded(ranks_);
        std::vector<std::span<char>> rooms(ranks_);
        for (std::size_t rank = 0; rank < ranks_; ++rank) {
            sent[rank] = part(me_, rank);
            right[rank] = part(rank, me_);
            guarded[rank].assign(right[rank].size() + 1, '!');
            rooms[rank] = std::span(guarded[rank]).first(right[rank].size());
        }
        all_to_all(comm_, sent, rooms);
        for (std::size_t rank = 0; rank < ranks_; ++rank)
            expect(guarded[rank] == right[rank] + '!', "all_to_all of ", shape, " does not put rank ", rank,
                   "'s in its place");
    }

    void exchanges_parts() {
        exchanges_parts_of("small parts", [](std::size_t from, std::size_t to) { return (2 * from + to) % 5 * 19; });
        exchanges_parts_of("uneven parts", [&](std::size_t from, std::size_t to) {
            return mix(from * ranks_ + to + 1) % (2 * sizes_.back() / ranks_ + 1);
        });
        exchanges_parts_of("a single part", [&](std::size_t from, std::size_t to) {
            return from + 1 == ranks_ && to == 0 ? sizes_.back() : 0;
        });
    }

    template <class T>
    void reduces_as(op how, std::size_t elements) {
        // Integers of all sizes and signs; whole floating-point numbers, whose sum is exact in any order.
        auto const value_of = [](std::size_t rank, std::size_t at) {
            auto const bits = mix(rank << 40 | at);
            return std::is_integral_v<T> ? static_cast<T>(bits) : static_cast<T>(static_cast<int>(bits % 200) - 100);
        };
        std::vector<T> values(elements);
        for (std::size_t at = 0; at < elements; ++at) values[at] = value_of(me_, at);
        all_reduce(comm_, values, how);
        for (std::size_t at = 0; at < elements; ++at) {
            T right = value_of(0, at);
            for (std::size_t rank = 1; rank < ranks_; ++rank) {
                T const next = value_of(rank, at);
                right = how == op::sum   ? static_cast<T>(right + next)
                        : how == op::min ? std::min(right, next)
                                         : std::max(right, next);
            }
            expect(values[at] == right, "element ", at, " of an all_reduce of ", elements, " numbers of ", sizeof(T),
                   " bytes is wrong");
        }
    }

    void reduces() {
        for (std::size_t const bytes : sizes_) reduces_as<float>(op::sum, bytes / sizeof(float));
        for (op const how : {op::sum, op::min, op::max}) {
            reduces_as<std::int8_t>(how, 131);
            reduces_as<std::uint64_t>(how, 19);
            reduces_as<double>(how, 7);
        }
        std::vector<float> inexact(sizes_.back() / sizeof(float));
        for (std::size_t at = 0; at < inexact.size(); ++at) inexact[at] = 1.0F / static_cast<float>(1 + at + 7 * me_);
        all_reduce(comm_, inexact, op::sum);
        expect(all_gather(comm_, digest_of_bytes(encode(inexact))) ==
                   std::vector(ranks_, digest_of_bytes(encode(inexact))),
               "a sum does not have the same bits on all ranks");
        for (std::size_t const source : {std::size_t{0}, ranks_ - 1}) {
            double const worst =
                all_reduce(comm_, me_ == source ? std::numeric_limits<double>::quiet_NaN() : 1, op::max);
            expect(std::bit_cast<std::uint64_t>(worst) != std::bit_cast<std::uint64_t>(1.0), "a maximum loses a NaN");
        }
    }

    template <class Call>
    void expect_error(std::string_view saying, Call const& call) {
        std::string said;
        try {
            call();
        } catch (comm_error const& problem) {
            said = problem.what();
        }
        expect(said.find(saying) != std::string::npos, "expected an error that says \"", saying, "\" but got \"", said,
               '"');
    }

    void survives_mistakes() {
        if (ranks_ == 1) return;
        std::vector<int> values(me_ == 1 ? 2 : 1);
        expect_error("different calls", [&] { all_reduce(comm_, values, op::sum); });
        std::vector<std::string> const names(ranks_, message(me_));
        std::vector<std::string> rooms(ranks_);
        rooms[me_] = names[me_];
        expect_error("where this rank expects 0", [&] { all_to_all(comm_, names, rooms); });
        expect(all_to_all(comm_, names) == all_gather(comm_, names[0]), "all_to_all after a mismatch is wrong");
        expect_error(message("rank ", channel_of(comm_).job_rank(1), ": on purpose"), [&] {
            run_together(comm_, [&] {
                if (me_ == 1) throw error("on purpose");
                barrier(comm_);
            });
        });
        std::optional<without_deadline> no_deadline;
        if (me_ != 0) no_deadline.emplace(comm_);
        expect(all_reduce(comm_, std::size_t{1}, op::sum) == ranks_, "a sum after a mismatch is wrong");
    }

    void makes_groups() {
        if (!comm_.has_subgroups()) return;
        auto const group = subgroup(comm_, comm_.rank() % 2, -comm_.rank());
        std::vector<int> members;
        for (int rank = comm_.size() - 1; rank >= 0; --rank)
            if (rank % 2 == comm_.rank() % 2) members.push_back(rank);
        expect(all_gather(group, comm_.rank()) == members, "a subgroup has the wrong ranks, or the wrong order");
        if (me_ % 2 == 0) barrier(group); // groups go at their own pace
    }

    any_communicator comm_;
    std::size_t ranks_;
    std::size_t me_;
    std::array<std::size_t, 7> sizes_;
    std::string fault_;
};

} // namespace dataparallel::detail

namespace dataparallel::testing {

/// Collective. The conformance suite for a back end: `all_gather` at many sizes, and each refinement that it claims.
/// Every rank throws `comm_error` if any sees a wrong result. Run it at several numbers of ranks.
inline void check_communicator(any_communicator comm, check_communicator_options const& options = {}) {
    detail::conformance(std::move(comm), options.max_bytes).run();
}

} // namespace dataparallel::testing
