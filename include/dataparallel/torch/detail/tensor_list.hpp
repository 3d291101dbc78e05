#pragma once

// The tensors in a container, and the check that ranks hold like ones.

#include <dataparallel/comm/guards.hpp>
#include <dataparallel/torch/detail/tensor_bytes.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <ranges>
#include <string>
#include <tuple>
#include <vector>

namespace dataparallel::detail {

/// A tensor, or an optional, tuple, range or map whose values are all of this kind.
template <class T>
constexpr bool holds_only_tensors() {
    using plain = std::remove_cvref_t<T>;
    if constexpr (std::same_as<plain, at::Tensor>) {
        return true;
    } else if constexpr (!std::is_class_v<plain>) { // NOLINT(bugprone-branch-clone): the tests below need a class
        return false;
    } else if constexpr (requires { requires std::same_as<plain, std::optional<typename plain::value_type>>; }) {
        return holds_only_tensors<typename plain::value_type>();
    } else if constexpr (requires(plain& items) { items.pairs().front().second, items.front().key(); }) {
        return holds_only_tensors<decltype(std::declval<plain&>().front().value())>();
    } else if constexpr (has_member_serialize<plain> || has_free_serialize<plain>) {
        return false;
    } else if constexpr (requires { typename plain::mapped_type; }) {
        return travels<typename plain::key_type> && holds_only_tensors<typename plain::mapped_type>();
    } else if constexpr (std::ranges::input_range<plain>) {
        // A path is a range of paths.
        if constexpr (std::same_as<std::ranges::range_value_t<plain>, plain>)
            return false;
        else
            return holds_only_tensors<std::ranges::range_value_t<plain>>();
    } else if constexpr (requires { requires std::tuple_size<plain>::value > 0; }) {
        return []<std::size_t... I>(std::index_sequence<I...>) {
            return (holds_only_tensors<std::tuple_element_t<I, plain>>() && ...);
        }(std::make_index_sequence<std::tuple_size_v<plain>>());
    } else {
        return false;
    }
}

template <class T>
concept tensor_holder = holds_only_tensors<T>();

/// Handles to the tensors of a holder, in an order that does not depend on the process.
class tensor_list {
public:
    struct entry {
        std::string path; ///< such as `["bias"][2]`
        at::Tensor tensor;
    };

    template <tensor_holder T>
    explicit tensor_list(T&& holder) {
        add(holder, "");
    }

    bool is_blank() const {
        return std::ranges::none_of(entries, [](entry const& one) { return one.tensor.defined(); });
    }

    /// A line for each tensor, such as `["bias"]: float32 [4, 2]`.
    std::vector<std::string> layout() const {
        std::vector<std::string> lines;
        lines.reserve(entries.size());
        for (auto const& [path, tensor] : entries) {
            lines.push_back(path.empty() ? "" : path + ": ");
            if (!tensor.defined()) {
                lines.back() += "an undefined tensor";
                continue;
            }
            lines.back() += type_name_of(tensor);
            lines.back() += c10::str(' ', tensor.sizes());
        }
        return lines;
    }

    std::vector<entry> entries;

private:
    template <class T>
    void add(T& value, std::string const& path) {
        using plain = std::remove_cv_t<T>;
        std::size_t place = 0;
        auto const add_at = [&](auto const& key, auto&& part) { add(part, message(path, '[', show(key), ']')); };
        if constexpr (std::same_as<plain, at::Tensor>) {
            entries.push_back({path, value});
        } else if constexpr (requires { value.has_value(); }) {
            if (value) add(*value, path);
        } else if constexpr (requires { value.pairs(); }) {
            for (auto& item : value) add_at(item.key(), item.value());
        } else if constexpr (requires { typename plain::mapped_type; }) {
            std::vector<std::tuple<std::string, std::size_t, typename plain::value_type const*>> sorted;
            sorted.reserve(value.size());
            for (auto const& item : value) sorted.emplace_back(encode(item.first), place++, &item);
            std::ranges::sort(sorted);
            for (auto const& [key, tie_break, item] : sorted) add_at(item->first, item->second);
        } else if constexpr (std::ranges::input_range<plain>) {
            for (std::ranges::range_value_t<plain> const& part : value) add_at(place++, part);
        } else {
            std::apply([&](auto&... parts) { (add_at(place++, parts), ...); }, value);
        }
    }
};

/// Names the first tensor on which ranks differ. `lines` is empty on a rank that takes whatever comes.
[[noreturn]] inline void refuse_layouts(any_communicator const& comm, collective kind,
                                        std::optional<std::vector<std::string>> const& lines) {
    auto const all = all_gather(comm, lines);
    auto const line_of = [](std::vector<std::string> const& layout, std::size_t place) {
        return place < layout.size() ? layout[place] : message("no more than ", layout.size(), " tensors");
    };
    std::size_t first = no_limit;
    std::vector<std::string> const* reference = nullptr;
    for (auto const& layout : all) {
        if (!layout) continue;
        if (reference == nullptr) reference = &*layout;
        if (*layout == *reference) continue;
        auto const difference = std::ranges::mismatch(*layout, *reference).in1;
        first = std::min(first, static_cast<std::size_t>(difference - layout->begin()));
    }
    std::vector<std::string> views;
    views.reserve(all.size());
    for (auto const& layout : all) views.push_back(layout ? line_of(*layout, first) : "room for any");
    fail<comm_error>(
        name_of(kind), ": the ranks' tensors differ: ", contrast(views, "has", "have", channel_of(comm).job_ranks()),
        ". Give them the same shapes and types",
        kind == collective::broadcast ? ", or receive into an undefined tensor or an empty container" : "");
}

/// Opens a collective on tensors, and throws on all ranks unless they hold like ones. `describe` gives this rank's
/// layout, or nothing if it takes whatever comes. Returns whether any rank does.
template <class Describe>
bool agree_on_tensors(any_communicator const& comm, collective_call call, Describe const& describe) {
    struct summary {
        std::uint64_t digest = 0;
        std::uint32_t takes_any = 0;
        std::uint32_t failed = 0;
    };
    summary mine;
    std::optional<std::vector<std::string>> lines;
    std::exception_ptr failure;
    try {
        lines = describe();
        mine = {digest_of_bytes(encode(lines)), lines ? 0U : 1U, 0};
    } catch (...) {
        failure = std::current_exception();
        mine.failed = 1;
    }
    call.signature = tensor_signature;
    auto const channel = channel_of(comm);
    opening_exchange const opening(channel, call, bytes_of(mine));
    check_root(channel, call);
    bool any_takes_any = false;
    bool any_failed = false;
    bool differ = false;
    std::optional<std::uint64_t> common;
    for (std::size_t rank = 0; rank < channel.ranks(); ++rank) {
        auto const other = opening.read<summary>(rank);
        any_takes_any = any_takes_any || other.takes_any != 0;
        any_failed = any_failed || other.failed != 0;
        if (other.takes_any != 0) continue;
        differ = differ || other.digest != common.value_or(other.digest);
        common = other.digest;
    }
    if (any_failed)
        run_together(comm, [&] {
            if (failure) std::rethrow_exception(failure);
        });
    if (differ) refuse_layouts(comm, call.kind, lines);
    return any_takes_any;
}

} // namespace dataparallel::detail
