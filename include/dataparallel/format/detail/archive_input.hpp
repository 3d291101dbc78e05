#pragma once

// libarchive over the files of any storage.

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/format/detail/file_format.hpp>
#include <dataparallel/records/file_table.hpp>

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstdio>
#include <exception>
#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What is wrong with a file, in words that follow its name.
struct [[gnu::visibility("default")]] content_error : data_error {
    using data_error::data_error;
};

/// Gives a `content_error` of `work` the names of the format and the file.
template <class Work>
auto naming_file(file_table const& table, file_info const& file, Work const& work) try {
    return work();
} catch (content_error const& fault) {
    fail<data_error>(table.format_name(), ": '", file.name, "' ", fault.what());
}

/// Stands for a choice of names in any order, in the version of an index.
inline std::string choice_text(std::vector<std::string> names) {
    std::ranges::sort(names);
    std::string text;
    for (auto const& name : names) text += message(" ", name.size(), ":", name);
    return text;
}

/// Gives one piece after another, each valid until the next call, and then an empty one.
using byte_stream = std::function<std::span<std::byte const>()>;

/// A file's bytes from a position that can move. Its reads grow while they follow each other closely.
class file_window {
public:
    explicit file_window(std::span<std::byte const> whole) : size_(whole.size()), held_(whole) {}

    /// The table and the file must outlive it.
    file_window(file_table const& table, file_info const& file) : table_(&table), file_(&file), size_(file.size) {}

    std::uint64_t size() const { return size_; }
    std::uint64_t position() const { return position_; }
    void seek(std::uint64_t position) { position_ = std::min(position, size_); }

    /// As a `byte_stream`.
    std::span<std::byte const> next() {
        if (position_ == size_) return {};
        if (position_ - held_from_ >= held_.size()) refill();
        auto const rest = held_.subspan(position_ - held_from_);
        position_ += rest.size();
        return rest;
    }

    /// What `next` will give. At the file's start, that is enough for `recognise_format`.
    std::string_view head() {
        auto const start = as_text(next());
        position_ -= start.size();
        return start;
    }

private:
    static constexpr std::uint64_t least_read = 16 << 10;
    static constexpr std::uint64_t most_read = 4 << 20;
    static constexpr std::uint64_t far = 256 << 10;
    static_assert(least_read >= format_check_bytes);

    void refill() {
        bool const is_near = position_ - (held_from_ + held_.size()) <= far;
        auto const wanted = is_near ? std::clamp<std::uint64_t>(2 * held_.size(), least_read, most_read) : least_read;
        auto const bytes = std::min(wanted, size_ - position_);
        held_ = {};
        if (!buffer_ || buffer_->all().size() < bytes) buffer_.emplace(bytes);
        table_->read_bytes(*file_, position_, buffer_->all().first(bytes));
        held_ = buffer_->all().first(bytes);
        held_from_ = position_;
    }

    file_table const* table_ = nullptr;
    file_info const* file_ = nullptr;
    std::uint64_t size_;
    std::uint64_t position_ = 0;
    std::optional<read_buffer<std::byte>> buffer_;
    std::span<std::byte const> held_;
    std::uint64_t held_from_ = 0;
};

/// libarchive converts names to the thread's locale. This sets one while it lives, so that the user's does not count.
class fixed_locale {
public:
    /// The names of a tar archive then stay as they are stored.
    static fixed_locale plain() {
        static locale_t const made = ::newlocale(LC_CTYPE_MASK, "C", nullptr);
        return fixed_locale(made);
    }

    static fixed_locale utf8() {
        static locale_t const made = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
        return fixed_locale(made);
    }

    fixed_locale(fixed_locale const&) = delete;
    fixed_locale& operator=(fixed_locale const&) = delete;
    ~fixed_locale() { ::uselocale(before_); }

private:
    explicit fixed_locale(locale_t wanted) : before_(::uselocale(wanted)) {}

    locale_t before_;
};

/// Reads one archive. What its input throws passes through, and what libarchive refuses is a `content_error`.
class archive_input {
public:
    archive_input() {
        if (!handle_) throw std::bad_alloc();
    }
    archive_input(archive_input const&) = delete;
    archive_input& operator=(archive_input const&) = delete;

