#pragma once

#include <dataparallel/comm/any_communicator.hpp>

namespace dataparallel {

/// While this lives, this rank waits in collectives for as long as it takes, asleep, and still notices ranks that die
/// or leave. It is local: make one on the ranks that wait for slow work. A communicator without the `deadline`
/// refinement waits as it always does.
class [[nodiscard]] without_deadline {
public:
    template <communicator C>
    explicit without_deadline(C& comm) : channel_(detail::channel_of(comm)), was_suspended_(suspend_deadline(true)) {}
    without_deadline(without_deadline const&) = delete;
    without_deadline& operator=(without_deadline const&) = delete;
    ~without_deadline() { suspend_deadline(was_suspended_); }

private:
    bool suspend_deadline(bool suspended) const {
        return channel_.native->suspend_deadline != nullptr &&
               channel_.native->suspend_deadline(channel_.object, suspended);
    }

    detail::channel channel_;
    bool was_suspended_;
};

} // namespace dataparallel
