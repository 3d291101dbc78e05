#pragma once

// Which files of a data set's folder hold the rows to train on.

#include <dataparallel/records/file_table.hpp>
#include <dataparallel/storage/detail/names.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

class table_file_choice {
public:
    table_file_choice(any_storage const& from, std::vector<file_info> listed)
        : all_("table_records", from, std::move(listed)) {
        for (file_info const& file : all_.files()) {
            auto const name = name_in_folder(file.name);
            if (name == "dataset_dict.json") folders_of_splits_.insert(folder_of(file.name));
            if (name == "state.json") states_[folder_of(file.name)] = &file;
            if (!is_description(name) && !is_map_cache(name)) folders_with_data_.insert(folder_of(file.name));
        }
    }

    /// The tables of one split, in the order of the list.
    std::vector<file_info> choose(std::string const& split) const {
        std::vector<file_info> kept;
        std::map<std::string_view, std::string_view> example_of_split;
        for (file_info const& file : all_.files()) {
            auto const name = name_in_folder(file.name);
            if (is_description(name) || (is_map_cache(name) && folders_with_data_.contains(folder_of(file.name))))
                continue;
            auto const own = split_of(file.name);
            example_of_split.emplace(own, file.name);
            if (split.empty() || split == "all" || split == own) kept.push_back(file);
        }
        if (example_of_split.empty() && !all_.files().empty())
            fail<data_error>("table_records: none of the ", all_.files().size(), " files, such as '",
                             all_.files().front().name, "', is a table; list the Parquet or Arrow files too");
        auto const splits = [&] {
            std::string text;
            for (auto const& [name, file] : example_of_split)
                text += message(text.empty() ? "'" : ", '", file, "' is of ",
                                name.empty() ? "no split" : message("'", name, "'"));
            return text;
        };
        if (split.empty() && example_of_split.size() > 1)
            fail<config_error>("table_records: the files are of several splits: ", splits(),
                               "; set split to one of them, or to \"all\"");
        if (kept.empty() && !example_of_split.empty())
            fail<config_error>("table_records: no file is of the split '", split, "': ", splits(),
                               "; set split to another, or leave it out");
        keep_saved_shards(kept);
        require_one_series(kept);
        return kept;
    }

private:
    /// With its last slash.
    static std::string_view folder_of(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }
    static std::string_view name_in_folder(std::string_view path) { return path.substr(path.rfind('/') + 1); }

    /// What Hugging Face, Spark and Dask put beside tables. Any other file might hold rows, so it is not passed over.
    static bool is_description(std::string_view name) {
        constexpr auto known = std::to_array<std::string_view>({"state.json", "dataset_info.json", "dataset_infos.json",
                                                                "dataset_dict.json", "_metadata", "_common_metadata",
                                                                "README", "README.txt", "LICENSE", "LICENSE.txt"});
        return std::ranges::find(known, name) != known.end() || name.ends_with(".md") || name.ends_with(".lock");
    }

    /// The result of a `map` or a `filter`, which `datasets` leaves beside its input.
    static bool is_map_cache(std::string_view name) { return name.starts_with("cache-") && name.ends_with(".arrow"); }

    /// In "train-00001-of-00004.parquet" these are "train" and "00004". Both are empty in any other name.
    static std::pair<std::string_view, std::string_view> series_of(std::string_view name) {
        constexpr std::string_view digits = "0123456789";
        auto const of = name.rfind("-of-");
        if (of == name.npos || of == 0) return {};
        auto const dash = name.find_last_not_of(digits, of - 1);
        auto const count = name.substr(of + 4);
        if (dash == name.npos || dash + 1 == of || count.find_first_of(digits) != 0) return {};
        return {name.substr(0, dash), count.substr(0, count.find_first_not_of(digits))};
    }

    /// The last word in a text that names a split.
    static std::string_view split_word_in(std::string_view text) {
        constexpr auto words = std::to_array<std::string_view>(
            {"train", "training", "validation", "valid", "val", "dev", "test", "testing", "eval", "evaluation"});
        std::string_view found;
        while (!text.empty()) {
            auto const word = text.substr(0, text.find_first_of("/-_.= 0123456789"));
            auto const is_word = [&](std::string_view known) {
                return word.size() == known.size() && has_suffix(word, known);
            };
            if (auto const known = std::ranges::find_if(words, is_word); known != words.end()) found = *known;
            text.remove_prefix(std::min(word.size() + 1, text.size()));
        }
        return found;
    }

    /// Empty if the path shows none.
    std::string_view split_of(std::string_view path) const {
        auto const folder = folder_of(path);
        auto const bare_folder = folder.substr(0, folder.size() - 1);
        if (!folder.empty() && folders_of_splits_.contains(folder_of(bare_folder))) return name_in_folder(bare_folder);
        auto const series = series_of(name_in_folder(path)).first;
        if (series.find_first_of("-.") == series.npos && !split_word_in(series).empty()) return series; // "train_sft"
        return split_word_in(path);
    }

    /// `save_to_disk` names its shards in state.json, and does not remove those of an earlier save.
    void keep_saved_shards(std::vector<file_info>& files) const {
        constexpr std::uint64_t max_state_bytes = 64 << 20;
        std::map<std::string_view, std::set<std::string>> saved;
        std::set<std::string> missing;
        for (file_info const& file : files) {
            auto const state = states_.find(folder_of(file.name));
            if (state == states_.end() || state->second->size > max_state_bytes || saved.contains(state->first))
                continue;
            std::string text(state->second->size, '\0');
            all_.read_bytes(*state->second, 0, std::as_writable_bytes(std::span(text)));
            auto const& shards = saved[state->first] = shards_in(text, state->first);
            missing.insert(shards.begin(), shards.end());
        }
        std::erase_if(files, [&](file_info const& file) {
            missing.erase(file.name);
            auto const shards = saved.find(folder_of(file.name));
            return shards != saved.end() && !shards->second.empty() && !shards->second.contains(file.name);
        });
        if (!missing.empty())
            fail<data_error>("table_records: '", *missing.begin(),
                             "' is named in state.json but is not among the files; copy it again, or to read only some "
                             "shards, leave state.json out");
    }

    /// The values of the keys "filename", which need no escapes.
    static std::set<std::string> shards_in(std::string_view state, std::string_view folder) {
        constexpr std::string_view key = "\"filename\"";
        std::set<std::string> shards;
        for (auto at = state.find(key); at != state.npos; at = state.find(key, at + 1)) {
            auto const open = state.find('"', at + key.size());
            if (open == state.npos) break;
            shards.insert(message(folder, state.substr(open + 1, state.find('"', open + 1) - open - 1)));
        }
        return shards;
    }

    static void require_one_series(std::vector<file_info> const& files) {
        std::map<std::string, file_info const*> first_of;
        for (file_info const& file : files) {
            auto const [series, count] = series_of(name_in_folder(file.name));
            if (count.empty()) continue;
            auto const& first = first_of.emplace(message(folder_of(file.name), series), &file).first->second->name;
            if (series_of(name_in_folder(first)).second != count)
                fail<data_error>("table_records: '", first, "' and '", file.name,
                                 "' are shards of two different saves, so rows would repeat; leave the older ones out");
        }
    }

    file_table all_;
    std::set<std::string_view> folders_of_splits_;
    std::set<std::string_view> folders_with_data_;
    std::map<std::string_view, file_info const*> states_;
};

} // namespace dataparallel::detail
