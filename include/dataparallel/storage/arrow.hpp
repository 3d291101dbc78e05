#pragma once

// Needs the CMake component `arrow`.

#include <dataparallel/core/count.hpp>
#include <dataparallel/os/process_bound.hpp>
#include <dataparallel/storage/detail/arrow_client.hpp>
#include <dataparallel/storage/detail/names.hpp>
#include <dataparallel/storage/detail/retry_rule.hpp>
#include <dataparallel/storage/storage.hpp>

#include <arrow/filesystem/filesystem.h>
#include <arrow/io/interfaces.h>

#include <cerrno>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

/// The file system that an `arrow_storage` reads, and its retries.
struct arrow_storage_options {
    /// Its own options set credentials and time-outs.
    std::shared_ptr<arrow::fs::FileSystem> file_system = {};
    std::string root = {}; ///< As the file system spells it; for S3, "bucket" or "bucket/folder".
    /// In a row. If it is set, and `retry_budget` is not, it is the only limit.
    count max_retries = detail::retries_not_set;
    std::chrono::milliseconds retry_delay = std::chrono::milliseconds(250); ///< It doubles each time, up to 64-fold.
    /// From a call's first failure to the start of its last attempt. 5 minutes, unless `max_retries` is set.
    std::optional<std::chrono::milliseconds> retry_budget = {};
};

/// Any of Apache Arrow's file systems, such as S3, Google Cloud Storage or Azure. Making it contacts nothing.
/// Copies share their connections and their counter. In a forked child only a local file system can be used.
class arrow_storage {
public:
    explicit arrow_storage(arrow_storage_options options) : root_(std::move(options.root)) {
        if (!options.file_system) detail::fail<config_error>(who, ": file_system is null");
        if (root_.find("://") != std::string::npos)
            detail::fail<config_error>(who, ": root is a URI; give the path that arrow::fs::FileSystemFromUri returns");
        if (!root_.empty() && !root_.ends_with('/')) root_ += '/';
        // Closing a connection in a forked child could end it for the parent.
        state_ = {new state(options), detail::os::delete_unless_inherited()};
    }

    /// Sorted by name.
    std::vector<file_info> list(std::string_view folder) const {
        auto const prefix = detail::folder_prefix(folder, who);
        arrow::fs::FileSelector selector;
        selector.base_dir = root_ + prefix;
        if (selector.base_dir.size() > 1) selector.base_dir.pop_back();
        selector.recursive = true;
        arrow::fs::FileInfoVector found;
        retry("list", prefix, [&] {
            auto status = client().GetFileInfo(selector).Value(&found);
            if (status.ok() ? !found.empty() || selector.base_dir.empty() : may_pass(status)) return status;
            ARROW_ASSIGN_OR_RAISE(auto const base, client().GetFileInfo(selector.base_dir));
            if (!base.IsDirectory()) detail::fail<missing_file_error>(who, ": no folder '", selector.base_dir, "'");
            return status;
        });
        std::vector<file_info> files;
        for (auto const& file : found) {
            if (!file.IsFile()) continue;
            if (!file.path().starts_with(root_))
                detail::fail<detail::permanent_storage_error>(who, ": '", file.path(), "' is listed below '", root_,
                                                              "'; spell root as the file system does");
            files.push_back(describe(file.path().substr(root_.size()), file));
        }
        detail::sort_by_name(files);
        return files;
    }

    file_info stat(std::string_view name) const {
        arrow::fs::FileInfo found;
        retry("find", name, [&] { return client().GetFileInfo(path_of(name)).Value(&found); });
        require_file(name, found);
        return describe(std::string(name), found);
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        if (out.empty() || offset >> 62 != 0)
            return detail::require_within(name, stat(name).size, offset, out.size(), who);
        auto const path = path_of(name);
        retry("read", name, [&] {
            auto status = fill(path, offset, out);
            // A client that retries by itself writes the text of an error into `out`, over the mark that `fill` sets.
            bool const is_sure =
                status.ok() && (state_->without_retries || state_->is_local || out.size() > max_error_bytes);
            if (is_sure || detail::kind_of_arrow_failure(status) == detail::failure_kind::transient) return status;
            if (out.size() <= max_error_bytes && detail::is_lost_for_lack_of_room(status))
                status = status_with_room_for_error(path, offset) & status;
            // Arrow's errors do not tell a missing or short file from a failing server.
            auto const found = client().GetFileInfo(path);
            if (!found.ok()) return found.status();
            require_file(name, *found);
            detail::require_within(name, static_cast<std::uint64_t>(found->size()), offset, out.size(), who);
            return status;
        });
    }

