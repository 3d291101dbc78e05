#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/block.hpp>
#include <dataparallel/storage/detail/names.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

struct file_records_options {
    count max_record_bytes = detail::default_max_record_bytes; ///< A larger file is a bad record, and is not read.
    bool detect_changes = true; ///< Checks a file's size and time after each read from it.
};

struct class_records_options {
    std::string folder = {}; ///< The one that holds the class folders; the root, if empty.
    /// A class's label is its place here. It is required, so that training and validation cannot number their classes
    /// differently: give both the `class_names` of the training files.
    std::vector<std::string> classes = {};
    count max_record_bytes = detail::default_max_record_bytes;
    bool detect_changes = true;
};

struct labelled_file {
    std::span<std::byte const> bytes = {};
    std::uint32_t label = 0;
};

namespace detail {

inline std::string_view class_of(std::string_view name, std::string_view prefix, std::string_view who) {
    auto const slash = name.starts_with(prefix) ? name.find('/', prefix.size()) : std::string_view::npos;
    if (slash == std::string_view::npos)
        fail<data_error>(who, ": '", name, "' is not in a class folder below '", prefix,
                         "'; leave it out with a filter, or correct the folder");
    return name.substr(prefix.size(), slash - prefix.size());
}

struct sample_table : file_table {
    sample_table(std::string_view name, any_storage from, std::vector<file_info> listed,
                 file_records_options const& options)
        : file_table(name, std::move(from), std::move(listed), options.detect_changes),
          limit(require_positive(options.max_record_bytes, message(name, ": max_record_bytes"))) {
        for (auto const& file : files()) {
            add_count(1);
            offsets.push_back(checked_add(offsets.back(), file.size > limit ? 0 : file.size, "the size of the files"));
        }
    }

    std::uint64_t limit;
    std::vector<std::uint64_t> offsets{0}; // Of the files within the limit, as if joined.
    std::vector<std::uint32_t> labels;
    std::vector<std::string> classes;
};

template <class View>
class sample_source : public file_source<sample_table> {
public:
    std::uint64_t bytes(record_run run) const {
        state_->require(run);
        return state_->offsets[run.end()] - state_->offsets[run.first];
    }

    view_block<View> read(record_run run) const {
        view_block<View> block(state_, run, bytes(run));
        for (std::size_t k = 0; k < run.size; ++k) {
            auto const& file = files()[run.first + k];
            auto const out = block.take(bytes({run.first + k, 1}));
            block.reject(k, 1,
                         file.size > state_->limit ? over_limit(file.size, state_->limit)
                                                   : state_->try_read(file, 0, out));
            if constexpr (std::same_as<View, labelled_file>)
                block.set(k, {out, state_->labels[run.first + k]});
            else
                block.set(k, out);
        }
        return block;
    }

protected:
    using file_source::file_source;
};

} // namespace detail

/// One record for each file, in the order given: a `std::span<std::byte const>` of all of it.
class file_records : public detail::sample_source<std::span<std::byte const>> {
public:
    file_records(any_storage from, std::vector<file_info> listed, file_records_options const& options = {})
        : sample_source(
              std::make_shared<detail::sample_table>("file_records", std::move(from), std::move(listed), options)) {}
};

/// The sorted names of the folders directly below `folder` that hold any of `files`.
inline std::vector<std::string> class_names(std::vector<file_info> const& files, std::string_view folder = {}) {
    auto const prefix = detail::folder_prefix(folder, "class_names");
    std::vector<std::string> names;
    for (auto const& file : files)
        if (auto const name = detail::class_of(file.name, prefix, "class_names"); names.empty() || names.back() != name)
            names.emplace_back(name);
    std::sort(names.begin(), names.end());
    names.erase(std::unique(names.begin(), names.end()), names.end());
    return names;
}

/// One `labelled_file` for each file, in the order given. `folder/cat/x/1.jpg` is of the class "cat".
class class_records : public detail::sample_source<labelled_file> {
public:
    class_records(any_storage from, std::vector<file_info> listed, class_records_options const& options)
        : sample_source(make_table(std::move(from), std::move(listed), options)) {}

    std::vector<std::string> const& classes() const { return state_->classes; }

    /// Every record's label, known without a read.
    std::span<std::uint32_t const> labels() const { return state_->labels; }

private:
    template <class Labels = std::map<std::string_view, std::uint32_t>>
    static std::shared_ptr<detail::sample_table const> make_table(any_storage from, std::vector<file_info> listed,
                                                                  class_records_options const& options) {
        constexpr std::string_view who = "class_records";
        if (options.classes.empty())
            detail::fail<config_error>(who, ": classes is empty; set it to class_names() of the training files");
        Labels labels;
        for (auto const& name : options.classes)
            if (!labels.emplace(name, static_cast<std::uint32_t>(labels.size())).second)
                detail::fail<config_error>(who, ": classes has '", name, "' twice");
        auto const prefix = detail::folder_prefix(options.folder, who);
        auto table = std::make_shared<detail::sample_table>(
            who, std::move(from), std::move(listed),
            file_records_options{options.max_record_bytes, options.detect_changes});
        for (auto const& file : table->files()) {
            auto const name = detail::class_of(file.name, prefix, who);
            auto const found = labels.find(name);
            if (found == labels.end())
                detail::fail<data_error>(who, ": '", file.name, "' is of the class '", name,
                                         "', which is not among the classes; add it, or leave its files out");
            table->labels.push_back(found->second);
        }
        table->classes = options.classes;
        return table;
    }
};

} // namespace dataparallel
