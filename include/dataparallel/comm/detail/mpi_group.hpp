#pragma once

#include <dataparallel/comm/detail/group_state.hpp>
#include <dataparallel/comm/detail/mpi_side_channel.hpp>

#include <array>
#include <chrono>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Owns one MPI communicator, and waits for its calls.
class mpi_group final : public group_state {
public:
    mpi_group(identity given, MPI_Comm adopted, std::shared_ptr<mpi_side_channel> side,
              std::optional<std::chrono::milliseconds> timeout)
        : group_state(std::move(given)), comm_(adopted), side_(std::move(side)), timeout_(timeout) {}

    /// A collective cannot be cancelled, so after a failure MPI may still use the communicator and the buffer.
    ~mpi_group() override {
        if (!broken_.empty() || opening_ != MPI_REQUEST_NULL)
            keep_for_good(std::make_shared<std::vector<std::byte>>(std::move(staging_)));
        else if (mpi_is_running())
            MPI_Comm_free(&comm_);
    }

    MPI_Comm handle() const { return comm_; }
    std::shared_ptr<mpi_side_channel> const& side_channel() const { return side_; }

    /// The handle, if it may be used.
    MPI_Comm comm() const {
        require_usable();
        if (!broken_.empty()) throw rank_lost(broken_);
        if (!mpi_is_running()) fail<comm_error>("mpi: the communicator was used after MPI_Finalize");
        return comm_;
    }

    void check(int code, std::string_view call) {
        if (code != MPI_SUCCESS) or_break([&] { check_mpi(code, call); });
    }

    /// Starts a call with `start(MPI_Request*)`, and waits for it.
    template <class Start>
    void await(std::string_view call, Start const& start) {
        MPI_Request request = MPI_REQUEST_NULL;
        check(start(&request), call);
        wait(call, [&] { return has_ended(request, call); });
    }

    /// A copy of `input` in the staging buffer, followed by `room` bytes.
    std::span<std::byte> stage(std::span<std::byte const> input, std::size_t room) {
        comm();
        if (staging_.size() < input.size() + room) staging_.resize(input.size() + room);
        copy_bytes(staging_.data(), input.data(), input.size());
        return std::span(staging_).first(input.size() + room);
    }

    /// Never a blocking call: this is where ranks wait for one another, so they should sleep, heed the deadline and
    /// hear of failures.
    bool barrier(std::uint64_t token) {
        std::array const mine{token, ~token};
        auto const shared = stage(std::as_bytes(std::span(mine)), 0);
        count_exchange();
        check(MPI_Iallreduce(MPI_IN_PLACE, shared.data(), 2, MPI_UINT64_T, MPI_BAND, comm_, &opening_),
              "MPI_Allreduce");
        wait_for_opening();
        return std::memcmp(shared.data(), mine.data(), sizeof mine) == 0;
    }

    bool deadline_suspended = false;

private:
    template <class Step>
    void or_break(Step const& step) {
        try {
            step();
        } catch (comm_error const& problem) {
            broken_ = problem.what();
            throw;
        }
    }

    bool has_ended(MPI_Request& request, std::string_view call) {
        int done = 0;
        check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), call);
        return done != 0;
    }

    void wait_for_opening() {
        wait("MPI_Allreduce", [&] { return has_ended(opening_, "MPI_Allreduce"); });
    }

    template <class IsDone>
    void wait(std::string_view call, IsDone const& is_done) {
        auto const start = std::chrono::steady_clock::now();
        auto const listen = [&] {
            or_break([&] { side_->receive(); });
            if (opening_ != MPI_REQUEST_NULL) abandon_if_notified();
        };
        auto const limit = deadline_suspended ? std::nullopt : timeout_;
        if (poll_until(is_done, start, limit, listen) || !limit) return;
        or_break([&] {
            auto const silent = side_->find_silent(job_ranks(), start, *limit);
            fail<rank_lost>("mpi: ", call, " did not end before the deadline of ", limit->count(), " ms: ",
                            silent.empty() ? "all ranks are in collectives, but not in this one"
                                           : name_ranks(silent) + " did not arrive",
                            "; look for a stopped or stuck process, or raise the timeout");
        });
    }

    void post_notice(std::uint64_t key, std::string const& cause) override {
        if (mpi_is_running()) side_->send_notice(job_ranks(), key, cause);
    }

    std::optional<std::string> find_notice(std::uint64_t key) override { return side_->notice(key); }

    void complete_exchange(bool has_entered) override {
        if (has_entered)
            wait_for_opening();
        else
            barrier(0);
    }

    /// Leaves no notice on its way, since MPI may not end with one.
    void end_failure() override {
        if (id() == 0) side_->forget_notices();
        wait("MPI_Issend", [&] { return side_->are_notices_delivered(job_ranks()); });
        barrier(0);
    }

    bool reports_leaving() const override { return false; }

    MPI_Comm comm_;
    std::shared_ptr<mpi_side_channel> side_;
    std::optional<std::chrono::milliseconds> timeout_;
    std::vector<std::byte> staging_;
    MPI_Request opening_ = MPI_REQUEST_NULL; ///< outlives its call if that is abandoned
    std::string broken_;
};

} // namespace dataparallel::detail
