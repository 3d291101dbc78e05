#pragma once

#include <dataparallel/comm/detail/mpi_calls.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/comm/launch.hpp>

#include <atomic>
#include <chrono>
#include <climits>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

namespace dataparallel {

struct mpi_communicator_options {
    /// The longest wait in one exchange; by default there is no limit. With one, data passes through a buffer of ours.
    std::optional<std::chrono::milliseconds> timeout = std::nullopt;
    /// Larger payloads travel in several MPI calls. At most `INT_MAX`.
    count max_message_bytes = 1 << 30;
};

/// Works on a duplicate of an MPI communicator. It never starts or ends MPI, and may outlive `MPI_Finalize`.
/// After a missed deadline or an error of MPI's, every call throws; end the job with `MPI_Abort`.
class mpi_communicator {
public:
    static constexpr comm_refinements refinements{
        .barrier = true, .broadcast = true, .gather = true, .all_reduce = true, .subgroup = true, .deadline = true};

    /// Collective. All ranks pass the same options.
    explicit mpi_communicator(MPI_Comm parent, mpi_communicator_options const& options = {})
        : mpi_communicator(adopted{duplicate(parent, options)}, options) {
        // Ranks that disagree would cut their messages differently, so the check must not depend on the options.
        options_.max_message_bytes = mpi_communicator_options().max_message_bytes;
        staged_ = true;
        check_agreement(*this, std::pair(options.timeout.has_value(), options.max_message_bytes),
                        "mpi_communicator_options (whether timeout is set, max_message_bytes)");
        options_ = options;
        staged_ = options.timeout.has_value();
    }

    int rank() const { return rank_; }
    int size() const { return size_; }
    /// The duplicate, whose errors are returned and not fatal.
    MPI_Comm native_handle() const { return state_->comm; }

    /// Collective. The ranks that can share memory with this one.
    mpi_communicator node_group() {
        detail::meeting const met(detail::channel_of(*this), {.kind = collective::subgroup, .signature = 1});
        MPI_Comm group = MPI_COMM_NULL;
        check(MPI_Comm_split_type(comm(), MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &group), "MPI_Comm_split_type");
        return {adopted{group}, options_};
    }

    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        detail::check_gather_room(mine, all, size_);
        collect(mine, all, "MPI_Allgather", [&](void const* in, void* out, int bytes, MPI_Request* request) {
            return request != nullptr ? MPI_Iallgather(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, comm(), request)
                                      : MPI_Allgather(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, comm());
        });
    }

    // The refinements. Use them through the free functions, which check their arguments.

    bool suspend_deadline(bool suspended) { return std::exchange(deadline_suspended_, suspended); }

    /// Never a blocking call: this is where ranks wait for one another, so they should sleep and heed the deadline.
    bool barrier(std::uint64_t token) {
        std::array const mine{token, ~token};
        auto const shared = stage(detail::bytes_of(mine), 0);
        await("MPI_Allreduce", [&](MPI_Request* request) {
            return MPI_Iallreduce(MPI_IN_PLACE, shared.data(), 2, MPI_UINT64_T, MPI_BAND, comm(), request);
        });
        return std::memcmp(shared.data(), mine.data(), sizeof mine) == 0;
    }

    void broadcast(std::span<std::byte> data, int root) {
        update(data, 1, "MPI_Bcast", [&](void* part, int bytes, MPI_Request* request) {
            return request != nullptr ? MPI_Ibcast(part, bytes, MPI_BYTE, root, comm(), request)
                                      : MPI_Bcast(part, bytes, MPI_BYTE, root, comm());
        });
    }

    void gather(std::span<std::byte const> mine, std::span<std::byte> all, int root) {
        collect(mine, all, "MPI_Gather", [&](void const* in, void* out, int bytes, MPI_Request* request) {
            return request != nullptr ? MPI_Igather(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, root, comm(), request)
                                      : MPI_Gather(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, root, comm());
        });
    }

