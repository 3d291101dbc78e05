#include "support.hpp"

#include "comm/support.hpp"

#include <dataparallel/comm/all_to_all.hpp>
#include <dataparallel/comm/object_bytes.hpp>
#include <dataparallel/torch/collectives.hpp>

#include <filesystem>
#include <map>
#include <unordered_map>

namespace {

using tensor_vector = std::vector<at::Tensor>;

static_assert(dp::sendable<std::pair<std::string, at::Tensor>> && dp::sendable<at::TensorList> &&
              !dp::detail::tensor_holder<std::filesystem::path> && !dp::detail::tensor_holder<std::string>);

bool is_same_tensor(at::Tensor const& one, at::Tensor const& other) {
    if (!one.defined() || !other.defined()) return one.defined() == other.defined();
    return one.scalar_type() == other.scalar_type() && one.to(at::kComplexDouble).equal(other.to(at::kComplexDouble));
}

bool are_same_tensors(tensor_vector const& one, tensor_vector const& other) {
    return std::ranges::equal(one, other, is_same_tensor);
}

/// Every way to lie in memory, with values that are `factor` times small whole numbers.
tensor_vector awkward_tensors(at::ScalarType type, int factor) {
    auto const values = [&](std::int64_t size) { return (torch::arange(size) % 3 * factor).to(type); };
    return {values(6).view({2, 3}).t(),
            values(12).slice(0, 1, 12, 3),
            values(0).view({2, 0, 3}),
            values(2)[1],
            {},
            values(70'000),
            values(70'000).view({7, -1}).t(),
            values(5).conj()};
}

} // namespace

TEST_CASE("tensors of every type and layout are gathered and broadcast") {
    torch::set_num_threads(1); // the ranks already fill the cores
    CHECK_NOTHROW(dp::testing::run_ranks(3, [](any_comm& threads) {
        minimal_communicator const comm{threads};
        for (auto const& [type, name] : dp::detail::tensor_types) {
            auto const mine = awkward_tensors(type, comm.rank());
            ensure(are_same_tensors(dp::all_gather(comm, mine)[2], awkward_tensors(type, 2)));
            tensor_vector const handles(mine.begin(), mine.end());
            dp::broadcast(comm, mine, 1);
            ensure(are_same_tensors(handles, awkward_tensors(type, 1)));
        }
        auto const uneven = dp::gather(comm, torch::ones({comm.rank(), 2}).requires_grad_(), 1);
        ensure(comm.rank() == 1 ? uneven[2].size(0) == 2 && !uneven[2].requires_grad() : uneven.empty());
        auto const parts = dp::all_to_all(comm, torch::full({3, 2}, comm.rank()).unbind());
        ensure(is_same_tensor(parts[2], torch::full({2}, 2)));
    }));
}

TEST_CASE("a broadcast keeps a model's parameters, and fills what is blank") {
    CHECK_NOTHROW(dp::testing::run_ranks(3, [](any_comm& comm) {
        auto const weight = torch::full({2, 2}, comm.rank() + 1.0).requires_grad_();
        auto const square = (weight * weight).sum();
        torch::OrderedDict<std::string, at::Tensor> named;
        if (comm.rank() != 2) named.insert("weight", weight);
        dp::broadcast(comm, named);
        ensure(is_same_tensor(named["weight"], torch::ones({2, 2})));
        ensure(comm.rank() == 2 || (named["weight"].is_same(weight) && weight.requires_grad()));

        at::Tensor blank = comm.rank() == 1 ? torch::ones({1}).expand({4}) : at::Tensor();
        dp::broadcast(comm, blank, 1);
        ensure(is_same_tensor(blank, torch::ones({4})));

        auto const rows = torch::full({2, 2}, comm.rank());
        dp::broadcast(comm, rows[1], 2);
        ensure(rows.sum().item<int>() == 2 * comm.rank() + 4);

        dp::all_reduce(comm, weight, dp::op::sum);
        ensure(!error_of<c10::Error>([&] { square.backward(); }).empty());
    }));
}

TEST_CASE("tensors are reduced in place") {
    CHECK_NOTHROW(dp::testing::run_ranks(3, [](any_comm& comm) {
        for (auto const& [type, name] : dp::detail::tensor_types) {
            auto const reduces_to = [&, kind = type](dp::op how, int factor) {
                auto const mine = awkward_tensors(kind, comm.rank());
                dp::all_reduce(comm, mine, how);
                return are_same_tensors(mine, awkward_tensors(kind, factor));
            };
            ensure(type == at::kBool || reduces_to(dp::op::sum, 3));
            ensure(c10::isComplexType(type) || (reduces_to(dp::op::max, 2) && reduces_to(dp::op::min, 0)));
            ensure(c10::isIntegralType(type, true) || reduces_to(dp::op::mean, 1));
        }
        // Step by step, the first would overflow and the second lose its ones.
        std::unordered_map<std::string, at::Tensor> narrow(dp::count(1 + 40 * comm.rank()));
        narrow["half"] = torch::full({2}, 60'000, at::kHalf);
        narrow["bfloat"] = torch::full({2}, comm.rank() == 0 ? 256 : 1, at::kBFloat16);
        dp::all_reduce(comm, narrow, dp::op::mean);
        ensure(narrow["half"][0].item<int>() == 60'000 && narrow["bfloat"][0].item<float>() == 86);

        auto const tied = torch::ones({70'000});
        dp::all_reduce(comm, tensor_vector{tied, tied.detach()}, dp::op::sum);
        ensure(tied[0].item<int>() == 3);

        auto const halves = tied.chunk(2);
        dp::all_reduce(comm, halves | std::views::transform([](at::Tensor const& half) { return half[1]; }),
                       dp::op::sum);
        dp::broadcast(comm, at::TensorList(halves));
        ensure(tied[1].item<int>() == 9 && tied[2].item<int>() == 3);

        auto const inferred = [] {
            c10::InferenceMode const mode;
            return torch::ones({2}, at::kHalf);
        }();
        dp::all_reduce(comm, inferred, dp::op::sum);
        ensure(inferred[0].item<int>() == 3);
    }));
}

TEST_CASE("tensors that differ, or cannot travel, are an error on every rank") {
    auto const reducing = [](at::Tensor const& odd, dp::op how = dp::op::sum) {
        return shared_error<dp::error>(3, [&](any_comm& comm) {
            std::map<std::string, at::Tensor> const named{{"a", torch::ones({1})},
                                                          {"b", comm.rank() == 1 ? odd : torch::ones({2, 3})}};
            dp::all_reduce(comm, named, how);
        });
    };
    CHECK_THAT(reducing(torch::ones({3, 2})),
               says(R"(rank 1 has ["b"]: float32 [3, 2]; ranks 0, 2 have ["b"]: float32 [2, 3])"));
    CHECK_THAT(reducing(torch::ones({2, 3}, at::kBFloat16)), says("bfloat16 [2, 3]"));
    CHECK_THAT(reducing({}), says("an undefined tensor"));
    CHECK_THAT(reducing(torch::ones({2, 3}).to_sparse()), says("rank 1: a sparse"));
    CHECK_THAT(reducing(torch::empty({2, 3}, at::kMeta)), says("rank 1: a tensor on the meta device"));
    CHECK_THAT(reducing(torch::ones({3}).expand({2, 3})), says(R"(rank 1: the tensor["b"] is expanded)"));
    CHECK_THAT(reducing(torch::ones({2, 3}, at::kInt), dp::op::mean), says("a mean of integers"));
    CHECK_THAT(reducing(torch::ones({2, 3}, at::kBool)), says("bool has no sum"));

    CHECK_THAT(shared_error(2, [](any_comm& comm) { dp::broadcast(comm, torch::ones({comm.rank() + 1})); }),
               says("rank 1 has float32 [2]") && says("receive into an undefined tensor"));
    CHECK_THAT(shared_error(2,
                            [](any_comm& comm) {
                                if (comm.rank() == 0) return dp::all_reduce(comm, torch::ones({1}), dp::op::max);
                                dp::broadcast(comm, torch::ones({1}));
                            }),
               says("all_reduce (max of tensors)") && says("broadcast of tensors with root 0"));
    CHECK_THAT(shared_error(2, [](any_comm& comm) { (void)dp::all_gather(comm, torch::ones({1}).to_sparse()); }),
               says("rank 0 could not serialize its value: a sparse"));
}

TEST_CASE("a tensor is packed into bytes, and a damaged one is refused") {
    tensor_vector const tensors{torch::ones({2, 0}), torch::ones({3}, at::kBool), torch::ones({2, 2}, at::kHalf), {}};
    CHECK(are_same_tensors(dp::from_bytes<tensor_vector>(dp::to_bytes(tensors)), tensors));
    auto const whole = dp::detail::encode(tensors);
    int refused = 0;
    for (std::size_t at = 0; at < whole.size(); ++at)
        for (char const value : {'\0', '\2', '\x7f', '\xff'}) {
            auto bytes = whole;
            bytes[at] = value;
            refused += error_of([&] { (void)dp::detail::decode<tensor_vector>(bytes, 0); }).empty() ? 0 : 1;
        }
    CHECK(refused > 200);
}
