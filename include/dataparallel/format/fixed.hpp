#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/records/file_block.hpp>

#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

struct fixed_records_options {
    count record_bytes = 0; ///< 3073 for CIFAR-10: a label and an image.
    count header_bytes = 0; ///< Skipped at the start of every file.
    count max_record_bytes = detail::default_max_record_bytes;
    bool detect_changes = true; ///< Checks a file's size and time after each read from it.
};

namespace detail {

/// It needs no view for each record.
class fixed_block : public file_block {
public:
    fixed_block(file_table const& table, record_run run, std::uint64_t header_bytes, std::uint64_t stride)
        : file_block(table, run), stride_(stride), bytes_(allocate(run.size * stride)) {
        table.for_each_piece(run, [&](file_piece const& piece) {
            read_into(piece, header_bytes + piece.first * stride,
                      bytes_.subspan(piece.place * stride, piece.size * stride));
        });
    }

    std::span<std::byte const> operator[](std::size_t k) const {
        require_good(k);
        return bytes_.subspan(k * stride_, stride_);
    }

private:
    std::size_t stride_;
    std::span<std::byte> bytes_;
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

    detail::fixed_block read(record_run run) const { return {*this, run, header_bytes_, record_bytes_}; }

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