    void all_reduce(std::span<std::byte> data, reduction const& how) {
        detail::mpi_reduction const mpi(how);
        update(data, detail::size_of(how.type), "MPI_Allreduce", [&](void* part, int elements, MPI_Request* request) {
            return request != nullptr
                       ? MPI_Iallreduce(MPI_IN_PLACE, part, elements, mpi.type, mpi.operation, comm(), request)
                       : MPI_Allreduce(MPI_IN_PLACE, part, elements, mpi.type, mpi.operation, comm());
        });
    }

    mpi_communicator subgroup(std::span<int const> members) {
        MPI_Comm group = MPI_COMM_NULL;
        auto const place = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
        check(MPI_Comm_split(comm(), members.front(), place, &group), "MPI_Comm_split");
        return {adopted{group}, options_};
    }

private:
    struct adopted {
        MPI_Comm comm;
    };

    struct state {
        MPI_Comm comm = MPI_COMM_NULL;
        std::vector<std::byte> staging;
        std::string broken;
        state* abandoned_before = nullptr;
    };

    /// A collective cannot be cancelled, so after a failure MPI may still write to the staging buffer: keep it for
    /// good.
    struct release {
        void operator()(state* old) const {
            static std::atomic<state*> abandoned;
            if (!old->broken.empty()) {
                old->abandoned_before = abandoned.exchange(old);
                return;
            }
            if (detail::mpi_is_running()) MPI_Comm_free(&old->comm);
            delete old;
        }
    };

    static constexpr std::size_t max_staged_bytes = std::size_t{8} << 20;

