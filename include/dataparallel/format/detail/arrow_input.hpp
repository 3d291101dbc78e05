#pragma once

// The memory and the file that Arrow decodes with. Neither uses Arrow's thread pools, so both work in a forked child.

#include <dataparallel/format/detail/table_index.hpp>
#include <dataparallel/os/recycled_memory.hpp>
#include <dataparallel/records/file_block.hpp>

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <arrow/result.h>
#include <arrow/util/config.h>
#include <arrow/util/future.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <memory>
#include <new>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline void require_ok(arrow::Status const& status) {
    if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T value_of_result(arrow::Result<T> result) {
    require_ok(result.status());
    return std::move(result).ValueUnsafe();
}

/// Recycled memory up to a limit, for one thread. It must outlive the buffers that Arrow takes from it.
class arrow_memory final : public arrow::MemoryPool {
public:
    explicit arrow_memory(std::uint64_t limit) : limit_(std::min(limit, std::uint64_t{1} << 62)) {}

    /// Throws unless there is room for so many items.
    void require_room(std::uint64_t items, std::uint64_t item_bytes = 1) {
        if (items > (limit_ - used_) / item_bytes) refuse();
    }

    /// Counts bytes that are held elsewhere.
    void charge(std::uint64_t bytes) {
        require_room(bytes);
        used_ += bytes;
    }

    /// Not zeroed, and held until the end.
    template <class T = std::byte>
    std::span<T> allocate(std::uint64_t items, std::uint64_t item_bytes = sizeof(T)) {
        require_room(items, item_bytes);
        used_ += items * item_bytes;
        return {reinterpret_cast<T*>(held_.allocate(items * item_bytes)), items * item_bytes / sizeof(T)};
    }

    std::string_view copy(std::string_view text) {
        if (text.empty()) return {};
        if (text.size() > spare_.size()) {
            if (text.size() > next_chunk_ / 8) return copy_to(allocate<char>(text.size()), text);
            spare_ = allocate<char>(std::exchange(next_chunk_, std::min(2 * next_chunk_, std::size_t{1} << 20)));
        }
        return copy_to(std::exchange(spare_, spare_.subspan(text.size())), text);
    }

    void keep(std::shared_ptr<void const> owner) { held_.keep(std::move(owner)); }

    /// Throws if Arrow was refused memory.
    void require_within_limit() {
        if (is_exceeded_) refuse();
    }

    arrow::Status Allocate(std::int64_t size, std::int64_t alignment, std::uint8_t** out) override {
        auto const bytes = static_cast<std::uint64_t>(size);
        if (size < 0) return arrow::Status::Invalid("a size is negative");
        if (bytes > limit_ - used_) {
            is_exceeded_ = true;
            return arrow::Status::OutOfMemory("over the limit");
        }
        *out = static_cast<std::uint8_t*>(from_->allocate(bytes, static_cast<std::size_t>(alignment)));
        used_ += bytes;
        return arrow::Status::OK();
    }

    arrow::Status Reallocate(std::int64_t before, std::int64_t size, std::int64_t alignment,
                             std::uint8_t** buffer) override {
        std::uint8_t* moved = nullptr;
        ARROW_RETURN_NOT_OK(Allocate(size, alignment, &moved));
        std::memcpy(moved, *buffer, static_cast<std::size_t>(std::min(before, size)));
        Free(std::exchange(*buffer, moved), before, alignment);
        return arrow::Status::OK();
    }

    void Free(std::uint8_t* buffer, std::int64_t size, std::int64_t alignment) override {
        from_->deallocate(buffer, static_cast<std::size_t>(size), static_cast<std::size_t>(alignment));
        used_ -= static_cast<std::uint64_t>(size);
    }

    std::int64_t bytes_allocated() const override { return static_cast<std::int64_t>(used_); }
    std::int64_t total_bytes_allocated() const override { return -1; }
    std::int64_t num_allocations() const override { return -1; }
    std::string backend_name() const override { return "dataparallel"; }

private:
    static std::string_view copy_to(std::span<char> room, std::string_view text) {
        return {room.data(), text.copy(room.data(), text.size())};
    }

    [[noreturn]] void refuse() {
        is_exceeded_ = true;
        fail<table_fault>("one of its batches, pages or row groups needs over ", limit_,
                          " bytes of memory; write smaller ones, or raise max_unit_bytes if that is right");
    }

    std::pmr::memory_resource* from_ = os::recycled_memory::get();
    std::uint64_t limit_;
    std::uint64_t used_ = 0;
    bool is_exceeded_ = false;
    std::span<char> spare_;
    std::size_t next_chunk_ = 4096;
    block_memory held_; // Last, since what it keeps frees its buffers through this pool.
};

/// One file of a table, as a scan reads it or as a block does.
class table_input {
public:
    table_input(file_table const& table, std::size_t file, arrow_memory& pool)
        : table_(&table), piece_{file}, memory_(&pool) {}

    /// If the file has changed or gone, the block's piece is made bad.
    table_input(file_table const& table, file_block& block, file_piece piece, arrow_memory& pool)
        : table_(&table), block_(&block), piece_(piece), memory_(&pool) {}

    std::uint64_t size() const { return file().size; }
    arrow_memory& memory() const { return *memory_; }

    void read(std::uint64_t offset, std::span<std::byte> out) const {
        require_within({offset, out.size()});
        if (block_ == nullptr) return table_->read_bytes(file(), offset, out);
        if (!block_->read_into(piece_, offset, out)) throw table_fault("it cannot be read");
    }

