// Tensors on a GPU. Without one it exits with 77. With -DUSE_C10D_NCCL it also runs an NCCL group of one rank.

#include <dataparallel/collate/collate.hpp>
#include <dataparallel/comm/object_bytes.hpp>
#include <dataparallel/plan/batch.hpp>
#include <dataparallel/plan/deal.hpp>
#include <dataparallel/testing/check_communicator.hpp>
#include <dataparallel/testing/thread_ranks.hpp>
#include <dataparallel/torch/collectives.hpp>
#include <dataparallel/torch/communicator.hpp>
#include <dataparallel/torch/tensors.hpp>

#include <torch/cuda.h>
#include <torch/types.h>

#ifdef USE_C10D_NCCL
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

namespace dp = dataparallel;

namespace {

void expect_on_gpu(bool holds, int line = __builtin_LINE()) {
    if (!holds) throw std::logic_error("the check at line " + std::to_string(line) + " failed");
}

/// Rank 1 keeps its tensors on the CPU.
void check_tensors_on(dp::any_communicator const& comm, c10::Device gpu) {
    auto const device = comm.rank() == 1 ? c10::Device(c10::kCPU) : gpu;
    for (auto const type : {at::kFloat, at::kHalf, at::kBFloat16, at::kLong}) {
        auto const made = [&](int factor) {
            auto const values = (torch::arange(60'000, device) % 5 * factor).to(type);
            return std::vector{values.clone(), values.view({3, -1}).t(), values.slice(0, 0, 9, 2).clone(),
                               values.slice(0, 0, 0)};
        };
        auto const holds = [&](std::vector<at::Tensor> const& tensors, int factor, c10::Device where) {
            return std::ranges::equal(tensors, made(factor), [&](at::Tensor const& found, at::Tensor const& right) {
                return found.device() == where && found.scalar_type() == type && found.cpu().equal(right.cpu());
            });
        };
        auto const mine = made(comm.rank() + 1);
        expect_on_gpu(holds(dp::all_gather(comm, mine).back(), comm.size(), c10::kCPU));
        expect_on_gpu(holds(dp::from_bytes<std::vector<at::Tensor>>(dp::to_bytes(mine)), comm.rank() + 1, c10::kCPU));
        dp::all_reduce(comm, mine, dp::op::sum);
        expect_on_gpu(holds(mine, comm.size() * (comm.size() + 1) / 2, device));
        auto const sent = made(comm.rank() + 1);
        dp::broadcast(comm, sent, comm.size() - 1);
        expect_on_gpu(holds(sent, comm.size(), device));
    }
    auto const weight = torch::full({4}, comm.rank() + 1.0, device).requires_grad_();
    dp::broadcast(comm, weight);
    (weight * comm.rank()).sum().backward();
    dp::all_reduce(comm, weight.grad(), dp::op::max);
    expect_on_gpu(weight.sum().item<int>() == 4 && weight.grad()[0].item<int>() == comm.size() - 1);
}

void check_pinned_collation(c10::Device gpu) {
    std::vector<std::vector<int>> const texts{{1, 2, 3}, {4, 5}};
    auto const mine = dp::indices(texts.size()) | dp::batch({.size = 2, .batches_per_step = 1}) | dp::deal({});
    auto const pinned = torch::empty({6}, torch::dtype(at::kLong).pinned_memory(gpu.is_cuda()));
    auto const batch = dp::as_tensors(dp::collate(
        mine[0][0], [&](dp::index sample) { return std::span(texts[sample]); },
        dp::token_buffers<std::int64_t>{.tokens = {pinned.data_ptr<std::int64_t>(), 6}}));
    expect_on_gpu(batch.tokens.is_pinned() == gpu.is_cuda());
    auto const copy = batch.tokens.to(gpu, at::kLong, /*non_blocking=*/true);
    expect_on_gpu(copy.cpu().equal(torch::tensor({{1, 2, 3}, {4, 5, 0}})));
}

void check_nccl([[maybe_unused]] c10::Device gpu) {
#ifdef USE_C10D_NCCL
    auto const group = c10::make_intrusive<c10d::ProcessGroupNCCL>(c10::make_intrusive<c10d::HashStore>(), 0, 1);
    dp::torch_communicator comm(group, {.device = gpu});
    dp::testing::check_communicator(comm);
    check_tensors_on(comm, gpu);
    group->shutdown();
    std::puts("passed: an NCCL group of one rank");
#else
    std::puts("skipped: NCCL, since USE_C10D_NCCL is not defined");
#endif
}

} // namespace

int main() try {
    bool const has_gpu = torch::cuda::is_available();
    // Without a GPU the checks still run, on the CPU, so that they stay right.
    c10::Device const device = has_gpu ? c10::Device(c10::kCUDA, 0) : c10::Device(c10::kCPU);
    dp::testing::run_ranks(3, [&](dp::any_communicator& comm) { check_tensors_on(comm, device); });
    check_pinned_collation(device);
    if (!has_gpu) {
        std::puts("skipped: libtorch finds no GPU");
        return 77;
    }
    std::puts("passed: CUDA tensors through the collectives, and collation into pinned memory");
    check_nccl(device);
} catch (std::exception const& problem) {
    std::fprintf(stderr, "%s\n", problem.what());
    return 1;
}
