#pragma once

#include <dataparallel/comm/detail/mpi_group.hpp>
#include <dataparallel/comm/detail/parts.hpp>
#include <dataparallel/comm/guards.hpp>
#include <dataparallel/comm/launch.hpp>

#include <chrono>
#include <climits>
#include <iterator>
#include <memory>
#include <numeric>
#include <optional>
#include <vector>

namespace dataparallel {

/// The deadline and the size of the messages of an `mpi_communicator`.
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
    static constexpr comm_refinements refinements{.barrier = true,
                                                  .broadcast = true,
                                                  .gather = true,
                                                  .all_reduce = true,
                                                  .subgroup = true,
                                                  .deadline = true,
                                                  .all_to_all = true};

    /// Collective. All ranks pass the same options.
    explicit mpi_communicator(MPI_Comm parent, mpi_communicator_options const& options = {})
        : mpi_communicator(join(parent, options), options) {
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
    MPI_Comm native_handle() const { return state_->handle(); }

    /// Collective. The ranks that can share memory with this one.
    mpi_communicator node_group() {
        detail::opening_exchange const opening(detail::channel_of(*this),
                                               {.kind = collective::subgroup, .signature = 1});
        MPI_Comm group = MPI_COMM_NULL;
        check(MPI_Comm_split_type(comm(), MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &group), "MPI_Comm_split_type");
        int ranks = 0;
        check(MPI_Comm_size(group, &ranks), "MPI_Comm_size");
        std::vector<int> members(static_cast<std::size_t>(ranks));
        check(MPI_Allgather(&rank_, 1, MPI_INT, members.data(), 1, MPI_INT, group), "MPI_Allgather");
        return adopt(group, members);
    }

    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        detail::check_gather_room(mine, all, size_);
        collect(mine, all, "MPI_Allgather", [&](void const* in, void* out, int bytes, MPI_Request* request) {
            return request != nullptr ? MPI_Iallgather(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, comm(), request)
                                      : MPI_Allgather(in, bytes, MPI_BYTE, out, bytes, MPI_BYTE, comm());
        });
    }

    // The refinements. Use them through the free functions, which check their arguments.

    bool suspend_deadline(bool suspended) { return std::exchange(state_->deadline_suspended, suspended); }

    bool barrier(std::uint64_t token) { return state_->barrier(token); }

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

    /// Always through the staging buffer, since MPI wants the parts within an `int` of one another.
    void all_to_all(detail::sent_parts to, detail::received_parts from, std::uint64_t longest) {
        constexpr std::size_t most_of_a_part = std::size_t{1} << 20;
        std::size_t const limit = std::clamp<std::size_t>(options_.max_message_bytes / to.size(), 1, most_of_a_part);
        for (std::size_t done = 0; done < longest; done += limit) exchange_round({done, limit}, to, from);
    }

    mpi_communicator subgroup(std::span<int const> members) {
        MPI_Comm group = MPI_COMM_NULL;
        auto const place = static_cast<int>(std::ranges::find(members, rank_) - members.begin());
        check(MPI_Comm_split(comm(), members.front(), place, &group), "MPI_Comm_split");
        return adopt(group, members);
    }

private:
    friend struct detail::group_access;

    static constexpr std::size_t max_staged_bytes = std::size_t{8} << 20;

