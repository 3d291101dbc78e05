#pragma once

#include <dataparallel/comm/detail/group_state.hpp>
#include <dataparallel/comm/detail/mpi_calls.hpp>
#include <dataparallel/comm/detail/poll.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// Messages between the ranks of a job that wait in different groups: notices of a failure, and after a missed
/// deadline the question who is there. Nothing is sent while all goes well. All ranks here are the job's.
class mpi_side_channel {
public:
    using clock = std::chrono::steady_clock;

    explicit mpi_side_channel(MPI_Comm adopted) : comm_(adopted) {
        check_mpi(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
        check_mpi(MPI_Comm_rank(comm_, &rank_), "MPI_Comm_rank");
        check_mpi(MPI_Comm_size(comm_, &size_), "MPI_Comm_size");
    }
    mpi_side_channel(mpi_side_channel const&) = delete;
    mpi_side_channel& operator=(mpi_side_channel const&) = delete;

    /// Messages may still be on their way, and must not reach a later communicator that reuses this one's number.
    ~mpi_side_channel() {
        if (!sent_.empty() || !last_heard_.empty())
            keep_for_good(std::make_shared<std::list<sent_notice>>(std::move(sent_)));
        else if (mpi_is_running())
            MPI_Comm_free(&comm_);
    }

    int size() const { return size_; }

    void send_notice(std::span<int const> ranks, std::uint64_t key, std::string const& cause) {
        constexpr std::size_t longest = 400;
        auto const bytes = std::make_shared<std::string const>(
            std::string(reinterpret_cast<char const*>(&key), sizeof key) + cause.substr(0, longest));
        std::scoped_lock const lock(mutex_);
        for (int const rank : ranks) {
            if (rank == rank_) continue;
            sent_.push_back({rank, bytes, MPI_REQUEST_NULL});
            check_mpi(MPI_Issend(bytes->data(), static_cast<int>(bytes->size()), MPI_BYTE, rank, notice_tag, comm_,
                                 &sent_.back().request),
                      "MPI_Issend");
        }
    }

    bool are_notices_delivered(std::span<int const> ranks) {
        std::scoped_lock const lock(mutex_);
        sent_.remove_if([](sent_notice& sent) {
            int done = 0;
            check_mpi(MPI_Test(&sent.request, &done, MPI_STATUS_IGNORE), "MPI_Issend");
            return done != 0;
        });
        return std::ranges::find_first_of(sent_, ranks, {}, &sent_notice::rank) == sent_.end();
    }

    std::optional<std::string> notice(std::uint64_t key) {
        std::scoped_lock const lock(mutex_);
        auto const found = notices_.find(key);
        return found == notices_.end() ? std::nullopt : std::optional(found->second);
    }

    void forget_notices() {
        std::scoped_lock const lock(mutex_);
        notices_.clear();
    }

    /// Takes what has arrived, and answers questions.
    void receive() {
        std::scoped_lock const lock(mutex_);
        for (;;) {
            int found = 0;
            int length = 0;
            MPI_Status about;
            check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &found, &about), "MPI_Iprobe");
            if (found == 0) return;
            MPI_Get_count(&about, MPI_BYTE, &length);
            std::string bytes(static_cast<std::size_t>(length), '\0');
            check_mpi(
                MPI_Recv(bytes.data(), length, MPI_BYTE, about.MPI_SOURCE, about.MPI_TAG, comm_, MPI_STATUS_IGNORE),
                "MPI_Recv");
            if (about.MPI_TAG == notice_tag) {
                std::uint64_t key = 0;
                std::memcpy(&key, bytes.data(), sizeof key);
                notices_.emplace(key, bytes.substr(sizeof key));
                continue;
            }
            last_heard_[about.MPI_SOURCE] = clock::now();
            if (about.MPI_TAG == question_tag) send_empty(about.MPI_SOURCE, answer_tag);
        }
    }

    /// The `members` that have been in no collective `since` then, or if there are none, such ranks of the whole job.
    std::vector<int> find_silent(std::span<int const> members, clock::time_point since,
                                 std::chrono::milliseconds timeout) {
        for (int rank = 0; rank < size_; ++rank)
            if (rank != rank_) send_empty(rank, question_tag);
        poll_until([] { return false; }, clock::now(), std::min(timeout, std::chrono::milliseconds(500)),
                   [&] { receive(); });
        std::scoped_lock const lock(mutex_);
        last_heard_[rank_] = clock::now();
        std::vector<int> silent;
        for (int rank = 0; rank < size_; ++rank)
            if (auto const heard = last_heard_.find(rank); heard == last_heard_.end() || heard->second < since)
                silent.push_back(rank);
        auto silent_members = silent;
        std::erase_if(silent_members, [&](int rank) { return std::ranges::find(members, rank) == members.end(); });
        return silent_members.empty() ? silent : silent_members;
    }

private:
    static constexpr int notice_tag = 1;
    static constexpr int question_tag = 2;
    static constexpr int answer_tag = 3;

    struct sent_notice {
        int rank;
        std::shared_ptr<std::string const> bytes;
        MPI_Request request;
    };

    void send_empty(int rank, int tag) const {
        MPI_Request request = MPI_REQUEST_NULL;
        check_mpi(MPI_Isend(nullptr, 0, MPI_BYTE, rank, tag, comm_, &request), "MPI_Isend");
        MPI_Request_free(&request);
    }

    MPI_Comm comm_;
    int rank_ = 0;
    int size_ = 1;
    std::mutex mutex_;
    std::list<sent_notice> sent_;
    std::map<std::uint64_t, std::string> notices_;
    std::map<int, clock::time_point> last_heard_;
};

} // namespace dataparallel::detail