    /// The ranges end to end, in memory of their own.
    std::shared_ptr<arrow::Buffer> copy_of(byte_range first, byte_range second = {}) const {
        require_within(first);
        require_within(second);
        auto buffer =
            value_of_result(arrow::AllocateBuffer(static_cast<std::int64_t>(first.size + second.size), memory_));
        std::span const out(buffer->mutable_data_as<std::byte>(), first.size + second.size);
        if (first.size != 0) read(first.offset, out.first(first.size));
        if (second.size != 0) read(second.offset, out.subspan(first.size));
        return buffer;
    }

    /// Valid while the block is, and a view of the file if that is mapped.
    std::shared_ptr<arrow::Buffer> view_of(byte_range range) const {
        if (block_ == nullptr) return copy_of(range);
        require_within(range);
        memory_->charge(range.size);
        auto const bytes = block_->read(piece_, range.offset, range.size, 8);
        if (!bytes) throw table_fault("it cannot be read");
        return arrow::Buffer::Wrap(bytes->data(), bytes->size());
    }

    void require_within(byte_range range) const {
        if (range.offset > size() || range.size > size() - range.offset)
            fail<table_fault>("it has ", size(), " bytes, too few for ", range.size, " from byte ", range.offset,
                              "; it is cut or damaged, so copy it again");
    }

    /// For a call from Arrow, which passes on only a status. `decode` throws the exception again.
    template <class Read>
    auto for_arrow(Read const& read) -> arrow::Result<decltype(read())> {
        try {
            return read();
        } catch (...) {
            if (!failure_) failure_ = std::current_exception();
            return arrow::Status::IOError("a read failed");
        }
    }

    /// Runs `work`. What is wrong with the file's content comes out as a `table_fault`, and any other error as it is.
    template <class Work>
    auto decode(Work const& work) {
        try {
            return work();
        } catch (error const&) {
            throw;
        } catch (std::bad_alloc const&) {
            throw;
        } catch (table_fault const&) {
            throw;
        } catch (std::exception const& cause) {
            memory_->require_within_limit();
            if (failure_) std::rethrow_exception(failure_);
            fail<table_fault>("Arrow cannot decode it (", cause.what(), "); if it is cut or damaged, copy it again");
        }
    }

private:
    file_info const& file() const { return table_->files()[piece_.file]; }

    file_table const* table_;
    file_block* block_ = nullptr;
    file_piece piece_;
    arrow_memory* memory_;
    std::exception_ptr failure_;
};

/// Some of a file's bytes, as a file of Arrow's.
class arrow_file_range final : public arrow::io::RandomAccessFile {
    template <class T>
    using result = arrow::Result<T>;
    using buffer = std::shared_ptr<arrow::Buffer>;

public:
    arrow_file_range(table_input& input, byte_range range) : input_(&input), range_(range) {
        input.require_within(range);
    }

    using RandomAccessFile::ReadAsync;
    using RandomAccessFile::ReadAt;

    result<std::int64_t> ReadAt(std::int64_t at, std::int64_t size, void* out) override {
        return input_->for_arrow([&] {
            byte_range const part = within(at, size);
            input_->read(part.offset, {static_cast<std::byte*>(out), part.size});
            return static_cast<std::int64_t>(part.size);
        });
    }

    result<buffer> ReadAt(std::int64_t at, std::int64_t size) override {
        return input_->for_arrow([&] { return input_->view_of(within(at, size)); });
    }

    arrow::Future<buffer> ReadAsync(arrow::io::IOContext const&, std::int64_t at, std::int64_t size) override {
        return arrow::Future<buffer>::MakeFinished(ReadAt(at, size));
    }

#if ARROW_VERSION_MAJOR >= 25 // Its own readers call these forms. No read is short, since none may pass the end.
    result<std::int64_t> ReadAt(std::int64_t at, std::int64_t size, bool, void* out) override {
        return ReadAt(at, size, out);
    }
    result<buffer> ReadAt(std::int64_t at, std::int64_t size, bool) override { return ReadAt(at, size); }
    arrow::Future<buffer> ReadAsync(arrow::io::IOContext const& context, std::int64_t at, std::int64_t size,
                                    bool) override {
        return ReadAsync(context, at, size);
    }
#endif

    result<std::int64_t> Read(std::int64_t size, void* out) override {
        return ReadAt(std::exchange(at_, at_ + size), size, out);
    }
    result<buffer> Read(std::int64_t size) override { return ReadAt(std::exchange(at_, at_ + size), size); }
    result<std::int64_t> GetSize() override { return static_cast<std::int64_t>(range_.size); }
    result<std::int64_t> Tell() const override { return at_; }
    arrow::Status Close() override { return arrow::Status::OK(); }
    bool closed() const override { return false; }

    arrow::Status Seek(std::int64_t at) override {
        at_ = at;
        return arrow::Status::OK();
    }

private:
    byte_range within(std::int64_t at, std::int64_t size) const {
        byte_range const part{static_cast<std::uint64_t>(at), static_cast<std::uint64_t>(size)};
        if (part.offset > range_.size || part.size > range_.size - part.offset)
            throw table_fault("it refers to bytes that it does not have; it is cut or damaged, so copy it again");
        return {range_.offset + part.offset, part.size};
    }

    table_input* input_;
    byte_range range_;
    std::int64_t at_ = 0;
};

} // namespace dataparallel::detail
