#pragma once

// A forked child has copies of its parent's objects and descriptors, and none of its other threads.

#include <dataparallel/core/error.hpp>

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <mutex>
#include <new>
#include <set>
#include <string_view>
#include <utility>

namespace dataparallel::detail::os {

/// What our `pthread_atfork` handlers keep. Objects point to the one that they were made with, since a shared library
/// may have its own.
struct fork_state {
    std::uint64_t forks = 0; ///< Changes only in a new child, which has one thread.
    std::mutex mutex;        ///< Held during a fork.
    std::set<int> parent_only;

    static fork_state& get() {
        // It is never destroyed, since an object may outlive `main`.
        static fork_state* state = nullptr;
        [[maybe_unused]] static int const registered = [] {
            state = new fork_state;
            if (::pthread_atfork([] { state->mutex.lock(); }, [] { state->mutex.unlock(); },
                                 [] { state->enter_child(); }) != 0)
                throw std::bad_alloc();
            return 0;
        }();
        return *state;
    }

private:
    /// The numbers stay taken, so that an owner that closes one in the child closes nobody else's file.
    void enter_child() {
        ++forks;
        if (!parent_only.empty()) {
            int const nothing = ::open("/", O_PATH | O_CLOEXEC);
            for (int const number : parent_only)
                if (::dup3(nothing, number, O_CLOEXEC) < 0) ::close(number);
            ::close(nothing);
        }
        mutex.unlock();
    }
};

/// The process that made an object. Asking costs no system call.
class home_process {
public:
    /// Whether this is a copy in a forked child.
    bool is_inherited() const { return state_->forks != forks_; }

    /// Throws in a forked child. `who` names the object for the user.
    void require(std::string_view who) const {
        if (is_inherited()) [[unlikely]]
            fail<config_error>(who, ": this process is a forked child of the one that made the object; ",
                               "make a new one after the fork");
    }

private:
    fork_state const* state_ = &fork_state::get();
    std::uint64_t forks_ = state_->forks;
};

/// Keeps a descriptor, and so its lock or connection, from forked children. It must end before the descriptor closes.
class parent_only {
public:
    parent_only() = default;

    /// `open()` returns the descriptor, or a negative number. No fork happens meanwhile.
    template <class Open>
    explicit parent_only(Open open) {
        std::scoped_lock const no_fork(state_->mutex);
        number_ = open();
        int const code = errno;
        if (number_ >= 0) state_->parent_only.insert(number_);
        errno = code;
    }
    parent_only(parent_only&& other) noexcept : state_(other.state_), number_(std::exchange(other.number_, -1)) {}
    parent_only& operator=(parent_only&& other) noexcept {
        std::swap(state_, other.state_);
        std::swap(number_, other.number_);
        return *this;
    }
    ~parent_only() {
        if (number_ < 0) return;
        std::scoped_lock const no_fork(state_->mutex);
        state_->parent_only.erase(number_);
    }

private:
    fork_state* state_ = &fork_state::get();
    int number_ = -1;
};

} // namespace dataparallel::detail::os
