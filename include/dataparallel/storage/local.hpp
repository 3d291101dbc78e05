#pragma once

#include <dataparallel/os/file.hpp>
#include <dataparallel/storage/detail/hidden.hpp>
#include <dataparallel/storage/detail/names.hpp>
#include <dataparallel/storage/storage.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

namespace dataparallel {

struct local_storage_options {
    std::filesystem::path root = {}; ///< A folder. A relative one is resolved when the storage is made.
};

/// The files below a folder of a mounted file system. Symbolic links are followed. It keeps no file open.
class local_storage {
public:
    explicit local_storage(local_storage_options const& options) {
        if (options.root.empty()) detail::fail<config_error>("local_storage: root is empty; set it to a folder");
        std::error_code failure;
        root_ = (std::filesystem::absolute(options.root, failure) / "").string();
        if (failure) refuse({"find", options.root.native(), failure.value()});
        if (status root{}; ::stat(root_.c_str(), &root) != 0) refuse({"open the folder", root_});
    }

    /// Sorted by name.
    std::vector<file_info> list(std::string_view folder) const {
        std::vector<file_info> files;
        std::vector<identity> ancestors;
        walk(detail::folder_prefix(folder, who), false, ancestors, files);
        detail::sort_by_name(files);
        return files;
    }

    file_info stat(std::string_view name) const {
        auto const path = path_of(name);
        status found{};
        if (::stat(path.c_str(), &found) != 0) refuse({"find", path});
        if (!S_ISREG(found.st_mode))
            detail::fail<detail::permanent_storage_error>(who, ": '", path, "' is a folder or a device, not a file");
        return describe(std::string(name), found);
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        if (out.empty() || offset > std::uint64_t{std::numeric_limits<off_t>::max()} - out.size())
            return detail::require_within(name, stat(name).size, offset, out.size(), who);
        // Without O_NONBLOCK, opening a named pipe would wait for a writer.
        detail::os::file const file(path_of(name), O_RDONLY | O_NONBLOCK, refuse);
        // Asks for a block all at once. The kernel's own read-ahead starts small and runs on past the block's end.
        if (out.size() >= std::size_t{256} << 10)
            ::posix_fadvise(file.number(), static_cast<off_t>(offset), static_cast<off_t>(out.size()),
                            POSIX_FADV_WILLNEED);
        if (std::size_t const got = file.read_at(offset, out); got < out.size())
            detail::require_within(name, std::min(file.size(), offset + got), offset, out.size(), who);
    }

    std::filesystem::path root() const { return std::filesystem::path(root_).parent_path(); }

private:
    using status = detail::os::file::status_type;
    using identity = std::pair<dev_t, ino_t>;
    static constexpr std::string_view who = "local_storage";

    std::string path_of(std::string_view name) const {
        detail::require_file_name(name, who);
        std::string path;
        path.reserve(root_.size() + name.size());
        path.append(root_).append(name);
        return path;
    }

    [[noreturn]] static void refuse(detail::os::failure const& failed) {
        if (detail::os::is_absence(failed.code)) detail::fail<missing_file_error>(who, ": ", failed.text());
        if (detail::is_permanent_errno(failed.code))
            detail::fail<detail::permanent_storage_error>(who, ": ", failed.text());
        detail::fail<storage_error>(who, ": ", failed.text());
    }

    static file_info describe(std::string name, status const& found) {
        // Unsigned, since a damaged time must wrap and not overflow.
        auto const time = static_cast<std::uint64_t>(found.st_mtim.tv_sec) * 1'000'000'000 +
                          static_cast<std::uint64_t>(found.st_mtim.tv_nsec);
        return {std::move(name), static_cast<std::uint64_t>(found.st_size), static_cast<std::int64_t>(time)};
    }

    /// What cannot be reached is data that went missing, unless it `is_optional`: hidden, as editors' locks and other
    /// users' trash folders are, or the `lost+found` at the top of a disk.
    void walk(std::string const& prefix, bool is_optional, std::vector<identity>& ancestors,
              std::vector<file_info>& files) const {
        auto const is_unreachable = [](int code) { return code == ENOENT || code == EACCES || code == ELOOP; };
        auto const close = [](DIR* open) { ::closedir(open); };
        auto const path = root_ + prefix;
        std::unique_ptr<DIR, decltype(close)> const folder(::opendir(path.c_str()), close);
        if (!folder && is_optional && is_unreachable(errno)) return;
        status found{};
        if (!folder || ::fstat(::dirfd(folder.get()), &found) != 0) refuse({"list", path});
        if (std::ranges::count(ancestors, identity(found.st_dev, found.st_ino)) != 0) {
            if (is_optional) return;
            detail::fail<detail::permanent_storage_error>(who, ": '", path,
                                                          "' links to a folder that holds it; remove the link");
        }
        ancestors.emplace_back(found.st_dev, found.st_ino);
        while (true) {
            errno = 0;
            dirent const* const entry = ::readdir(folder.get());
            if (entry == nullptr) break;
            std::string_view const leaf = entry->d_name;
            if (leaf == "." || leaf == "..") continue;
            std::string name = prefix + std::string(leaf);
            bool const is_leaf_optional = is_optional || detail::is_hidden_folder(leaf) || leaf == "lost+found";
            if (::fstatat(::dirfd(folder.get()), entry->d_name, &found, 0) != 0) {
                int const code = errno;
                if (is_leaf_optional && is_unreachable(code)) continue;
                bool const is_link = ::fstatat(::dirfd(folder.get()), entry->d_name, &found, AT_SYMLINK_NOFOLLOW) == 0;
                if (code != ENOENT || is_link) refuse({"follow", root_ + name, code});
            } else if (S_ISDIR(found.st_mode)) {
                walk(name + '/', is_leaf_optional, ancestors, files);
            } else if (S_ISREG(found.st_mode)) {
                files.push_back(describe(std::move(name), found));
            }
        }
        if (errno != 0) refuse({"list", path});
        ancestors.pop_back();
    }

    std::string root_; // Ends in a slash.
};

} // namespace dataparallel
