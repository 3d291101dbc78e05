#pragma once

#include <dataparallel/os/atomic_write.hpp>
#include <dataparallel/os/file_lock.hpp>

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// One of `megatron_writer`'s files: buffered, under a hidden name until `publish`.
/// It is locked meanwhile, since a second writer would mix its bytes in. A dead writer's file is taken over.
class unpublished_file {
public:
    explicit unpublished_file(std::filesystem::path const& path)
        : path_(std::filesystem::absolute(path)),
          lock_(path_.parent_path() / ('.' + path_.filename().string() + ".partial"), O_WRONLY | O_CREAT, report),
          write_(locked_name(), report) {}

    template <class T>
    void write(std::span<T> values) {
        auto const bytes = std::as_bytes(values);
        if (buffer_.size() + bytes.size() > buffer_bytes) flush();
        if (bytes.size() > buffer_bytes)
            write_.out().write(bytes);
        else
            buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
    }
    template <class T>
    void write_value(T value) {
        write(std::span(&value, 1));
    }

    void sync() {
        flush();
        write_.out().sync();
    }
    void remove_old() const {
        if (::unlink(path_.c_str()) != 0 && errno != ENOENT) report({"replace", path_.native()});
    }
    /// Call `sync` first.
    void publish() {
        write_.publish(path_);
        lock_.unlock();
    }

private:
    static constexpr std::size_t buffer_bytes = 1 << 16;

    static void report(os::failure const& failure) { fail<storage_error>("megatron_writer: ", failure.text()); }

    std::string locked_name() {
        if (!lock_.opened()) report({"write", path_.native()});
        if (lock_.try_lock() == os::lock_result::busy || !lock_.opened().is_in_place())
            fail<storage_error>("megatron_writer: another writer is making '", path_.string(),
                                "'; give each rank a prefix of its own, or write within build_once");
        return lock_.opened().name();
    }

    void flush() {
        write_.out().write(buffer_);
        buffer_.clear();
    }

    std::filesystem::path path_;
    os::file_lock lock_; // It outlives `write_`, which may remove the file.
    os::atomic_write write_;
    std::vector<std::byte> buffer_;
};

} // namespace dataparallel::detail