    mpi_communicator(std::shared_ptr<detail::mpi_group> group, mpi_communicator_options const& options)
        : state_(std::move(group)), options_(options), staged_(options.timeout.has_value()) {
        check(MPI_Comm_set_errhandler(native_handle(), MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
        check(MPI_Comm_rank(native_handle(), &rank_), "MPI_Comm_rank");
        check(MPI_Comm_size(native_handle(), &size_), "MPI_Comm_size");
    }

    mpi_communicator adopt(MPI_Comm group, std::span<int const> members) {
        return {std::make_shared<detail::mpi_group>(state_->next_subgroup(members), group, state_->side_channel(),
                                                    options_.timeout),
                options_};
    }

    static std::shared_ptr<detail::mpi_group> join(MPI_Comm parent, mpi_communicator_options const& options) {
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
        if (auto const launched = parent == MPI_COMM_WORLD && ranks == 1 ? detail::least_launched_ranks() : 1;
            launched != 1)
            fail<config_error>("mpi: the launcher started ", launched,
                               " tasks but MPI says that there is 1; use the "
                               "launcher of the MPI that this program is linked to (with Slurm, srun --mpi=...)");
        auto side = std::make_shared<detail::mpi_side_channel>(duplicate(parent, options.timeout));
        return std::make_shared<detail::mpi_group>(
            detail::group_state::whole_job(static_cast<std::size_t>(side->size())), duplicate(parent, options.timeout),
            side, options.timeout);
    }

    static MPI_Comm duplicate(MPI_Comm parent, std::optional<std::chrono::milliseconds> timeout) {
        auto const copy = std::make_shared<MPI_Comm>(MPI_COMM_NULL);
        MPI_Request request = MPI_REQUEST_NULL;
        detail::check_mpi(MPI_Comm_idup(parent, copy.get(), &request), "MPI_Comm_idup");
        auto const has_ended = [&] {
            int done = 0;
            detail::check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "MPI_Comm_idup");
            return done != 0;
        };
        if (detail::poll_until(has_ended, std::chrono::steady_clock::now(), timeout, [] {}) || !timeout) return *copy;
        detail::keep_for_good(copy); // A late rank could still make MPI write it.
        detail::fail<detail::rank_lost>("mpi: MPI_Comm_idup did not end before the deadline of ", timeout->count(),
                                        " ms: a rank is late, stopped or gone, and MPI does not say which");
    }

    detail::mpi_group* shared_state() const { return state_.get(); }
    MPI_Comm comm() const { return state_->comm(); }
    void check(int code, std::string_view call) { state_->check(code, call); }

    /// Runs an in-place collective part by part. `call` is given a request if it must not block.
    template <class Call>
    void update(std::span<std::byte> data, std::size_t unit, std::string_view name, Call const& call) {
        std::size_t const limit =
            std::min<std::size_t>(options_.max_message_bytes, staged_ ? max_staged_bytes : INT_MAX);
        while (!data.empty()) {
            auto const part = data.first(std::min(data.size(), std::max(unit, limit / unit * unit)));
            auto const elements = static_cast<int>(part.size() / unit);
            if (staged_) {
                auto const copy = state_->stage(part, 0);
                state_->await(name, [&](MPI_Request* request) { return call(copy.data(), elements, request); });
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
            auto const copy = state_->stage(mine.subspan(done, bytes), bytes * ranks);
            std::byte* const parts = copy.data() + bytes;
            state_->await(
                name, [&](MPI_Request* request) { return call(copy.data(), parts, static_cast<int>(bytes), request); });
            for (std::size_t rank = 0; rank < ranks && !all.empty(); ++rank)
                std::memcpy(all.data() + rank * mine.size() + done, parts + rank * bytes, bytes);
        }
    }

    void exchange_round(detail::part_round const& round, detail::sent_parts to, detail::received_parts from) {
        // The counts and the displacements of both sides. They are staged too, as MPI may read them after a deadline.
        std::vector<int> layout;
        auto const lay_out = [&](std::vector<int> const& sizes) {
            layout.insert(layout.end(), sizes.begin(), sizes.end());
            std::exclusive_scan(sizes.begin(), sizes.end(), std::back_inserter(layout), 0);
            return static_cast<std::size_t>(layout.back()) + static_cast<std::size_t>(sizes.back());
        };
        std::size_t const sent = lay_out(round.sizes<int>(to));
        std::size_t const received = lay_out(round.sizes<int>(from));
        // With a byte between them, since MPI refuses two buffers at one address.
        auto const staged = state_->stage(std::as_bytes(std::span(layout)), sent + 1 + received);
        auto const row = [&](std::size_t k) { return reinterpret_cast<int const*>(staged.data()) + k * to.size(); };
        std::byte* const out = staged.data() + layout.size() * sizeof(int);
        std::byte* const in = out + sent + 1;
        round.pack(to, out);
        if (staged_)
            state_->await("MPI_Alltoallv", [&](MPI_Request* request) {
                return MPI_Ialltoallv(out, row(0), row(1), MPI_BYTE, in, row(2), row(3), MPI_BYTE, comm(), request);
            });
        else
            check(MPI_Alltoallv(out, row(0), row(1), MPI_BYTE, in, row(2), row(3), MPI_BYTE, comm()), "MPI_Alltoallv");
        round.unpack(in, from);
    }

    detail::group_handle<detail::mpi_group> state_;
    mpi_communicator_options options_;
    bool staged_;
    int rank_ = 0;
    int size_ = 1;
};

} // namespace dataparallel