    retry_stats stats() const { return {state_->rule.retries()}; }

private:
    static constexpr std::string_view who = "arrow_storage";
    static constexpr std::size_t max_error_bytes = 16 << 10;

    struct state {
        explicit state(arrow_storage_options const& options)
            : rule(options, who),
              given(options.file_system),
              without_retries(detail::s3_without_retries(*given)),
              is_local(detail::is_local(*given)) {}

        detail::retry_rule rule;
        std::shared_ptr<arrow::fs::FileSystem> given;
        std::shared_ptr<arrow::fs::FileSystem> without_retries;
        bool is_local;
        detail::os::home_process home;
    };

    arrow::fs::FileSystem& client() const {
        if (!state_->is_local) state_->home.require(who);
        return state_->without_retries ? *state_->without_retries : *state_->given;
    }

    static bool may_pass(arrow::Status const& status) {
        auto const kind = detail::kind_of_arrow_failure(status);
        return kind == detail::failure_kind::transient || kind == detail::failure_kind::unanswered;
    }

    /// Arrow's S3 reader reports all the bytes that it expected, however few came. So the last byte is marked before
    /// the read. If the mark is still there, a second read with another mark tells whether that was chance.
    arrow::Status fill(std::string const& path, std::uint64_t offset, std::span<std::byte> out) const {
        ARROW_ASSIGN_OR_RAISE(auto const file, client().OpenInputFile(path));
        state_->rule.note_answer();
        for (std::byte const mark : {std::byte{0xF5}, std::byte{0xF6}}) {
            out.back() = mark;
            ARROW_ASSIGN_OR_RAISE(auto const got,
                                  file->ReadAt(static_cast<std::int64_t>(offset), std::ssize(out), out.data()));
            if (got != std::ssize(out)) break;
            if (out.back() != mark || state_->is_local) return arrow::Status::OK();
        }
        return arrow::internal::IOErrorFromErrno(EIO, "the answer ended early");
    }

    /// Asks again with a larger buffer, to tell a refusal from a busy server.
    arrow::Status status_with_room_for_error(std::string const& path, std::uint64_t offset) const {
        arrow::fs::FileInfo file(path, arrow::fs::FileType::File);
        file.set_size(static_cast<std::int64_t>(offset + max_error_bytes));
        ARROW_ASSIGN_OR_RAISE(auto const opened, client().OpenInputFile(file));
        std::vector<std::byte> room(max_error_bytes);
        return opened->ReadAt(static_cast<std::int64_t>(offset), std::ssize(room), room.data()).status();
    }

    void require_file(std::string_view name, arrow::fs::FileInfo const& found) const {
        if (found.type() == arrow::fs::FileType::NotFound)
            detail::fail<missing_file_error>(who, ": no file '", root_, name, "'");
        if (!found.IsFile())
            detail::fail<detail::permanent_storage_error>(who, ": '", root_, name, "' is a folder, not a file");
    }

    std::string path_of(std::string_view name) const {
        detail::require_file_name(name, who);
        return root_ + std::string(name);
    }

    template <class Attempt>
    void retry(std::string_view action, std::string_view name, Attempt attempt) const {
        for (detail::retry_rule::attempts tried(state_->rule);;) {
            arrow::Status const status = attempt();
            if (status.ok()) return tried.succeed();
            auto const kind = detail::kind_of_arrow_failure(status);
            if (kind == detail::failure_kind::transient) state_->rule.note_answer();
            if (!tried.wait_to_retry(kind))
                detail::fail<detail::permanent_storage_error>(
                    who, ": cannot ", action, " '", root_, name, "': ",
                    kind == detail::failure_kind::permanent ? status.ToString() : tried.explain(status.ToString()));
        }
    }

    /// Object stores list times more finely than they give them for one file, so only whole seconds are kept.
    file_info describe(std::string name, arrow::fs::FileInfo const& file) const {
        std::chrono::nanoseconds time = file.mtime().time_since_epoch();
        if (state_->given->type_name() != "local") time = std::chrono::floor<std::chrono::seconds>(time);
        return {std::move(name), static_cast<std::uint64_t>(file.size()), time.count()};
    }

    std::string root_; // Empty, or ends in a slash.
    std::shared_ptr<state> state_;
};

} // namespace dataparallel
