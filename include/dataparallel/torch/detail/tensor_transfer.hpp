#pragma once

// Broadcasts and reductions that write into the tensors' own memory.

#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/torch/detail/tensor_list.hpp>

#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

namespace dataparallel::detail {

/// As `run_together`, with autograd off and without libtorch's stack traces.
template <class Work>
void work_on_tensors(any_communicator const& comm, Work const& work) {
    run_together(comm, [&] {
        c10::NoGradGuard const no_grad;
        try {
            work();
        } catch (c10::Error const& problem) {
            fail<comm_error>("torch: ", problem.what_without_backtrace());
        }
    });
}

inline void require_writable(tensor_list const& list) {
    for (auto const& [path, tensor] : list.entries)
        for (std::int64_t axis = 0; tensor.defined() && tensor.numel() > 1 && axis < tensor.dim(); ++axis)
            if (tensor.size(axis) > 1 && tensor.stride(axis) == 0)
                fail<config_error>("the tensor", path, " is expanded, so its elements share memory and cannot take ",
                                   "different values; clone it");
}

/// Gives `tensor` the values of `plain`, which may be the same tensor.
inline void write_back(at::Tensor const& tensor, at::Tensor const& plain) {
    std::optional<c10::InferenceMode> mode;
    if (tensor.is_inference()) mode.emplace();
    if (!plain.is_same(tensor))
        tensor.copy_(plain);
    else if (!tensor.is_inference())
        tensor.unsafeGetTensorImpl()->bump_version(); // Autograd notices a change to what it has saved.
}

/// Calls `exchange(plain)` on host tensors that hold the values of `tensors` as `type_of(their type)`. Small tensors
/// of a type share a call. Values are read only if `sends`, and written back only if `receives`.
template <class TypeOf, class Exchange>
void exchange_tensors(std::vector<at::Tensor> const& tensors, bool sends, bool receives, TypeOf const& type_of,
                      Exchange const& exchange) {
    constexpr std::size_t small_bytes = std::size_t{64} << 10;
    constexpr std::size_t most_bytes_together = std::size_t{4} << 20;
    struct group {
        std::vector<at::Tensor> members;
        std::int64_t elements = 0;
    };
    auto const exchange_group = [&](at::ScalarType type, group const& all) {
        auto const& first = all.members.front();
        if (all.members.size() == 1 && is_plain_on_host(first) && first.scalar_type() == type) {
            exchange(first);
            if (receives) write_back(first, first);
            return;
        }
        at::Tensor const flat = at::empty({all.elements}, at::TensorOptions(type));
        auto const for_each_part = [&](auto const& use) {
            std::int64_t start = 0;
            for (auto const& member : all.members) {
                use(member, flat.narrow(0, start, member.numel()).view(member.sizes()));
                start += member.numel();
            }
        };
        if (sends) for_each_part([](at::Tensor const& member, at::Tensor const& part) { part.copy_(member); });
        exchange(flat);
        if (receives) for_each_part(write_back);
    };
    std::map<at::ScalarType, group> waiting;
    for (auto const& tensor : tensors) {
        auto const type = type_of(tensor.scalar_type());
        if (tensor.nbytes() > small_bytes) {
            exchange_group(type, {{tensor}, tensor.numel()});
            continue;
        }
        auto& open = waiting[type];
        open.members.push_back(tensor);
        open.elements += tensor.numel();
        if (static_cast<std::size_t>(open.elements) * c10::elementSize(type) >= most_bytes_together)
            exchange_group(type, std::exchange(open, {}));
    }
    for (auto const& [type, rest] : waiting)
        if (!rest.members.empty()) exchange_group(type, rest);
}

inline bool has_values(at::Tensor const& tensor) { return tensor.defined() && tensor.numel() != 0; }

/// The ranks have agreed on the list.
inline void broadcast_in_place(any_communicator const& comm, tensor_list const& list, int root) {
    std::vector<at::Tensor> tensors;
    for (auto const& entry : list.entries)
        if (has_values(entry.tensor)) tensors.push_back(entry.tensor);
    exchange_tensors(tensors, comm.rank() == root, comm.rank() != root, std::identity(),
                     [&](at::Tensor const& plain) { broadcast(comm, memory_of(plain), root); });
}

/// Narrow floats are combined as float32, and so rounded only once.
inline at::ScalarType reduced_as(at::ScalarType type) {
    if (type == at::kBool) return at::kByte;
    return c10::isFloatingType(type) && type != at::kDouble ? at::kFloat : type;
}

inline void require_reducible(at::ScalarType type, op how) {
    bool const is_extreme = how == op::min || how == op::max;
    if (type == at::kBool && !is_extreme)
        fail<config_error>("all_reduce: a tensor of bool has no sum or mean; take its min or max, or convert it");
    if (c10::isComplexType(type) && is_extreme)
        fail<config_error>("all_reduce: complex numbers have no min or max; reduce their parts or magnitudes");
    if (how == op::mean && c10::isIntegralType(type, /*includeBool=*/false))
        fail<config_error>("all_reduce: a mean of integers would be rounded; convert the tensor, or take its sum");
}

template <class... Number>
void reduce_as_one_of(any_communicator const& comm, at::Tensor const& plain, op how) {
    auto const reduce = [&]<class T>(T* first) { all_reduce(comm, std::span(first, plain.nbytes() / sizeof(T)), how); };
    auto const type = c10::toRealValueType(plain.scalar_type());
    ((type == c10::CppTypeToScalarType<Number>::value ? reduce(static_cast<Number*>(plain.data_ptr())) : void()), ...);
}

inline void reduce_in_place(any_communicator const& comm, tensor_list const& list, op how) {
    std::vector<at::Tensor> tensors;
    agree_on_tensors(comm, {.kind = collective::all_reduce, .op = how}, [&] {
        auto lines = list.layout();
        require_writable(list);
        // Tied weights stand in a list twice, and must be reduced once.
        std::map<std::tuple<void const*, std::string>, std::string const*> seen;
        for (std::size_t place = 0; place < lines.size(); ++place) {
            auto const& [path, tensor] = list.entries[place];
            if (tensor.defined()) require_reducible(tensor.scalar_type(), how);
            if (!has_values(tensor)) continue;
            auto const form = c10::str(tensor.device(), tensor.scalar_type(), tensor.sizes(), tensor.strides());
            auto const [first, is_new] = seen.try_emplace({tensor.const_data_ptr(), form}, &path);
            if (is_new)
                tensors.push_back(tensor);
            else
                lines[place] += ", tied to " + *first->second;
        }
        return lines;
    });
    work_on_tensors(comm, [&] {
        exchange_tensors(tensors, true, true, reduced_as, [&](at::Tensor const& plain) {
            reduce_as_one_of<float, double, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t, std::int32_t,
                             std::uint32_t, std::int64_t, std::uint64_t>(comm, plain, how);
        });
    });
}

} // namespace dataparallel::detail