    /// Takes an `archive_read_support_` function. One that warns would start another program, and is refused.
    void support(int (*enable)(::archive*)) {
        if (enable(handle_.get()) != ARCHIVE_OK)
            fail<config_error>("this libarchive lacks a library (", last_error(),
                               "); link one that was built with bzip2, LZ4, LZMA, zlib and zstd");
    }

    void set_option(char const* option) { check(::archive_read_set_options(handle_.get(), option)); }

    void open(byte_stream input) {
        input_ = std::move(input);
        ::archive_read_set_callback_data(handle_.get(), this);
        ::archive_read_set_read_callback(handle_.get(), on_read);
        check(::archive_read_open1(handle_.get()));
    }

    /// Reads only the parts that are needed. The window must outlive this.
    void open(file_window& window) {
        window_ = &window;
        ::archive_read_set_seek_callback(handle_.get(), on_seek);
        ::archive_read_set_skip_callback(handle_.get(), on_skip);
        open([&window] { return window.next(); });
    }

    /// Null at the end. Valid until the next call.
    ::archive_entry* next_entry() {
        ::archive_entry* entry = nullptr;
        int const status = ::archive_read_next_header(handle_.get(), &entry);
        bool const is_foreign_name = status == ARCHIVE_WARN && ::archive_errno(handle_.get()) == EILSEQ;
        check(is_foreign_name ? ARCHIVE_OK : status);
        return status == ARCHIVE_EOF ? nullptr : entry;
    }

    /// The entry's data, as a `byte_stream`.
    std::span<std::byte const> next_data() {
        for (;;) {
            void const* data = nullptr;
            std::size_t size = 0;
            la_int64_t offset = 0;
            int const status = ::archive_read_data_block(handle_.get(), &data, &size, &offset);
            check(status);
            if (status == ARCHIVE_EOF) return {};
            if (size != 0) return {static_cast<std::byte const*>(data), size};
        }
    }

    void skip_data() { check(::archive_read_data_skip(handle_.get())); }

    /// The bytes of the input that are used up.
    std::uint64_t consumed() const { return static_cast<std::uint64_t>(::archive_filter_bytes(handle_.get(), -1)); }

    bool is_unpacking() const { return ::archive_filter_code(handle_.get(), 0) != ARCHIVE_FILTER_NONE; }

    /// For later errors, as in " in its member 'a.jpg'".
    void set_place(std::string place) { place_ = std::move(place); }

private:
    std::string last_error() const {
        char const* const text = ::archive_error_string(handle_.get());
        return text != nullptr ? text : "it ends too early";
    }

    void check(int status) const {
        if (input_failure_) std::rethrow_exception(input_failure_);
        if (status == ARCHIVE_OK || status == ARCHIVE_EOF) return;
        if (::archive_errno(handle_.get()) == ENOMEM) throw std::bad_alloc();
        if (last_error().find("Frame requires too much memory") != std::string::npos)
            fail<content_error>("has a zstd window over the limit of 128 MiB; unpack it with zstd -d --long=31, and "
                                "compress it again without --long");
        fail<content_error>("is cut or damaged", place_, " (", last_error(), "); copy it again");
    }

    static la_ssize_t on_read(::archive* /*handle*/, void* data, void const** start) {
        auto& self = *static_cast<archive_input*>(data);
        try {
            auto const bytes = self.input_();
            *start = bytes.data();
            return static_cast<la_ssize_t>(bytes.size());
        } catch (...) {
            if (!self.input_failure_) self.input_failure_ = std::current_exception();
            return -1;
        }
    }

    static la_int64_t on_seek(::archive* /*handle*/, void* data, la_int64_t offset, int whence) {
        file_window& window = *static_cast<archive_input*>(data)->window_;
        std::uint64_t const base = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? window.position() : window.size();
        window.seek(base + static_cast<std::uint64_t>(offset));
        return static_cast<la_int64_t>(window.position());
    }

    static la_int64_t on_skip(::archive* handle, void* data, la_int64_t bytes) {
        auto const before = on_seek(handle, data, 0, SEEK_CUR);
        return on_seek(handle, data, bytes, SEEK_CUR) - before;
    }

    byte_stream input_;
    file_window* window_ = nullptr;
    std::exception_ptr input_failure_;
    std::string place_;
    std::unique_ptr<::archive, int (*)(::archive*)> handle_{::archive_read_new(), ::archive_read_free};
};

} // namespace dataparallel::detail
