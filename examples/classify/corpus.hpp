#pragma once

#include <support/vocabulary.hpp>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// Labels repeat, and texts mostly do not.
inline void require_labels_first(std::vector<labelled_text> const& texts, std::filesystem::path const& file) {
    std::set<std::string_view> labels;
    std::set<std::string_view> rests;
    std::set<std::string_view> second_column;
    for (auto const& [label, text] : texts) {
        labels.insert(label);
        rests.insert(text);
        second_column.insert(std::string_view(text).substr(0, text.find('\t')));
    }
    if (10 * labels.size() <= 9 * texts.size() && labels.size() <= rests.size()) return;
    if (rests.size() == 1) throw std::runtime_error(file.string() + " has the same text, or none, on every line");
    std::string const found = file.string() + " has " + std::to_string(labels.size()) + " labels for " +
                              std::to_string(texts.size()) + " texts";
    if (labels.size() > second_column.size())
        throw std::runtime_error(found + ", so its columns look swapped; write a label, a tab and a text on each line");
    throw std::runtime_error(found +
                             ", too many to learn; start each line with its label, and not with an id or the text");
}

/// Whether a row names its columns.
inline bool is_header(labelled_text const& row) {
    using words = std::vector<std::string>;
    return words_of(row.label) == words{"label"} || words_of(row.text) == words{"text"};
}

/// Without the spaces and the quotes around it.
inline std::string bare_cell(std::string cell) {
    constexpr char const* around = " \t\"";
    return cell.erase(cell.find_last_not_of(around) + 1).erase(0, cell.find_first_not_of(around));
}

/// Lines of a label, a tab and a text, in UTF-8. Blank lines are passed over, and so is a header with any titles
/// above it, which are rows without a text.
inline std::vector<labelled_text> read_labelled_lines(std::filesystem::path const& file) {
    std::ifstream in(file, std::ios::binary);
    if (!in) throw std::runtime_error("cannot read " + file.string());
    std::vector<labelled_text> texts;
    bool may_be_titles = true;
    std::string line;
    for (int number = 1; std::getline(in, line); ++number) {
        if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
        line.erase(line.find_last_not_of('\r') + 1);
        if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
        std::string const where = file.string() + ", line " + std::to_string(number);
        if (line.find_first_of(std::string("\0\r", 2)) != std::string::npos)
            throw std::runtime_error(where + ": save the file as UTF-8 text, with LF or CRLF line ends");
        std::size_t const tab = line.find('\t');
        labelled_text row{bare_cell(line.substr(0, tab)), line.substr(tab + 1)};
        if (tab == std::string::npos || row.label.empty())
            throw std::runtime_error(where + ": expected a label, a tab and a text");
        if (may_be_titles && is_header(row)) {
            texts.clear();
            continue;
        }
        may_be_titles = may_be_titles && words_of(row.text).empty();
        texts.push_back(std::move(row));
    }
    require_labels_first(texts, file);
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
    std::vector<std::string> lone_labels; ///< Each has one text, and so may be misspelt.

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
        std::vector<std::size_t> texts_of(classes);
        for (std::size_t const label : labels) ++texts_of[label];
        for (auto const& [name, label] : label_numbers)
            if (texts_of[label] == 1) lone_labels.push_back(name);
        if (classes < 2 || texts.size() < 10) throw std::runtime_error("the data needs at least 10 texts and 2 labels");
    }
};
