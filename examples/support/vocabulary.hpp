#pragma once

#include "fortunes.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

/// The commonest words of some texts get tokens of their own, and all others share token 0.
class vocabulary {
public:
    vocabulary(std::vector<labelled_text> const& texts, std::size_t max_tokens) {
        std::map<std::string, std::size_t> uses;
        for (labelled_text const& entry : texts)
            for (std::string const& word : words_of(entry.text)) ++uses[word];
        std::vector<std::pair<std::string, std::size_t>> ranked(uses.begin(), uses.end());
        std::ranges::sort(ranked, std::greater(), [](auto const& word) { return std::tie(word.second, word.first); });
        for (std::size_t token = 1; token < max_tokens && token <= ranked.size(); ++token)
            tokens_[ranked[token - 1].first] = static_cast<std::uint32_t>(token);
    }

    /// With token 0.
    std::size_t size() const { return tokens_.size() + 1; }

    std::vector<std::uint32_t> tokens_of(std::string_view text) const {
        std::vector<std::uint32_t> tokens;
        for (std::string const& word : words_of(text)) {
            auto const found = tokens_.find(word);
            tokens.push_back(found == tokens_.end() ? 0 : found->second);
        }
        return tokens;
    }

private:
    std::map<std::string, std::uint32_t> tokens_;
};
