#pragma once

// A file of a cache that is mapped, with a checksum for each page in a file beside it. docs/records.md gives the
// layout.

#include <dataparallel/cache/detail/disk.hpp>
#include <dataparallel/core/detail/shared_table.hpp>
#include <dataparallel/os/mapping.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

template <class T>
std::span<T const> items_of(std::span<std::byte const> bytes) {
    return {reinterpret_cast<T const*>(bytes.data()), bytes.size() / sizeof(T)};
}

/// `what` says whose file it is, as in "line_records: the index".
[[noreturn]] inline void refuse_damaged(std::string_view what, std::string_view where) {
    fail<cache_error>(what, " is damaged ", where, "; set verify to rebuild it");
}

class checked_file final : public stored_bytes {
public:
    /// Writes the checksums of a finished file.
    static void write_sums(disk::path const& name) {
        os::mapping const whole(disk::open(name));
        std::vector<std::uint64_t> sums{version, whole.bytes().size(), 0};
        for (std::size_t page = 0; page * page_bytes < whole.bytes().size(); ++page)
            sums.push_back(page_sum(whole.bytes(), page));
        sums[digest_at] = checksum_of(std::as_bytes(std::span(sums)));
        disk::open(sums_name(name), O_WRONLY | O_CREAT).write(std::as_bytes(std::span(sums)));
    }

    template <class T>
    static void write(disk::path const& name, std::span<T const> items) {
        disk::open(name, O_WRONLY | O_CREAT).write(std::as_bytes(items));
        write_sums(name);
    }

    /// It checks the first page and the last.
    template <class T>
    static shared_table<T> map(disk::path const& name, std::string what) {
        return shared_table<T>(std::make_shared<checked_file const>(
            os::mapping(disk::open(name)), os::mapping(disk::open(sums_name(name))), name, std::move(what)));
    }

    checked_file(os::mapping content, os::mapping sums, disk::path name, std::string what)
        : stored_bytes(content.bytes()),
          content_(std::move(content)),
          sums_file_(std::move(sums)),
          sums_(items_of<std::uint64_t>(sums_file_.bytes())),
          name_(std::move(name)),
          what_(std::move(what)) {
        std::size_t const size = unchecked().size();
        if (sums_.size() != header_words + (size + page_bytes - 1) / page_bytes || sums_[0] != version ||
            sums_[1] != size)
            refuse();
        if (size == 0) return;
        check(0, 1);
        check(size - 1, 1);
    }

    std::uint64_t digest() const override { return sums_[digest_at]; }

private:
    static constexpr std::uint64_t version = 1;
    static constexpr std::size_t digest_at = 2;
    static constexpr std::size_t header_words = 3;

    static disk::path sums_name(disk::path const& name) { return name.native() + ".sums"; }

    static std::uint64_t page_sum(std::span<std::byte const> all, std::size_t page) {
        auto const rest = all.subspan(page * page_bytes);
        return checksum_of(rest.first(std::min(rest.size(), page_bytes)));
    }

    [[noreturn]] void refuse() const { refuse_damaged(what_, message("in '", name_.native(), "'")); }

    void check_page(std::size_t page) const override {
        if (page * page_bytes >= unchecked().size() || page_sum(unchecked(), page) != sums_[header_words + page])
            refuse();
    }

    os::mapping content_;
    os::mapping sums_file_;
    std::span<std::uint64_t const> sums_;
    disk::path name_;
    std::string what_;
};

} // namespace dataparallel::detail
