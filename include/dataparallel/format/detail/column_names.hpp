#pragma once

// Which names in a header mean a length, and which cells a total.

#include <dataparallel/format/detail/table_reader.hpp>

#include <string>
#include <string_view>

namespace dataparallel::detail {

/// Without the `#` that NumPy puts before a header.
inline std::string_view bare_name(std::string_view cell) {
    return cell.starts_with('#') ? trim_blanks(cell.substr(1)) : cell;
}

/// In lower case, and without what parts its words: "numtokens" for "Num. Tokens".
inline std::string folded_name(std::string_view cell) {
    std::string name;
    for (char const letter : bare_name(cell))
        if (std::string_view(" _-.()").find(letter) == std::string_view::npos)
            name += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    return name;
}

/// Whether a folded name is the two words joined, or its plural.
inline bool is_spelt(std::string_view name, std::string_view first, std::string_view second = {}) {
    if (!name.starts_with(first) || !name.substr(first.size()).starts_with(second)) return false;
    name.remove_prefix(first.size() + second.size());
    return name.empty() || name == "s";
}

/// Such as "numtokens", "tokencount" or "lengthintokens". "tokens" alone may hold the tokens themselves.
inline bool counts_tokens(std::string_view name) {
    for (std::string_view const unit : {"tokens", "token", "toks", "tok", "tokenized", "tokenised", "inputids"})
        for (std::string_view const amount : {"length", "len", "count", "cnt", "num", "n", "nb", "nr", "total", "numof",
                                              "numberof", "noof", "countof", "lengthin", "lenin", "sizein"})
            if (is_spelt(name, amount, unit) || is_spelt(name, unit, amount)) return true;
    return false;
}

inline bool is_sequence_length(std::string_view name) {
    for (std::string_view const of : {"", "seq", "sequence"})
        if (is_spelt(name, of, "length") || is_spelt(name, of, "len")) return true;
    return false;
}

/// Whether a folded name plainly means a length in tokens. All its words must be known, since "max_seq_len" and
/// "num_unique_tokens" are something else. A text's or a document's length may be in characters.
inline bool means_token_length(std::string const& name) {
    auto const without = [&](std::string_view word) {
        auto const at = name.find(word);
        return at == std::string::npos ? std::string() : std::string(name).erase(at, word.size());
    };
    for (std::string_view const part :
         {"", "total", "input", "output", "prompt", "completion", "response", "source", "target", "src", "tgt"})
        if (counts_tokens(without(part)) || is_sequence_length(without(part))) return true;
    for (std::string_view const whole : {"text", "doc", "document", "sample", "example", "seq", "sequence"})
        if (counts_tokens(without(whole))) return true;
    return false;
}

inline bool names_a_total(std::string_view cell) {
    auto const name = folded_name(cell.substr(0, cell.find(':')));
    return is_spelt(name, "total") || is_spelt(name, "grandtotal") || is_spelt(name, "sum");
}

} // namespace dataparallel::detail
