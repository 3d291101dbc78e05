#pragma once

// Needs only the standard library.

#include <dataparallel/format/detail/block.hpp>

#include <memory>
#include <span>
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

struct fixed_table : file_table {
    fixed_table(std::string_view name, any_storage from, std::vector<file_info> listed,
                fixed_records_options const& options)
        : file_table(name, std::move(from), std::move(listed), options.detect_changes),
          record_bytes(require_positive(options.record_bytes, message(name, ": record_bytes"))),
          header_bytes(options.header_bytes) {
        if (record_bytes > options.max_record_bytes)
            fail<config_error>(name, ": a record is refused: ", over_limit(record_bytes, options.max_record_bytes));
        std::uint64_t total = 0;
        for (auto const& file : files()) {
            total = checked_add(total, file.size, "the size of the files");
            if (file.size < header_bytes)
                fail<data_error>(name, ": '", file.name, "' has ", file.size, " bytes, fewer than its header of ",
                                 header_bytes, "; leave it out, or copy it again");
            auto const body = file.size - header_bytes;
            if (body % record_bytes != 0)
                fail<data_error>(name, ": ", to_string(record_origin{file.name, body / record_bytes}), " is cut at ",
                                 body % record_bytes, " of its ", record_bytes, " bytes; check record_bytes and ",
                                 "header_bytes, leave the file out, or copy it again");
            add_count(body / record_bytes);
        }
    }

    std::uint64_t record_bytes;
    std::uint64_t header_bytes;
};

class fixed_block : public block_base {
public:
    fixed_block(std::shared_ptr<fixed_table const> const& table, record_run run)
        : block_base(table, run), stride_(table->record_bytes), buffer_(run.size * stride_) {
        table->for_each_piece(run, [&](file_piece const& piece) {
            auto const out = buffer_.part(piece.place * stride_, piece.count * stride_);
            auto const offset = table->header_bytes + piece.first * stride_;
            reject(piece.place, piece.count, table->try_read(table->files()[piece.file], offset, out));
        });
    }

    std::span<std::byte const> operator[](std::size_t k) const {
        require_good(k);
        return buffer_.part(k * stride_, stride_);
    }

private:
    std::size_t stride_;
    read_buffer<std::byte> buffer_;
};

} // namespace detail

/// Files of records that all have one size, numbered through the files in the order given.
/// A record is a `std::span<std::byte const>`. Making it reads nothing; a file that ends within a record is refused.
class fixed_records : public detail::file_source<detail::fixed_table> {
public:
    fixed_records(any_storage from, std::vector<file_info> listed, fixed_records_options const& options)
        : fixed_records("fixed_records", std::move(from), std::move(listed), options) {}

    std::uint64_t record_bytes() const { return state_->record_bytes; }

    std::uint64_t bytes(record_run run) const {
        state_->require(run);
        return run.size * record_bytes();
    }

    detail::fixed_block read(record_run run) const { return {state_, run}; }

protected:
    fixed_records(std::string_view who, any_storage from, std::vector<file_info> listed,
                  fixed_records_options const& options)
        : file_source(std::make_shared<detail::fixed_table>(who, std::move(from), std::move(listed), options)) {}
};

} // namespace dataparallel
