#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/records/file_block.hpp>
#include <dataparallel/storage/detail/names.hpp>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

/// What `file_records` checks as it reads, and when it learns a file's size.
struct file_records_options {
    count max_record_bytes = detail::default_max_record_bytes; ///< A larger file is a bad record, and is not read.
    bool detect_changes = true;                                ///< Checks a file's size and time once for each block.
    /// Asks the storage for a file's size when it reads the file, and takes the listed size as an estimate. It is for a
    /// storage that learns sizes by decoding: list the source of that, and nothing is decoded before it is needed.
    bool late_sizes = false;
};

/// Which folders are the classes of `class_records`; the rest is as in `file_records_options`.
struct class_records_options {
    std::string folder = {}; ///< The one that holds the class folders; the root, if empty.
    /// A class's label is its place here. It is required, so that training and validation cannot number their classes
    /// differently: give both the `class_names` of the training files.
    std::vector<std::string> classes = {};
    /// The largest record that may be read.
    count max_record_bytes = detail::default_max_record_bytes;
    /// Compares a file's size and time with the listing when it is read.
    bool detect_changes = true;
    bool late_sizes = false; ///< As in `file_records_options`.
};

/// A record of `class_records`: a file's bytes, and its class's place in `class_records_options::classes`.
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

/// Each file is one record.
class sample_files : public file_table {
public:
    std::uint64_t bytes(record_run run) const {
        require_run(run);
        return (*offsets_)[run.end()] - (*offsets_)[run.first];
    }

    bool advise(std::span<piece const> parts) const {
        return advise_pieces(parts, [this](file_piece const& piece) { return byte_range{0, bytes({piece.file, 1})}; });
    }

protected:
    sample_files(std::string const& who, any_storage from, std::vector<file_info> listed,
                 file_records_options const& options)
        : file_table(who, from, std::move(listed), {options.detect_changes}),
          limit_(require_positive(options.max_record_bytes, who + ": max_record_bytes")) {
        if (options.late_sizes) asked_for_sizes_ = std::move(from);
        set_counts([](std::size_t) { return std::uint64_t{1}; });
        auto const to_read = [this](std::size_t file) { return files()[file].size > limit_ ? 0 : files()[file].size; };
        offsets_ = std::make_shared<std::vector<std::uint64_t>>(running_sums(size(), to_read, "the size of the files"));
    }

    /// `view_of(bytes, record)` makes a record.
    template <class View, class ViewOf>
    view_block<View> read_as(record_run run, ViewOf view_of) const {
        view_block<View> block(*this, run);
        for (std::size_t k = 0; k < run.size; ++k) {
            auto const file = run.first + k;
            file_piece const piece{file, 0, 1, k};
            if (auto const content =
                    asked_for_sizes_ ? read_late(*asked_for_sizes_, block, piece) : read_listed(block, piece))
                block.set(k, view_of(*content, file));
        }
        return block;
    }

private:
    using content_if_good = std::optional<std::span<std::byte const>>;

    bool is_within_limit(file_block& block, file_piece const& piece, std::uint64_t whole) const {
        if (whole > limit_) block.reject(piece, over_limit(whole, limit_));
        return whole <= limit_;
    }

    content_if_good read_listed(file_block& block, file_piece const& piece) const {
        auto const whole = files()[piece.file].size;
        return is_within_limit(block, piece, whole) ? block.read(piece, 0, whole) : std::nullopt;
    }

    /// A file that is gone, or that the storage's decoder refuses with a `data_error`, is a bad record.
    content_if_good read_late(any_storage const& from, file_block& block, file_piece const& piece) const {
        try {
            file_info file = files()[piece.file];
            file.size = from.stat(file.name).size;
            if (!is_within_limit(block, piece, file.size)) return std::nullopt;
            auto const content = block.allocate(file.size);
            read_bytes(file, 0, content);
            return content;
        } catch (missing_file_error const& failure) {
            block.reject(piece, failure.what());
        } catch (data_error const& failure) {
            block.reject(piece, failure.what());
        }
        return std::nullopt;
    }

    std::uint64_t limit_;
    std::optional<any_storage> asked_for_sizes_;
    std::shared_ptr<std::vector<std::uint64_t> const> offsets_; // Of the files within the limit, as if joined.
};

} // namespace detail

/// One record for each file, in the order given: a `std::span<std::byte const>` of all of it.
class file_records : public detail::sample_files {
public:
    file_records(any_storage from, std::vector<file_info> listed, file_records_options const& options = {})
        : sample_files("file_records", std::move(from), std::move(listed), options) {}

    view_block<std::span<std::byte const>> read(record_run run) const {
        return read_as<std::span<std::byte const>>(run, [](auto content, index) { return content; });
    }
};

/// The sorted names of the folders directly below `folder` that hold any of `files`.
inline std::vector<std::string> class_names(std::vector<file_info> const& files, std::string_view folder = {}) {
    auto const prefix = detail::folder_prefix(folder, "class_names");
    std::vector<std::string> names;
    for (auto const& file : files)
        if (auto const name = detail::class_of(file.name, prefix, "class_names"); names.empty() || names.back() != name)
            names.emplace_back(name);
    std::ranges::sort(names);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    return names;
}

/// One `labelled_file` for each file, in the order given. `folder/cat/x/1.jpg` is of the class "cat".
class class_records : public detail::sample_files {
public:
    class_records(any_storage from, std::vector<file_info> listed, class_records_options const& options)
        : sample_files("class_records", std::move(from), std::move(listed),
                       {options.max_record_bytes, options.detect_changes, options.late_sizes}),
          labelling_(std::make_shared<labelling const>(labelling{options.classes, find_labels(options)})) {}

    /// Their names, by label.
    std::vector<std::string> const& classes() const { return labelling_->classes; }

    /// Every record's label, known without a read.
    std::span<std::uint32_t const> labels() const { return labelling_->labels; }

    view_block<labelled_file> read(record_run run) const {
        return read_as<labelled_file>(
            run, [this](auto content, index record) { return labelled_file{content, labels()[record]}; });
    }

private:
    struct labelling {
        std::vector<std::string> classes;
        std::vector<std::uint32_t> labels;
    };

    std::vector<std::uint32_t> find_labels(class_records_options const& options) const {
        auto const& who = format_name();
        if (options.classes.empty())
            detail::fail<config_error>(who, ": classes is empty; set it to class_names() of the training files");
        std::map<std::string_view, std::uint32_t> label_of;
        for (auto const& name : options.classes)
            if (!label_of.emplace(name, static_cast<std::uint32_t>(label_of.size())).second)
                detail::fail<config_error>(who, ": classes has '", name, "' twice");
        auto const prefix = detail::folder_prefix(options.folder, who);
        std::vector<std::uint32_t> all;
        for (auto const& file : files()) {
            auto const name = detail::class_of(file.name, prefix, who);
            auto const found = label_of.find(name);
            if (found == label_of.end())
                detail::fail<data_error>(who, ": '", file.name, "' is of the class '", name,
                                         "', which is not among the classes; add it, or leave its files out");
            all.push_back(found->second);
        }
        return all;
    }

    std::shared_ptr<labelling const> labelling_;
};

} // namespace dataparallel
