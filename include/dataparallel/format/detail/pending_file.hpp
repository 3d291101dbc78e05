#pragma once

#include <dataparallel/core/error.hpp>

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>

namespace dataparallel::detail {

/// A file that has a hidden name until `publish`, and is removed if that never comes.
/// It is locked meanwhile, since a second writer would mix its bytes in. A dead writer's file is taken over.
class pending_file {
public:
    explicit pending_file(std::filesystem::path const& path)
        : path_(std::filesystem::absolute(path)),
          hidden_(path_.parent_path() / ('.' + path.filename().string() + ".partial")),
          file_(std::fopen(hidden_.c_str(), "abe")) {
        check(file_ != nullptr);
        int const number = ::fileno(file_.get());
        struct ::stat held{};
        struct ::stat named{};
        if ((::flock(number, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) || ::fstat(number, &held) != 0 ||
            ::stat(hidden_.c_str(), &named) != 0 || held.st_ino != named.st_ino)
            fail<storage_error>("megatron_writer: another writer is making '", path_.string(),
                                "'; give each rank a prefix of its own, or write within build_once");
        check(::ftruncate(number, 0) == 0);
    }
    pending_file(pending_file const&) = delete;
    pending_file& operator=(pending_file const&) = delete;
    ~pending_file() {
        if (!hidden_.empty()) ::unlink(hidden_.c_str());
    }

    template <class T>
    void write(std::span<T> values) {
        check(values.empty() || std::fwrite(values.data(), sizeof(T), values.size(), file_.get()) == values.size());
    }
    template <class T>
    void write_value(T value) {
        write(std::span(&value, 1));
    }

    void sync() { check(std::fflush(file_.get()) == 0 && ::fsync(::fileno(file_.get())) == 0); }
    void remove_old() const { check(::unlink(path_.c_str()) == 0 || errno == ENOENT); }
    void publish() {
        check(std::rename(hidden_.c_str(), path_.c_str()) == 0);
        hidden_.clear();
        file_.reset();
    }

private:
    struct closer {
        void operator()(std::FILE* file) const { std::fclose(file); }
    };

    void check(bool succeeded) const {
        if (int const code = errno; !succeeded)
            fail<storage_error>("megatron_writer: cannot write '", path_.string(),
                                "': ", std::generic_category().message(code));
    }

    std::filesystem::path path_;
    std::filesystem::path hidden_;
    std::unique_ptr<std::FILE, closer> file_;
};

} // namespace dataparallel::detail
