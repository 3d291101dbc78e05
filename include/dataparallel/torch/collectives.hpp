#pragma once

// Makes tensors travel over any communicator. With this header a tensor is `sendable`, alone or inside anything else.
// What arrives is a contiguous CPU tensor with the sender's values, shape and type, outside autograd.
// Include it in every file that sends tensors.

#include <dataparallel/torch/detail/tensor_transfer.hpp>

#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace dataparallel {
namespace detail {

template <tensor_holder T>
inline constexpr bool has_own_broadcast<T> = true;

} // namespace detail

/// Gives a tensor, or the tensors in a container, the values that they have on `root`. They are written in place, on
/// whatever device, so a model's parameters stay its parameters; their shapes and types must be the root's. A rank that
/// passes a variable with no defined tensor in it receives the root's value whole, on the CPU.
template <communicator C, detail::tensor_holder T>
void broadcast(C&& comm, T&& tensors, int root = 0) {
    using plain = std::remove_cvref_t<T>;
    constexpr bool is_variable = std::is_same_v<T, plain&> && detail::travels<plain>;
    any_communicator const& ranks = comm;
    detail::tensor_list const mine(tensors);
    bool const sends = ranks.rank() == root;
    bool const takes_any = is_variable && !sends && mine.is_blank();
    auto const describe = [&]() -> std::optional<std::vector<std::string>> {
        if (takes_any) return std::nullopt;
        auto lines = mine.layout();
        if (!sends) detail::require_writable(mine);
        return lines;
    };
    bool const sends_whole = detail::agree_on_tensors(ranks, {.kind = collective::broadcast, .root = root}, describe);
    detail::work_on_tensors(ranks, [&] {
        if (!sends_whole) return detail::broadcast_in_place(ranks, mine, root);
        using whole = detail::received_t<T>;
        auto const bytes = detail::broadcast_message(
            detail::channel_of(ranks),
            {.kind = collective::broadcast, .root = root, .signature = detail::signature_of<whole>()},
            sends ? detail::message_of(tensors) : detail::byte_message());
        if (sends) return;
        auto content = detail::decode<whole>(bytes, root);
        if constexpr (is_variable) {
            if (takes_any) {
                tensors = std::move(content);
                return;
            }
        }
        detail::tensor_list const arrived(content);
        for (std::size_t place = 0; place < mine.entries.size(); ++place)
            if (auto const& tensor = mine.entries[place].tensor; tensor.defined())
                detail::write_back(tensor, arrived.entries.at(place).tensor);
    });
}

/// Reduces a tensor, or the tensors in a container, in place and element by element, on whatever device. Shapes, types
/// and keys must be the same on all ranks. Half and BFloat16 are combined as float32, and rounded once.
template <communicator C, detail::tensor_holder T>
void all_reduce(C&& comm, T&& tensors, op how) {
    detail::reduce_in_place(any_communicator(comm), detail::tensor_list(tensors), how);
}

} // namespace dataparallel
