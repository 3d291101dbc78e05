#pragma once

#include <dataparallel/os/file.hpp>
#include <dataparallel/storage/detail/as_listed.hpp>
#include <dataparallel/storage/detail/kept_file.hpp>
#include <dataparallel/storage/detail/kept_files.hpp>
#include <dataparallel/storage/detail/names.hpp>
#include <dataparallel/storage/storage.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace dataparallel::detail {

struct byte_request {
    std::uint64_t offset = 0;
    std::span<std::byte> out = {};
};

/// How `local_storage` and `mapped_storage` read. The formats reach it through `any_storage`, for what the `storage`
/// concept cannot say: several reads with one look at the file, views, advice, and reads that bypass the page cache.
class local_folder {
public:
    enum class mode { cached, direct, mapped };
    using status = os::file::status_type;

    /// Of the offset, the size and the memory of a direct read.
    static constexpr std::size_t direct_alignment = 4096;

    local_folder(std::filesystem::path const& folder, mode chosen) : mode_(chosen) {
        if (folder.empty()) fail<config_error>(who(), ": root is empty; set it to a folder");
        std::error_code failure;
        root_ = (std::filesystem::absolute(folder, failure) / "").string();
        if (failure) refuse({"find", folder.native(), failure.value()});
        if (status found{}; ::stat(root_.c_str(), &found) != 0) refuse({"open the folder", root_});
    }
    local_folder(local_folder const&) = delete;
    local_folder& operator=(local_folder const&) = delete;
    ~local_folder() {
        open_->forget(this);
        mapped_->forget(this);
    }

    /// It ends in a slash.
    std::string const& root() const { return root_; }
    std::string_view who() const { return is_mapped() ? "mapped_storage" : "local_storage"; }
    bool is_mapped() const { return mode_ == mode::mapped; }
    bool is_direct_for(std::uint64_t bytes) const { return mode_ == mode::direct && bytes >= large_read; }

    std::string path_of(std::string_view name) const {
        require_file_name(name, who());
        std::string path;
        path.reserve(root_.size() + name.size());
        path.append(root_).append(name);
        return path;
    }

    static file_info describe(std::string name, status const& found) {
        // Unsigned, since a damaged time must wrap and not overflow.
        auto const time = static_cast<std::uint64_t>(found.st_mtim.tv_sec) * 1'000'000'000 +
                          static_cast<std::uint64_t>(found.st_mtim.tv_nsec);
        return {std::move(name), static_cast<std::uint64_t>(found.st_size), static_cast<std::int64_t>(time)};
    }

    [[noreturn]] void refuse(os::failure const& failed) const { refuse_as(who(), failed); }

    /// Fills `byte_request`s from the file that has this name. It returns the file's size and time after the reads
    /// if it has learnt them, which it does if `wants_status`.
    template <class Requests>
    std::optional<file_info> read(std::string_view name, Requests const& requests, bool wants_status) const {
        if (auto const kept = open_->find(this, name)) {
            if (try_fill(kept->file, name, requests) && is_unchanged(kept->file.name(), kept->status))
                return describe({}, kept->status);
            open_->forget(this, name);
        }
        auto opened = open(name);
        fill(opened, name, requests);
        // A file that is read from its start is mostly read whole, or for its header, and then no more.
        bool const keeps = std::ranges::any_of(requests, [](byte_request const& one) { return one.offset != 0; });
        if (!keeps && !wants_status) return std::nullopt;
        return describe({}, keeps ? keep(name, std::move(opened))->status : opened.status());
    }

    /// Reads at least `needed` bytes into `pages` past the page cache, if the file is as listed and its file system
    /// can.
    bool try_read_direct(file_info const& listed, std::uint64_t offset, std::span<std::byte> pages,
                         std::size_t needed) const {
        auto const opened = os::file::try_open(path_of(listed.name), flags | O_DIRECT, reporter());
        return opened &&
               std::cmp_greater_equal(::pread(opened.number(), pages.data(), pages.size(), static_cast<off_t>(offset)),
                                      needed) &&
               is_as_listed(describe({}, opened.status()), listed);
    }

