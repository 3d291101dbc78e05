#pragma once

#include <dataparallel/format/detail/megatron_index_file.hpp>
#include <dataparallel/records/file_block.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Loops over tokens take groups of this fixed size, which compilers vectorise at -O2.
inline constexpr std::size_t token_group = 16;

/// The place of the first of `size` stored tokens that `matches`, or `size`.
template <class Stored, class Matches>
std::size_t find_token(std::byte const* from, std::size_t size, Matches matches) {
    auto const stored = [from](std::size_t k) { return load_unaligned<Stored>(from + k * sizeof(Stored)); };
    std::size_t k = 0;
    for (; k + 2 * token_group <= size; k += 2 * token_group) {
        Stored found = 0;
        for (std::size_t j = 0; j < 2 * token_group; ++j)
            found = static_cast<Stored>(found | Stored{matches(stored(k + j))});
        if (found != 0) break;
    }
    while (k < size && !matches(stored(k))) ++k;
    return k;
}

/// Says which token does not fit `Token`, or nothing.
template <class Stored, class Token>
std::string misfit_token(std::byte const* from, std::size_t size) {
    if constexpr (!std::in_range<Token>(+std::numeric_limits<Stored>::min()) ||
                  !std::in_range<Token>(+std::numeric_limits<Stored>::max())) {
        auto const k = find_token<Stored>(from, size, [](Stored token) { return !std::in_range<Token>(+token); });
        if (k < size)
            return message("the token ", +load_unaligned<Stored>(from + k * sizeof(Stored)),
                           " does not fit the type that it is read as; choose a wider one");
    }
    return {};
}

/// Returns what is wrong, or nothing.
template <class Stored, class Token>
std::string convert_tokens(std::byte const* from, std::span<Token> out) {
    if (auto reason = misfit_token<Stored, Token>(from, out.size()); !reason.empty()) return reason;
    auto const stored = [from](std::size_t k) { return +load_unaligned<Stored>(from + k * sizeof(Stored)); };
    std::size_t k = 0;
    for (; k + token_group <= out.size(); k += token_group) {
        auto const values = load_unaligned<std::array<Stored, token_group>>(from + k * sizeof(Stored));
        for (std::size_t j = 0; j < token_group; ++j) out[k + j] = static_cast<Token>(+values[j]);
    }
    for (; k < out.size(); ++k) out[k] = static_cast<Token>(stored(k));
    return {};
}

/// The same from the type that has Megatron's `code`.
template <class Token>
std::string convert_tokens(std::uint8_t code, std::byte const* from, std::span<Token> out) {
    std::string reason;
    with_megatron_type(code, [&]<class Stored>(Stored) { reason = convert_tokens<Stored>(from, out); });
    return reason;
}

/// Its records are the stored tokens if those have the width of `Token`, and else converted ones.
template <class Token>
class token_block : public view_block<std::span<Token const>> {
public:
    using view_block<std::span<Token const>>::view_block;

    /// `total_bytes()` is the size of all the block's records. It is called only if one must be converted.
    template <class TotalBytes>
    void set_stored(std::size_t k, std::uint8_t code, std::byte const* stored, std::size_t length,
                    TotalBytes const& total_bytes) {
        if (code == megatron_code<Token> || megatron_width(code) == sizeof(Token)) {
            if (code != megatron_code<Token>) reject_misfit(k, code, stored, length);
            has_views_ = true;
            return this->set(k, {reinterpret_cast<Token const*>(stored), length});
        }
        if (unused_ == nullptr) unused_ = this->template allocate<Token>(total_bytes() / sizeof(Token)).data();
        std::span const tokens(std::exchange(unused_, unused_ + length), length);
        this->set(k, tokens);
        // Converting waits for memory above all, so several records are asked for before the first is converted.
        std::size_t const fetched = std::min(length * megatron_width(code), fetched_bytes);
        for (std::size_t at = 0; at < fetched; at += cache_line) __builtin_prefetch(stored + at, 0, 2);
        if (pending_.empty()) pending_.reserve(max_pending);
        pending_.push_back({k, code, stored, tokens});
        if (pending_.size() == max_pending) convert_pending();
    }

    /// Follows the last `set_stored`.
    void finish() {
        convert_pending();
        pending_.shrink_to_fit();
        if (!has_views_) this->free_reads();
    }

private:
    static constexpr std::size_t cache_line = 64;
    static constexpr std::size_t fetched_bytes = 2048; // The CPU fetches the rest of a long record by itself.
    static constexpr std::size_t max_pending = 16;

    struct conversion {
        std::size_t place;
        std::uint8_t code;
        std::byte const* stored;
        std::span<Token> out;
    };

    void convert_pending() {
        for (conversion const& one : pending_)
            if (auto reason = convert_tokens(one.code, one.stored, one.out); !reason.empty())
                this->reject(one.place, std::move(reason));
        pending_.clear();
    }

    void reject_misfit(std::size_t k, std::uint8_t code, std::byte const* stored, std::size_t length) {
        with_megatron_type(code, [&]<class Stored>(Stored) {
            if (auto reason = misfit_token<Stored, Token>(stored, length); !reason.empty())
                this->reject(k, std::move(reason));
        });
    }

    std::vector<conversion> pending_;
    Token* unused_ = nullptr;
    bool has_views_ = false;
};

} // namespace dataparallel::detail
