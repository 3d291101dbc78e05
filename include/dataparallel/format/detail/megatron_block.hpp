#pragma once

#include <dataparallel/format/detail/megatron_index_file.hpp>
#include <dataparallel/records/file_block.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <utility>

namespace dataparallel::detail {

/// Returns what is wrong, or nothing.
template <class Stored, class Token>
std::string convert_tokens(std::byte const* from, std::span<Token> out) {
    auto const stored = [from](std::size_t k) { return +load_unaligned<Stored>(from + k * sizeof(Stored)); };
    if constexpr (!std::in_range<Token>(+std::numeric_limits<Stored>::min()) ||
                  !std::in_range<Token>(+std::numeric_limits<Stored>::max())) {
        for (std::size_t k = 0; k < out.size(); ++k)
            if (!std::in_range<Token>(stored(k)))
                return message("the token ", stored(k),
                               " does not fit the type that it is read as; choose a wider one");
    }
    // In groups of a fixed size, which compilers vectorise at -O2.
    constexpr std::size_t group = 16;
    std::size_t k = 0;
    for (; k + group <= out.size(); k += group) {
        auto const values = load_unaligned<std::array<Stored, group>>(from + k * sizeof(Stored));
        for (std::size_t j = 0; j < group; ++j) out[k + j] = static_cast<Token>(+values[j]);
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

/// Its records are the stored tokens if those are of type `Token`, and else converted ones.
template <class Token>
class megatron_block : public view_block<std::span<Token const>> {
public:
    using view_block<std::span<Token const>>::view_block;

    /// `total_bytes()` is the size of all the block's records. It is called only if one must be converted.
    template <class TotalBytes>
    void set_stored(std::size_t k, std::uint8_t code, std::byte const* stored, std::size_t length,
                    TotalBytes const& total_bytes) {
        if (code == megatron_code<Token>) {
            has_views_ = true;
            return this->set(k, {reinterpret_cast<Token const*>(stored), length});
        }
        if (unused_ == nullptr) unused_ = this->template allocate<Token>(total_bytes() / sizeof(Token)).data();
        std::span const tokens(std::exchange(unused_, unused_ + length), length);
        if (auto reason = convert_tokens(code, stored, tokens); !reason.empty()) this->reject(k, std::move(reason));
        this->set(k, tokens);
    }

    void free_converted_reads() {
        if (!has_views_) this->free_reads();
    }

private:
    Token* unused_ = nullptr;
    bool has_views_ = false;
};

} // namespace dataparallel::detail