    /// The whole file, if it is as listed and can be mapped. Unless it `looks_again`, it trusts an earlier mapping.
    std::shared_ptr<mapped_file const> try_map(file_info const& listed, bool looks_again) const try {
        if (auto kept = mapped_->find(this, listed.name)) {
            if (is_as_listed(describe({}, kept->status), listed) &&
                (!looks_again || is_unchanged(kept->path, kept->status)))
                return kept;
            mapped_->forget(this, listed.name);
        }
        if (!mapped_file::has_room()) return nullptr;
        auto made = std::make_shared<mapped_file const>(open(listed.name));
        if (!is_as_listed(describe({}, made->status), listed)) return nullptr;
        mapped_->keep(this, listed.name, made);
        return made;
    } catch (storage_error const&) {
        return nullptr;
    }

    /// Starts to fetch bytes within the listed size into the page cache. What goes wrong is left for the read to find.
    void advise(file_info const& listed, std::uint64_t offset, std::uint64_t bytes) const try {
        if (is_direct_for(bytes)) return;
        if (auto const mapped = is_mapped() ? try_map(listed, false) : nullptr)
            mapped->pages.will_need(offset, bytes);
        else if (auto const kept = open_->find(this, listed.name))
            will_need(kept->file, offset, bytes);
        else
            will_need(keep(listed.name, open(listed.name))->file, offset, bytes);
    } catch (storage_error const&) { // NOLINT(bugprone-empty-catch): see above
    }

private:
    static constexpr std::size_t large_read = std::size_t{256} << 10;
    /// Without O_NONBLOCK, opening a named pipe would wait for a writer.
    static constexpr int flags = O_RDONLY | O_NONBLOCK;

    [[noreturn]] static void refuse_as(std::string_view name, os::failure const& failed) {
        if (os::is_absence(failed.code)) fail<missing_file_error>(name, ": ", failed.text());
        if (is_permanent_errno(failed.code)) fail<permanent_storage_error>(name, ": ", failed.text());
        fail<storage_error>(name, ": ", failed.text());
    }

    os::reporter reporter() const {
        if (is_mapped()) return [](os::failure const& failed) { refuse_as("mapped_storage", failed); };
        return [](os::failure const& failed) { refuse_as("local_storage", failed); };
    }

    os::file open(std::string_view name) const {
        auto opened = os::file::try_open(path_of(name), flags, reporter());
        if (opened) return opened;
        if (errno != EMFILE && errno != ENFILE) opened.refuse("open");
        open_->forget_all();
        return {opened.name(), flags, reporter()};
    }

    std::shared_ptr<open_file const> keep(std::string_view name, os::file opened) const {
        auto const found = opened.status();
        auto kept = std::make_shared<open_file const>(open_file{std::move(opened), found});
        if (S_ISREG(found.st_mode)) open_->keep(this, name, kept);
        return kept;
    }

    static void will_need(os::file const& opened, std::uint64_t offset, std::uint64_t bytes) {
        ::posix_fadvise(opened.number(), static_cast<off_t>(offset), static_cast<off_t>(bytes), POSIX_FADV_WILLNEED);
    }

    template <class Requests>
    void fill(os::file const& opened, std::string_view name, Requests const& requests) const {
        for (byte_request const& one : requests) {
            // Asks for a block all at once. The kernel's own read-ahead starts small and runs on past the block's end.
            if (one.out.size() >= large_read) will_need(opened, one.offset, one.out.size());
            if (std::size_t const got = opened.read_at(one.offset, one.out); got < one.out.size())
                require_within(name, std::min(opened.size(), one.offset + got), one.offset, one.out.size(), who());
        }
    }

    /// A file that was kept may fail where the one that now has its name does not.
    template <class Requests>
    bool try_fill(os::file const& opened, std::string_view name, Requests const& requests) const try {
        fill(opened, name, requests);
        return true;
    } catch (storage_error const&) {
        return false;
    }

    std::string root_;
    mode mode_;
    kept_files<open_file>* open_ = &kept_files<open_file>::get();
    kept_files<mapped_file>* mapped_ = &kept_files<mapped_file>::get();
};

} // namespace dataparallel::detail
