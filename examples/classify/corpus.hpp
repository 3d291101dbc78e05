#pragma once

#include <support/vocabulary.hpp>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

/// Lines of a label, a tab and a text, in UTF-8. Blank lines and a header that starts with "label" are passed over.
inline std::vector<labelled_text> read_labelled_lines(std::filesystem::path const& file) {
    std::ifstream in(file, std::ios::binary);
    if (!in) throw std::runtime_error("cannot read " + file.string());
    constexpr char const* space = " \t\r";
    std::vector<labelled_text> texts;
    std::string line;
    for (int number = 1; std::getline(in, line); ++number) {
        if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
        line.erase(line.find_last_not_of('\r') + 1);
        if (line.find_first_not_of(space) == std::string::npos) continue;
        std::string const where = file.string() + ", line " + std::to_string(number);
        if (line.find_first_of(std::string("\0\r", 2)) != std::string::npos)
            throw std::runtime_error(where + ": save the file as UTF-8 text, with LF or CRLF line ends");
        std::size_t const tab = line.find('\t');
        std::string label = line.substr(0, tab);
        label.erase(label.find_last_not_of(space) + 1).erase(0, label.find_first_not_of(space));
        if (tab == std::string::npos || label.empty())
            throw std::runtime_error(where + ": expected a label, a tab and a text");
        if (!texts.empty() || words_of(label) != std::vector<std::string>{"label"})
            texts.push_back({label, line.substr(tab + 1)});
    }
    return texts;
}

/// Texts as numbers. The commonest words have their own; word 0 stands for all others.
struct corpus {
    static constexpr std::size_t max_words = 6000;

    std::vector<std::vector<std::uint32_t>> texts;
    std::vector<std::size_t> lengths;
    std::vector<std::size_t> labels;
    std::size_t words = 1;
    std::size_t classes = 0;

    explicit corpus(std::vector<labelled_text> const& raw) {
        vocabulary const known(raw, max_words);
        words = known.size();

        std::map<std::string, std::size_t> label_numbers;
        for (labelled_text const& entry : raw) {
            std::vector<std::uint32_t>& text = texts.emplace_back(known.tokens_of(entry.text));
            if (text.empty()) text.push_back(0);
            lengths.push_back(text.size());
            labels.push_back(label_numbers.try_emplace(entry.label, label_numbers.size()).first->second);
        }
        classes = label_numbers.size();
        if (classes < 2 || texts.size() < 10) throw std::runtime_error("the data needs at least 10 texts and 2 labels");
    }
};
