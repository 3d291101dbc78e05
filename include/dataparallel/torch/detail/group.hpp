#pragma once

#include <dataparallel/comm/detail/group_state.hpp>
#include <dataparallel/comm/detail/protocol.hpp>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Holds one process group, and waits for its calls. Notices of a failure pass through the job's store.
class torch_group final : public group_state {
public:
    torch_group(identity given, c10::intrusive_ptr<c10d::Backend> group, c10::intrusive_ptr<c10d::Store> keys)
        : group_state(std::move(given)), backend(std::move(group)), store(std::move(keys)) {}

    static void require_backend(c10::intrusive_ptr<c10d::Backend> const& group) {
        if (!group) fail<config_error>("torch: the process group is null; pass one that has this rank");
    }

    static std::shared_ptr<torch_group> of_whole_job(c10::intrusive_ptr<c10d::Backend> group,
                                                     c10::intrusive_ptr<c10d::Store> keys) {
        require_backend(group);
        auto job = whole_job(static_cast<std::size_t>(group->getSize()));
        return std::make_shared<torch_group>(std::move(job), std::move(group), std::move(keys));
    }

    /// Calls `work`, and turns libtorch's errors into ours. After one, every call throws.
    template <class Work>
    void exchange(std::string_view call, Work const& work) {
        require_usable();
        if (broken_.empty()) {
            try {
                return work();
            } catch (rank_lost const&) {
                throw;
            } catch (c10::Error const& problem) {
                broken_ = message("torch: ", call, " failed: ", problem.what_without_backtrace());
            } catch (std::exception const& problem) {
                broken_ = message("torch: ", call, " failed: ", problem.what());
            }
        }
        throw rank_lost(broken_);
    }

    /// A `wait` with a timeout would abort an NCCL group, so where a notice may come this polls.
    void wait_for_opening(c10::intrusive_ptr<c10d::Work> work) {
        using namespace std::chrono;
        count_exchange();
        opening_ = std::move(work);
        if (is_interruptible()) {
            auto const start = steady_clock::now();
            for (nanoseconds next_look = milliseconds(50); !opening_->isCompleted();) {
                auto const waited = steady_clock::now() - start;
                if (waited < milliseconds(2))
                    std::this_thread::yield();
                else
                    std::this_thread::sleep_for(std::min<nanoseconds>(waited / 64, milliseconds(5)));
                if (waited < next_look) continue;
                abandon_if_notified();
                next_look = waited + std::min<nanoseconds>(waited, milliseconds(250));
            }
        }
        std::exchange(opening_, {})->wait();
    }

    c10::intrusive_ptr<c10d::Backend> backend;
    c10::intrusive_ptr<c10d::Store> store; ///< null where no subgroups can be made, and so no notice is posted
    c10::Device device = c10::kCPU;

private:
    static std::string name_of_notice(std::uint64_t key) { return "dataparallel/notice/" + to_hex(key); }

    void post_notice(std::uint64_t key, std::string const& cause) override {
        try {
            store->set(name_of_notice(key), std::vector<std::uint8_t>(cause.begin(), cause.end()));
        } catch (std::exception const&) { // NOLINT(bugprone-empty-catch): the deadline then ends the waits
        }
    }

    std::optional<std::string> find_notice(std::uint64_t key) override {
        try {
            if (!store->check({name_of_notice(key)})) return std::nullopt;
            auto const cause = store->get(name_of_notice(key));
            return std::string(cause.begin(), cause.end());
        } catch (std::exception const&) {
            return std::nullopt; // The group may outlive the process that serves the store.
        }
    }

    void complete_exchange(bool has_entered) override {
        exchange("all_gather", [&] {
            if (!has_entered) {
                std::vector inputs{
                    at::zeros({std::int64_t{opening_exchange::entry_bytes}}, at::dtype(at::kByte).device(device))};
                std::vector<std::vector<at::Tensor>> outputs{
                    inputs[0].new_empty({backend->getSize(), inputs[0].numel()}).unbind()};
                count_exchange();
                opening_ = backend->allgather(outputs, inputs);
            }
            std::exchange(opening_, {})->wait();
        });
    }

    bool reports_leaving() const override { return false; }

    c10::intrusive_ptr<c10d::Work> opening_; ///< outlives its call if that is abandoned
    std::string broken_;
};

} // namespace dataparallel::detail
