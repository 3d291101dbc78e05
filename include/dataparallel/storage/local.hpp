#pragma once

#include <dataparallel/storage/detail/hidden.hpp>
#include <dataparallel/storage/detail/local_folder.hpp>
#include <dataparallel/storage/detail/names.hpp>
#include <dataparallel/storage/storage.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel {

/// The folder of a `local_storage`, and how it is read.
struct local_storage_options {
    std::filesystem::path root = {}; ///< A folder. A relative one is resolved when the storage is made.
    /// The formats read blocks of 256 KiB or more past the page cache. That is faster for data that is not in the
    /// cache, and slower for data that would be: what fits in memory and is read again, by this rank or by another.
    bool direct = false;
};

/// The files below a folder of a mounted file system. Symbolic links are followed. Copies share the files that it keeps
/// open, and every read is of the file that has the name then.
class local_storage {
public:
    explicit local_storage(local_storage_options const& options)
        : local_storage(options.root, options.direct ? mode::direct : mode::cached) {}

    /// Sorted by name.
    std::vector<file_info> list(std::string_view folder) const {
        std::vector<file_info> files;
        std::vector<identity> ancestors;
        walk(detail::folder_prefix(folder, who()), false, ancestors, files);
        detail::sort_by_name(files);
        return files;
    }

    file_info stat(std::string_view name) const {
        auto const path = folder_->path_of(name);
        status found{};
        if (::stat(path.c_str(), &found) != 0) refuse({"find", path});
        if (!S_ISREG(found.st_mode))
            detail::fail<detail::permanent_storage_error>(who(), ": '", path, "' is a folder or a device, not a file");
        return detail::local_folder::describe(std::string(name), found);
    }

    void read(std::string_view name, std::uint64_t offset, std::span<std::byte> out) const {
        if (out.empty() || offset > std::uint64_t{std::numeric_limits<off_t>::max()} - out.size())
            return detail::require_within(name, stat(name).size, offset, out.size(), who());
        folder_->read(name, std::array{detail::byte_request{offset, out}}, false);
    }

    std::filesystem::path root() const { return std::filesystem::path(folder_->root()).parent_path(); }

private:
    friend class any_storage;
    friend class mapped_storage;

    using mode = detail::local_folder::mode;
    using status = detail::local_folder::status;
    using identity = std::pair<dev_t, ino_t>;

    local_storage(std::filesystem::path const& folder, mode chosen)
        : folder_(std::make_shared<detail::local_folder const>(folder, chosen)) {}

    std::string_view who() const { return folder_->who(); }
    [[noreturn]] void refuse(detail::os::failure const& failed) const { folder_->refuse(failed); }

    /// What cannot be reached is data that went missing, unless it `is_optional`: hidden, as editors' locks and other
    /// users' trash folders are, or the `lost+found` at the top of a disk.
    void walk(std::string const& prefix, bool is_optional, std::vector<identity>& ancestors,
              std::vector<file_info>& files) const {
        auto const is_unreachable = [](int code) { return code == ENOENT || code == EACCES || code == ELOOP; };
        auto const close = [](DIR* open) { ::closedir(open); };
        auto const path = folder_->root() + prefix;
        std::unique_ptr<DIR, decltype(close)> const folder(::opendir(path.c_str()), close);
        if (!folder && is_optional && is_unreachable(errno)) return;
        status found{};
        if (!folder || ::fstat(::dirfd(folder.get()), &found) != 0) refuse({"list", path});
        if (std::ranges::count(ancestors, identity(found.st_dev, found.st_ino)) != 0) {
            if (is_optional) return;
            detail::fail<detail::permanent_storage_error>(who(), ": '", path,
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
                if (code != ENOENT || is_link) refuse({"follow", folder_->root() + name, code});
            } else if (S_ISDIR(found.st_mode)) {
                walk(name + '/', is_leaf_optional, ancestors, files);
            } else if (S_ISREG(found.st_mode)) {
                files.push_back(detail::local_folder::describe(std::move(name), found));
            }
        }
        if (errno != 0) refuse({"list", path});
        ancestors.pop_back();
    }

    std::shared_ptr<detail::local_folder const> folder_;
};

} // namespace dataparallel
