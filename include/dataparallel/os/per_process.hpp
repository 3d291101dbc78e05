#pragma once

#include <dataparallel/os/fork.hpp>

#include <atomic>
#include <memory>

namespace dataparallel::detail::os {

/// A `Value` of which a forked child gets a new one. The child neither uses nor destroys the parent's, whose mutex may
/// be held for good and whose connections are still in use.
template <class Value>
class per_process {
public:
    per_process() = default;
    per_process(per_process const&) = delete;
    per_process& operator=(per_process const&) = delete;
    ~per_process() {
        if (owned const* const last = current_; !last->home.is_inherited()) delete last;
    }

    Value& get() {
        owned* seen = current_;
        if (seen->home.is_inherited()) {
            auto fresh = std::make_unique<owned>();
            if (current_.compare_exchange_strong(seen, fresh.get())) seen = fresh.release();
        }
        return seen->value;
    }

private:
    struct owned {
        home_process home;
        Value value;
    };

    std::atomic<owned*> current_ = new owned;
};

} // namespace dataparallel::detail::os
