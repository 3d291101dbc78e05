#pragma once

#include <dataparallel/comm/detail/combine.hpp>
#include <dataparallel/comm/detail/parts.hpp>
#include <dataparallel/comm/detail/protocol.hpp>
#include <dataparallel/torch/detail/group.hpp>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <algorithm>
#include <chrono>
#include <concepts>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {
class splitting_torch_communicator;
}

/// The device and the deadline of a `torch_communicator`.
struct torch_communicator_options {
    /// Where the group wants its tensors: the CPU for Gloo, and this rank's GPU for NCCL.
    c10::Device device = c10::kCPU;
    /// The longest wait in one exchange; by default the group's own.
    std::optional<std::chrono::milliseconds> timeout = std::nullopt;
};

/// A communicator over one of libtorch's process groups, which it shares with the caller. Data passes through tensors
/// on the group's device. Once the group has failed, every call throws `comm_error`.
class torch_communicator {
public:
    static constexpr comm_refinements refinements{
        .broadcast = true, .all_reduce = true, .deadline = true, .all_to_all = true};

    /// From a back end, such as a `c10d::ProcessGroupGloo`.
    template <std::derived_from<c10d::Backend> Backend>
    explicit torch_communicator(c10::intrusive_ptr<Backend> group, torch_communicator_options const& options = {})
        : torch_communicator(detail::torch_group::of_whole_job(std::move(group), {}), options) {
        if (options.timeout && options.timeout->count() <= 0)
            detail::fail<config_error>("torch: timeout is ", options.timeout->count(),
                                       " ms; make it positive or leave it unset");
    }

    /// From the back end that `group` has for the device.
    template <std::derived_from<c10d::ProcessGroup> Group>
    explicit torch_communicator(c10::intrusive_ptr<Group> const& group, torch_communicator_options const& options = {})
        : torch_communicator(backend_of(group.get(), options.device), options) {}

    int rank() const { return native_handle()->getRank(); }
    int size() const { return native_handle()->getSize(); }
    /// The process group's back end, for calls of your own.
    c10::intrusive_ptr<c10d::Backend> const& native_handle() const { return state().backend; }
    /// For the library's own use.
    torch_communicator_options const& options() const { return options_; }

    void all_gather(std::span<std::byte const> mine, std::span<std::byte> all) {
        detail::check_gather_room(mine, all, size());
        if (mine.empty()) return;
        state().exchange("all_gather", [&] {
            std::vector inputs{to_device(mine)};
            at::Tensor const gathered = inputs[0].new_empty({size(), inputs[0].numel()});
            std::vector<std::vector<at::Tensor>> outputs{gathered.unbind()};
            auto work = native_handle()->allgather(outputs, inputs, timed<c10d::AllgatherOptions>());
            if (mine.size() == detail::opening_exchange::entry_bytes)
                state().wait_for_opening(std::move(work));
            else
                work->wait();
            on_host(all).copy_(gathered.flatten());
        });
    }

    // The refinements. Use them through the free functions, which check their arguments.

    bool suspend_deadline(bool suspended) { return std::exchange(deadline_suspended_, suspended); }

    void broadcast(std::span<std::byte> data, int root) {
        state().exchange("broadcast", [&] {
            std::vector tensors{to_device(data)};
            auto how = timed<c10d::BroadcastOptions>();
            how.rootRank = root;
            native_handle()->broadcast(tensors, how)->wait();
            if (rank() != root) on_host(data).copy_(tensors[0]);
        });
    }

    void all_reduce(std::span<std::byte> data, reduction const& how) {
        // A group's minimum and maximum may lose a NaN, and it lacks some of the narrow and unsigned types.
        if (how.op != op::sum || detail::size_of(how.type) < 4) return fold_on_host(data, how);
        state().exchange("all_reduce", [&] {
            at::Tensor const bytes = to_device(data);
            std::vector tensors{bytes.view(summed_as(how.type))};
            native_handle()->allreduce(tensors, timed<c10d::AllreduceOptions>())->wait();
            on_host(data).copy_(bytes);
        });
    }

