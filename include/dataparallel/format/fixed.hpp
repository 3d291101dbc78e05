#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/records/file_block.hpp>

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

/// Where the records of `fixed_records` lie in each file.
struct fixed_records_options {
    count record_bytes = 0; ///< 3073 for CIFAR-10: a label and an image.
    count header_bytes = 0; ///< Skipped at the start of every file.
    /// The largest record that may be read.
    count max_record_bytes = detail::default_max_record_bytes;
    bool detect_changes = true; ///< Checks a file's size and time once for each block.
};

namespace detail {

struct fixed_layout {
    std::uint64_t header_bytes = 0;
    std::uint64_t stride = 0;

    byte_range operator()(file_piece const& piece) const {
        return {header_bytes + piece.first * stride, piece.size * stride};
    }

    /// What an array of the records would give each of them, up to that of the widest number.
    std::size_t alignment() const { return std::size_t{1} << std::min(std::countr_zero(stride), 3); }
};

/// Records that lie end to end in memory need no address each.
class fixed_block : public file_block {
public:
    /// Unless it `gives_views`, the records lie end to end even if they come from several files.
    fixed_block(file_table const& table, record_run run, fixed_layout layout, bool gives_views)
        : file_block(table, run), stride_(layout.stride) {
        if (gives_views || run.size == 0 || run.end() <= table.records_of(table.file_of(run.first)).end()) {
            find_records(layout);
            return;
        }
        auto const bytes = allocate(run.size * stride_);
        first_ = bytes.data();
        table.for_each_piece(run, [&](file_piece const& piece) {
            read_into(piece, layout(piece).offset, bytes.subspan(piece.place * stride_, piece.size * stride_));
        });
    }

    fixed_block(file_table const& table, std::span<record_run const> runs, fixed_layout layout)
        : file_block(table, runs), stride_(layout.stride) {
        find_records(layout);
    }

    std::span<std::byte const> operator[](std::size_t k) const {
        require_good(k);
        return {starts_ ? starts_[k] : first_ + k * stride_, stride_};
    }

private:
    void find_records(fixed_layout layout) {
        auto const cut = [&](file_piece const& piece, std::span<std::byte const> bytes) {
            if (piece.size == size()) {
                first_ = bytes.data();
                return;
            }
            if (!starts_) starts_ = std::make_unique_for_overwrite<std::byte const*[]>(size());
            for (std::size_t k = 0; k < piece.size; ++k) starts_[piece.place + k] = bytes.data() + k * layout.stride;
        };
        read_pieces(layout, cut, layout.alignment());
    }

    std::size_t stride_;
    std::byte const* first_ = nullptr;
    std::unique_ptr<std::byte const*[]> starts_;
};

} // namespace detail

/// Files of records that all have one size, numbered through the files in the order given.
/// A record is a `std::span<std::byte const>`. Making it reads nothing; a file that ends within a record is refused.
class fixed_records : public file_table {
public:
    fixed_records(any_storage from, std::vector<file_info> listed, fixed_records_options const& options)
        : fixed_records("fixed_records", std::move(from), std::move(listed), options) {}

    std::uint64_t record_bytes() const { return record_bytes_; }

    std::uint64_t bytes(record_run run) const {
        require_run(run);
        return run.size * record_bytes_;
    }

    detail::fixed_block read(record_run run) const { return {*this, run, layout(), is_mapped()}; }
    detail::fixed_block read_runs(std::span<record_run const> runs) const { return {*this, runs, layout()}; }
    bool reads_are_views() const { return is_mapped() && header_bytes_ % layout().alignment() == 0; }
    bool advise(std::span<piece const> parts) const { return advise_pieces(parts, layout()); }

protected:
    fixed_records(std::string_view who, any_storage from, std::vector<file_info> listed,
                  fixed_records_options const& options)
        : file_table(std::string(who), std::move(from), std::move(listed), {options.detect_changes}),
          record_bytes_(detail::require_positive(options.record_bytes, detail::message(who, ": record_bytes"))),
          header_bytes_(options.header_bytes) {
        if (record_bytes_ > options.max_record_bytes)
            detail::fail<config_error>(
                who, ": a record is refused: ", detail::over_limit(record_bytes_, options.max_record_bytes));
        set_counts([this](std::size_t file) { return records_in(files()[file]); });
    }

private:
    detail::fixed_layout layout() const { return {header_bytes_, record_bytes_}; }

    std::uint64_t records_in(file_info const& file) const {
        if (file.size < header_bytes_)
            detail::fail<data_error>(format_name(), ": '", file.name, "' has ", file.size,
                                     " bytes, fewer than its header of ", header_bytes_,
                                     "; leave it out, or copy it again");
        auto const body = file.size - header_bytes_;
        if (body % record_bytes_ != 0)
            detail::fail<data_error>(format_name(), ": ", to_string(record_origin{file.name, body / record_bytes_}),
                                     " is cut at ", body % record_bytes_, " of its ", record_bytes_,
                                     " bytes; check record_bytes and ",
                                     "header_bytes, leave the file out, or copy it again");
        return body / record_bytes_;
    }

    std::uint64_t record_bytes_;
    std::uint64_t header_bytes_;
};

} // namespace dataparallel