    mpi_communicator(adopted group, mpi_communicator_options const& options)
        : state_(new state{group.comm, {}, {}}), options_(options), staged_(options.timeout.has_value()) {
        check(MPI_Comm_set_errhandler(group.comm, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
        check(MPI_Comm_rank(group.comm, &rank_), "MPI_Comm_rank");
        check(MPI_Comm_size(group.comm, &size_), "MPI_Comm_size");
    }

    static MPI_Comm duplicate(MPI_Comm parent, mpi_communicator_options const& options) {
        using detail::fail;
        if (detail::require_positive(options.max_message_bytes, "mpi: max_message_bytes") > INT_MAX)
            fail<config_error>("mpi: max_message_bytes is ", options.max_message_bytes, "; the limit is ", INT_MAX);
        if (options.timeout && options.timeout->count() <= 0)
            fail<config_error>("mpi: timeout is ", options.timeout->count(), " ms; make it positive or leave it unset");
        if (!detail::mpi_is_running())
            fail<config_error>("mpi: MPI is not running; make the communicator between MPI_Init and MPI_Finalize");
        int joins_two_groups = 0;
        if (parent != MPI_COMM_NULL)
            detail::check_mpi(MPI_Comm_test_inter(parent, &joins_two_groups), "MPI_Comm_test_inter");
        if (parent == MPI_COMM_NULL || joins_two_groups != 0)
            fail<config_error>(
                "mpi: the communicator is null or an intercommunicator; pass one such as MPI_COMM_WORLD");
        int ranks = 0;
        detail::check_mpi(MPI_Comm_size(parent, &ranks), "MPI_Comm_size");
        if (int const launched = parent == MPI_COMM_WORLD && ranks == 1 ? detect_launch().ranks : 1; launched != 1)
            fail<config_error>("mpi: the launcher started ", launched,
                               " tasks but MPI says that there is 1; use the "
                               "launcher of the MPI that this program is linked to (with Slurm, srun --mpi=...)");
        // The one buffer of this call is the handle, which a late rank could still have written after a deadline.
        static thread_local MPI_Comm copy;
        MPI_Request request = MPI_REQUEST_NULL;
        detail::check_mpi(MPI_Comm_idup(parent, &copy, &request), "MPI_Comm_idup");
        wait_for(request, options.timeout, "MPI_Comm_idup");
        return copy;
    }

    /// Polls, and after a while sleeps between polls for a small share of the time that it has waited.
    static void wait_for(MPI_Request& request, std::optional<std::chrono::milliseconds> timeout,
                         std::string_view call) {
        using namespace std::chrono;
        auto const start = steady_clock::now();
        for (int done = 0;;) {
            detail::check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
            if (done != 0) return;
            auto const waited = steady_clock::now() - start;
            if (timeout && duration_cast<milliseconds>(waited) >= *timeout)
                detail::fail<detail::rank_lost>("mpi: ", call, " did not end before the deadline of ", timeout->count(),
                                                " ms: a rank is late, stopped or gone, and MPI does not say which");
            if (waited > milliseconds(20))
                std::this_thread::sleep_for(std::min<nanoseconds>(waited / 64, milliseconds(5)));
        }
    }

    MPI_Comm comm() const {
        if (!state_->broken.empty()) throw detail::rank_lost(state_->broken);
        if (!detail::mpi_is_running()) detail::fail<comm_error>("mpi: the communicator was used after MPI_Finalize");
        return state_->comm;
    }

    template <class Step>
    void or_break(Step const& step) {
        try {
            step();
        } catch (comm_error const& problem) {
            state_->broken = problem.what();
            throw;
        }
    }

    void check(int code, std::string_view call) {
        if (code != MPI_SUCCESS) or_break([&] { detail::check_mpi(code, call); });
    }

    template <class Start>
    void await(std::string_view call, Start const& start) {
        MPI_Request request = MPI_REQUEST_NULL;
        check(start(&request), call);
        or_break([&] { wait_for(request, deadline_suspended_ ? std::nullopt : options_.timeout, call); });
    }

    /// A copy of `input` in the staging buffer, followed by `room` bytes.
    std::span<std::byte> stage(std::span<std::byte const> input, std::size_t room) {
        comm();
        auto& staging = state_->staging;
        if (staging.size() < input.size() + room) staging.resize(input.size() + room);
        detail::copy_bytes(staging.data(), input.data(), input.size());
        return std::span(staging).first(input.size() + room);
    }

    /// Runs an in-place collective part by part. `call` is given a request if it must not block.
    template <class Call>
    void update(std::span<std::byte> data, std::size_t unit, std::string_view name, Call const& call) {
        std::size_t const limit =
            std::min<std::size_t>(options_.max_message_bytes, staged_ ? max_staged_bytes : INT_MAX);
        while (!data.empty()) {
            auto const part = data.first(std::min(data.size(), std::max(unit, limit / unit * unit)));
            auto const elements = static_cast<int>(part.size() / unit);
            if (staged_) {
                auto const copy = stage(part, 0);
                await(name, [&](MPI_Request* request) { return call(copy.data(), elements, request); });
                std::memcpy(part.data(), copy.data(), part.size());
            } else {
                check(call(part.data(), elements, nullptr), name);
            }
            data = data.subspan(part.size());
        }
    }

    /// Runs a gathering collective part by part. `all` is empty on a rank that receives nothing.
    template <class Call>
    void collect(std::span<std::byte const> mine, std::span<std::byte> all, std::string_view name, Call const& call) {
        auto const ranks = static_cast<std::size_t>(size_);
        if (!staged_ && mine.size() <= options_.max_message_bytes.value() && mine.size() * ranks <= INT_MAX)
            return check(call(mine.data(), all.data(), static_cast<int>(mine.size()), nullptr), name);
        auto const limit = std::clamp<std::size_t>(max_staged_bytes / ranks, 1, options_.max_message_bytes);
        for (std::size_t done = 0; done < mine.size(); done += limit) {
            std::size_t const bytes = std::min(limit, mine.size() - done);
            auto const copy = stage(mine.subspan(done, bytes), bytes * ranks);
            std::byte* const parts = copy.data() + bytes;
            await(name,
                  [&](MPI_Request* request) { return call(copy.data(), parts, static_cast<int>(bytes), request); });
            for (std::size_t rank = 0; rank < ranks && !all.empty(); ++rank)
                std::memcpy(all.data() + rank * mine.size() + done, parts + rank * bytes, bytes);
        }
    }

    std::unique_ptr<state, release> state_;
    mpi_communicator_options options_;
    bool staged_;
    bool deadline_suspended_ = false;
    int rank_ = 0;
    int size_ = 1;
};

} // namespace dataparallel
