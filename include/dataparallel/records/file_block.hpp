#pragma once

#include <dataparallel/records/file_table.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

/// The base of a format's block: it holds the bytes of a run, and knows which of its records are bad.
/// A class that derives from it adds an `operator[]` that calls `require_good`. It may outlive its source.
class file_block {
public:
    file_block(file_table table, record_run run) : table_(std::move(table)), run_(run) { table_.require_run(run); }

    std::size_t size() const { return run_.size; }

    /// Bytes of the piece's file, valid while the block is. If the file is too short, has changed or is gone, it makes
    /// the piece's records bad and gives nothing. If the storage fails, it throws that error.
    std::optional<std::span<std::byte const>> read(file_piece const& piece, std::uint64_t offset, std::uint64_t bytes) {
        if (auto const& file = file_of(piece); !file_table::holds(file, offset, bytes)) {
            reject(piece, file_table::too_short(file, offset, bytes));
            return std::nullopt;
        }
        auto const out = allocate(bytes);
        if (!read_into(piece, offset, out)) return std::nullopt;
        return out;
    }

    /// As `read`, into memory of the caller's choice. It returns whether it succeeded.
    bool read_into(file_piece const& piece, std::uint64_t offset, std::span<std::byte> out) {
        auto reason = table_.try_read(file_of(piece), offset, out);
        if (reason.empty()) return true;
        reject(piece, std::move(reason));
        return false;
    }

    /// Memory that is not zeroed, and is valid while the block is.
    template <class T = std::byte>
        requires(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t))
    std::span<T> allocate(std::size_t items) {
        auto const bytes = detail::checked_multiply(items, sizeof(T), "the size of a block");
        if (buffer_) earlier_buffers_.push_back(std::move(buffer_));
        buffer_ = std::make_unique_for_overwrite<std::byte[]>(bytes);
        return {reinterpret_cast<T*>(buffer_.get()), items};
    }

    /// Makes a piece's records bad. A record keeps its first reason.
    void reject(file_piece const& piece, std::string reason) {
        if (!faults_) faults_ = std::make_unique<faults>(faults{{}, std::vector<std::size_t>(size())});
        faults_->reasons.push_back(std::move(reason));
        for (auto k = piece.place; k < piece.place + piece.size; ++k) {
            require_place(k);
            if (faults_->of_record[k] == 0) faults_->of_record[k] = faults_->reasons.size();
        }
    }

    /// Makes the record at one place bad.
    void reject(std::size_t k, std::string reason) { reject({.size = 1, .place = k}, std::move(reason)); }

protected:
    /// For a bad record, throws a `data_error` with its origin and its reason.
    void require_good(std::size_t k) const {
        require_place(k);
        if (faults_ && faults_->of_record[k] != 0) [[unlikely]]
            throw_fault(k);
    }

private:
    template <class View>
    friend class view_block;

    struct faults {
        std::vector<std::string> reasons;
        std::vector<std::size_t> of_record; // Counts the reasons from 1; 0 for a good record.
    };

    file_info const& file_of(file_piece const& piece) const {
        table_.require_file(piece.file);
        return table_.files()[piece.file];
    }

    void require_place(std::size_t k) const {
        if (k >= size()) [[unlikely]]
            detail::fail<config_error>(table_.format_name(), ": a block of ", size(), " has no record ", k);
    }

    [[noreturn, gnu::noinline]] void throw_fault(std::size_t k) const {
        detail::fail<data_error>(table_.format_name(), ": ", to_string(table_.origin(run_.first + k)), ": ",
                                 faults_->reasons[faults_->of_record[k] - 1]);
    }

    file_table table_;
    record_run run_;
    std::unique_ptr<std::byte[]> buffer_; // Most blocks need only this one.
    std::vector<std::unique_ptr<std::byte[]>> earlier_buffers_;
    std::unique_ptr<faults> faults_;
};

/// A block whose records are small values, such as views of its bytes. Each record must be set or rejected.
template <class View>
class view_block : public file_block {
public:
    view_block(file_table table, record_run run) : file_block(std::move(table), run), views_(run.size) {}

    View operator[](std::size_t k) const {
        require_good(k);
        return views_[k];
    }

    void set(std::size_t k, View view) {
        require_place(k);
        views_[k] = std::move(view);
    }

private:
    std::vector<View> views_;
};

} // namespace dataparallel