    void all_to_all(detail::sent_parts to, detail::received_parts from, std::uint64_t longest) {
        constexpr std::size_t most_in_a_round = std::size_t{256} << 20;
        std::size_t const limit = std::max<std::size_t>(1, most_in_a_round / to.size());
        for (std::size_t done = 0; done < longest; done += limit)
            state().exchange("all_to_all", [&] { exchange_round({done, limit}, to, from); });
    }

private:
    friend struct detail::group_access;
    friend class detail::splitting_torch_communicator;
    using handle = detail::group_handle<detail::torch_group>;

    torch_communicator(std::shared_ptr<detail::torch_group> group, torch_communicator_options const& options)
        : state_(std::make_shared<handle>(std::move(group))), options_(options) {
        state().device = options.device;
    }

    detail::torch_group* shared_state() const { return state_->get(); }
    detail::torch_group& state() const { return *shared_state(); }

    static c10::intrusive_ptr<c10d::Backend> backend_of(c10d::ProcessGroup* group, c10::Device device) {
        try {
            return group != nullptr ? group->getBackend(device.type()) : c10::intrusive_ptr<c10d::Backend>();
        } catch (c10::Error const&) {
            detail::fail<config_error>("torch: the process group has no back end for the device ", device.str(),
                                       "; set `device` to one that it serves");
        }
    }

    /// Signed and unsigned sums have the same bits.
    static at::ScalarType summed_as(number_type type) {
        if (type == number_type::float32) return at::kFloat;
        if (type == number_type::float64) return at::kDouble;
        return detail::size_of(type) == 4 ? at::kInt : at::kLong;
    }

    static at::Tensor on_host(std::span<std::byte> data) {
        return at::from_blob(data.data(), {std::ssize(data)}, at::kByte);
    }

    /// A copy even on the CPU, since a group may still write to its tensors after it has failed.
    at::Tensor to_device(std::span<std::byte const> data) const {
        return on_host({const_cast<std::byte*>(data.data()), data.size()})
            .to(options_.device, at::kByte, /*non_blocking=*/false, /*copy=*/true);
    }

    template <class Options>
    Options timed() const {
        // c10d cannot say "no deadline". This is about the most milliseconds that an `int` holds.
        constexpr std::chrono::days longest{24};
        Options how;
        how.timeout = deadline_suspended_ ? longest : options_.timeout.value_or(c10d::kUnsetTimeout);
        return how;
    }

    void exchange_round(detail::part_round const& round, detail::sent_parts to, detail::received_parts from) {
        auto sent = round.sizes<std::int64_t>(to);
        auto received = round.sizes<std::int64_t>(from);
        at::Tensor input = at::empty({std::reduce(sent.begin(), sent.end())}, at::kByte);
        round.pack(to, static_cast<std::byte*>(input.data_ptr()));
        input = input.to(options_.device);
        at::Tensor output = input.new_empty({std::reduce(received.begin(), received.end())});
        native_handle()->alltoall_base(output, input, received, sent, timed<c10d::AllToAllOptions>())->wait();
        at::Tensor const arrived = output.cpu();
        round.unpack(static_cast<std::byte const*>(arrived.data_ptr()), from);
    }

    void fold_on_host(std::span<std::byte> data, reduction const& how) {
        detail::gather_in_rounds(detail::channel_of(*this), data, [&](std::span<std::byte> part, std::byte const* all) {
            std::memcpy(part.data(), all, part.size());
            for (std::size_t other = 1; other < static_cast<std::size_t>(size()); ++other)
                how.combine(part.data(), part.data(), all + other * part.size(), part.size());
        });
    }

    std::shared_ptr<handle> state_;
    torch_communicator_options options_;
    bool deadline_suspended_ = false;
};

} // namespace dataparallel
