#pragma once

#include <dataparallel/comm/collectives.hpp>
#include <dataparallel/comm/detail/failure.hpp>

#include <charconv>
#include <optional>
#include <string_view>

namespace dataparallel {
namespace detail {

inline std::uint64_t digest_of_bytes(std::string_view bytes) {
    digest all;
    all.add(bytes.size());
    for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint64_t)) {
        std::uint64_t word = 0;
        bytes.copy(reinterpret_cast<char*>(&word), sizeof word, at);
        all.add(word);
    }
    return all.value();
}

/// Text for a message, where `…` stands for what is long or cannot be shown.
template <class T>
std::string show(T const& value) {
    constexpr std::size_t longest = 160;
    constexpr wire kind = wire_of<T>();
    if constexpr (kind == wire::flag) {
        return value ? "true" : "false";
    } else if constexpr (std::is_floating_point_v<T>) {
        std::array<char, 32> digits{};
        return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
    } else if constexpr (number<T>) {
        return std::to_string(+value);
    } else if constexpr (kind == wire::raw || kind == wire::count) {
        return message(value);
    } else if constexpr (kind == wire::duration) {
        return show(value.count());
    } else if constexpr (kind == wire::path) {
        return show(value.native());
    } else if constexpr (kind == wire::optional) {
        return value ? show(*value) : "none";
    } else if constexpr (kind == wire::variant) {
        if (value.valueless_by_exception()) return "none";
        return message(std::visit([](auto const& held) { return show(held); }, value), " as type ", value.index());
    } else if constexpr (std::same_as<T, std::string>) {
        return message('"', value.substr(0, longest), value.size() > longest ? "…\"" : "\"");
    } else {
        std::string text;
        auto const list = [&text](auto const&... parts) { ((text += (text.empty() ? "" : ", ") + show(parts)), ...); };
        if constexpr (kind == wire::own) {
            return "…";
        } else if constexpr (kind == wire::tuple) {
            visit_members(list, value);
        } else {
            for (auto const& element : value) {
                if (text.size() > longest) return message('[', text, ", …]");
                list(element_t<T>(element));
            }
        }
        return message('[', text, ']');
    }
}

inline std::array<std::uint64_t, 2> agreement_payload(byte_message const& mine) {
    return {digest_of_bytes(mine.bytes), mine.failed};
}

inline bool ranks_agree(channel const& comm, byte_message const& mine, std::uint64_t signature) {
    auto const payload = agreement_payload(mine);
    opening_exchange const opening(comm, {.kind = collective::check_agreement, .signature = signature},
                                   bytes_of(payload));
    for (std::size_t rank = 0; rank < comm.ranks(); ++rank)
        if (opening.read<std::array<std::uint64_t, 2>>(rank) != payload) return false;
    return !mine.failed;
}

[[noreturn]] inline void report_disagreement(channel const& comm, byte_message const& mine, std::string shown,
                                             std::string_view what) {
    if (shown.find("…") != std::string::npos) shown += message(" (digest ", to_hex(digest_of_bytes(mine.bytes)), ')');
    auto const views =
        gather_messages(comm, {.kind = collective::check_agreement}, mine.failed ? mine : byte_message{shown});
    fail<comm_error>("ranks disagree on ", what, ": ", contrast(views, "has", "have", comm.job_ranks()));
}

} // namespace detail

/// Collective. Unless `value` is the same on all ranks, all throw a `comm_error` that names `what` and the ranks that
/// differ. Only a digest travels.
template <communicator C, sendable T>
void check_agreement(C&& comm, T&& value, std::string_view what) {
    auto const channel = detail::channel_of(comm);
    auto const& content = detail::content_of(value);
    auto const mine = detail::message_of(content);
    if (!detail::ranks_agree(channel, mine, detail::signature_of<detail::received_t<T>>()))
        detail::report_disagreement(channel, mine, detail::show(content), what);
}

/// Collective. Calls `work` and returns its result once it has returned on every rank. If it throws on any, all throw
/// the same error, "rank 2: ...": of the same type for the library's errors and a `comm_error` for others, with the
/// original nested in it where it was thrown. `work` may call collectives on `comm` and on the groups made from it.
/// Ranks that wait there for the one that threw are freed, and all these communicators stay usable.
template <communicator C, std::invocable Work>
auto run_together(C&& comm, Work&& work) {
    detail::joint_section section(detail::channel_of(comm));
    if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
        section.run(work);
    } else {
        std::optional<std::decay_t<std::invoke_result_t<Work>>> result;
        section.run([&] { result.emplace(work()); });
        return std::move(*result); // NOLINT(bugprone-unchecked-optional-access): `run` throws unless it is set
    }
}

} // namespace dataparallel
