#pragma once

#include <dataparallel/records/detail/block_memory.hpp>
#include <dataparallel/records/file_table.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

/// The base of a format's block: it holds the bytes of one or several runs, and knows which of its records are bad.
/// A class that derives from it adds an `operator[]` that calls `require_good`. It may outlive its source.
class file_block {
public:
    file_block(file_table table, record_run run) : table_(std::move(table)), run_(run), size_(run.size) {
        table_.require_run(run);
    }

    /// The records of the runs, end to end. The runs may come in any sequence, and may repeat.
    template <std::ranges::forward_range Runs>
    file_block(file_table table, Runs const& runs)
        : table_(std::move(table)), runs_(std::ranges::begin(runs), std::ranges::end(runs)) {
        std::uint64_t const records = table_.size();
        std::uint64_t sum = 0;
        for (record_run const run : runs_) {
            if (run.first > records || run.size > records - run.first) table_.refuse_run(run);
            sum = detail::checked_add(sum, run.size, "the size of a block");
        }
        size_ = sum;
    }

    std::size_t size() const { return size_; }

    /// Bytes of the piece's file, valid while the block is. If the file is too short, has changed or is gone, it makes
    /// the piece's records bad and gives nothing. If the storage fails, it throws that error.
    /// Their address is a multiple of `alignment`, a power of two up to 16: a mapped file is copied if it must be.
    std::optional<std::span<std::byte const>> read(file_piece const& piece, std::uint64_t offset, std::uint64_t bytes,
                                                   std::size_t alignment = 1) {
        std::array one{request{{offset}, piece, bytes}};
        fetch(one, alignment);
        if (!one[0].is_good) return std::nullopt;
        return one[0].out;
    }

    /// Does `read` for each piece of the block, but looks for changes only once for each file. `locate(piece)` says
    /// where a piece's bytes are, and `cut(piece, bytes)` gets those that could be read, in no promised sequence.
    template <std::invocable<file_piece> Locate, std::invocable<file_piece, std::span<std::byte const>> Cut>
    void read_pieces(Locate locate, Cut cut, std::size_t alignment = 1) {
        if (runs_.empty())
            return table_.for_each_piece(run_, [&](file_piece const& piece) {
                byte_range const range = locate(piece);
                if (auto const bytes = read(piece, range.offset, range.size, alignment)) cut(piece, *bytes);
            });
        std::vector<request> requests;
        auto const request_later = [&](file_piece piece, byte_range range) {
            requests.push_back({{range.offset}, piece, range.size});
        };
        if (table_.is_mapped()) {
            // A file shares its entry with few others, and is looked up again only if one of them came between.
            std::vector<viewed_file> viewed(std::bit_ceil(std::min(table_.files().size(), 4 * runs_.size())));
            for_pieces_of_runs([&, entries = viewed.data(),
                                mask = viewed.size() - 1](file_piece const piece) __attribute__((always_inline)) {
                byte_range const range = locate(piece);
                viewed_file& entry = entries[piece.file & mask];
                if (entry.file != piece.file) [[unlikely]]
                    entry = {piece.file, view_of(table_.files()[piece.file])};
                if (range.offset < entry.bytes.size() && range.size <= entry.bytes.size() - range.offset &&
                    (range.offset & (alignment - 1)) == 0) [[likely]]
                    cut(piece, prefetched(entry.bytes.subspan(range.offset, range.size)));
                else
                    request_later(piece, range);
            });
        } else {
            requests.reserve(runs_.size());
            for_pieces_of_runs([&](file_piece const& piece) { request_later(piece, locate(piece)); });
        }
        fetch_by_file(requests, alignment);
        for (request const& one : requests)
            if (one.is_good) cut(one.piece, std::span<std::byte const>(one.out));
    }

    /// As `read`, into memory of the caller's choice. It returns whether it succeeded.
    bool read_into(file_piece const& piece, std::uint64_t offset, std::span<std::byte> out) {
        auto reason = table_.try_read(file_of(piece), std::array{detail::byte_request{offset, out}});
        if (reason.empty()) return true;
        reject(piece, std::move(reason));
        return false;
    }

    /// Memory that is not zeroed, and is valid while the block is.
    template <class T = std::byte>
        requires(std::is_trivially_copyable_v<T> && alignof(T) <= alignof(std::max_align_t))
    std::span<T> allocate(std::size_t items) {
        auto const bytes = detail::checked_multiply(items, sizeof(T), "the size of a block");
        return {reinterpret_cast<T*>(allocated_.allocate(bytes)), items};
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

    /// Frees what `read` and `read_pieces` gave, once no record points into it.
    void free_reads() { read_ = {}; }

private:
    template <class View>
    friend class view_block;

    struct faults {
        std::vector<std::string> reasons;
        std::vector<std::size_t> of_record; // Counts the reasons from 1; 0 for a good record.
    };

    struct request : detail::byte_request {
        file_piece piece;
        std::uint64_t size = 0;
        bool is_good = true;
    };

    struct viewed_file {
        std::size_t file = std::numeric_limits<std::size_t>::max();
        std::span<std::byte> bytes = {};
    };

    /// Short records wait for memory above all. A loader asks for them again, since a processor drops many requests.
    [[gnu::always_inline]] static std::span<std::byte const> prefetched(std::span<std::byte const> bytes) {
        constexpr int to_second_level = 2;
        if (!bytes.empty() && bytes.size() <= 128) {
            __builtin_prefetch(&bytes.front(), 0, to_second_level);
            __builtin_prefetch(&bytes.back(), 0, to_second_level);
        }
        return bytes;
    }

    /// Most runs lie in the file of the one before, and need no search.
    template <class Visit>
    void for_pieces_of_runs(Visit visit) const {
        std::size_t file = 0;
        record_run of_file;
        for (std::uint64_t place = 0; record_run const run : runs_) {
            if (run.size == 1 && run.first - of_file.first < of_file.size) [[likely]] {
                visit(file_piece{file, run.first - of_file.first, 1, place++});
                continue;
            }
            for (index at = run.first; at < run.end();) {
                if (at - of_file.first >= of_file.size) of_file = table_.records_of(file = table_.file_of(at));
                auto const records = std::min(run.end(), of_file.end()) - at;
                visit(file_piece{file, at - of_file.first, records, place});
                at += records;
                place += records;
            }
        }
    }

    void fetch_by_file(std::span<request> requests, std::size_t alignment) {
        auto const file = [](request const& one) { return one.piece.file; };
        if (!std::ranges::is_sorted(requests, {}, file)) std::ranges::sort(requests, {}, file);
        for (auto first = requests.begin(); first != requests.end();) {
            auto const end = std::ranges::upper_bound(first, requests.end(), file(*first), {}, file);
            fetch({first, end}, alignment);
            first = end;
        }
    }

    /// Sets the `out` of requests for one file. Whatever cannot be viewed or read directly is copied, and only the
    /// copying says why a file is bad.
    void fetch(std::span<request> requests, std::size_t alignment) {
        auto const& file = file_of(requests.front().piece);
        std::uint64_t offsets = 0;
        for (request& one : requests) {
            if (!file_table::holds(file, one.offset, one.size)) [[unlikely]] {
                reject(one.piece, file_table::too_short(file, one.offset, one.size));
                one = {{}, one.piece, 0, false};
            }
            offsets |= one.offset;
        }
        bool const is_aligned = (offsets & (alignment - 1)) == 0;
        if (is_aligned && table_.local() != nullptr && (try_view(file, requests) || try_direct(file, requests))) return;
        copy(file, requests);
    }

    /// All of a file, valid while the block is; nothing if it is not mapped.
    std::span<std::byte> view_of(file_info const& file) {
        auto mapped = table_.is_mapped() ? table_.local()->try_map(file, table_.detects_changes()) : nullptr;
        if (!mapped) return {};
        auto const whole = mapped->pages.bytes();
        read_.keep(std::move(mapped));
        return whole;
    }

    bool try_view(file_info const& file, std::span<request> requests) {
        auto const whole = view_of(file);
        if (whole.empty()) return false;
        for (request& one : requests) one.out = whole.subspan(one.offset, one.size);
        return true;
    }

    bool try_direct(file_info const& file, std::span<request> requests) {
        constexpr std::size_t page = detail::local_folder::direct_alignment;
        auto const is_large = [&](request const& one) { return table_.local()->is_direct_for(one.size); };
        if (!std::ranges::all_of(requests, is_large)) return false;
        detail::block_memory pages;
        for (request& one : requests) {
            std::size_t const before = one.offset % page;
            std::size_t const bytes = detail::ceil_div(before + one.size, page) * page;
            std::byte* const room = pages.allocate(bytes + page, detail::os::recycled_memory::in_huge_pages());
            std::span const out(room + page - reinterpret_cast<std::uintptr_t>(room) % page, bytes);
            if (!table_.local()->try_read_direct(file, one.offset - before, out, before + one.size)) return false;
            one.out = out.subspan(before, one.size);
        }
        read_.keep(std::make_shared<detail::block_memory const>(std::move(pages)));
        return true;
    }

    void copy(file_info const& file, std::span<request> requests) {
        constexpr std::uint64_t unit = alignof(std::max_align_t);
        auto const room_for = [](request const& one) { return detail::ceil_div(one.size, unit) * unit; };
        std::uint64_t bytes = 0;
        for (request const& one : requests) bytes = detail::checked_add(bytes, room_for(one), "the size of a block");
        std::byte* room = read_.allocate(bytes);
        for (request& one : requests) one.out = {std::exchange(room, room + room_for(one)), one.size};
        if (auto const reason = table_.try_read(file, requests); !reason.empty())
            for (request& one : requests) {
                reject(one.piece, reason);
                one.is_good = false;
            }
    }

    index record_at(std::size_t k) const {
        for (record_run const run : runs_) {
            if (k < run.size) return run.first + k;
            k -= run.size;
        }
        return run_.first + k;
    }

    file_info const& file_of(file_piece const& piece) const {
        table_.require_file(piece.file);
        return table_.files()[piece.file];
    }

    void require_place(std::size_t k) const {
        if (k >= size()) [[unlikely]]
            detail::fail<config_error>(table_.format_name(), ": a block of ", size(), " has no record ", k);
    }

    [[noreturn, gnu::noinline]] void throw_fault(std::size_t k) const {
        detail::fail<data_error>(table_.format_name(), ": ", to_string(table_.origin(record_at(k))), ": ",
                                 faults_->reasons[faults_->of_record[k] - 1]);
    }

    file_table table_;
    record_run run_;
    std::vector<record_run> runs_; // Empty in a block of one run.
    std::uint64_t size_ = 0;
    detail::block_memory read_;
    detail::block_memory allocated_;
    std::unique_ptr<faults> faults_;
};

/// A block whose records are small values, such as views of its bytes. Each record must be set or rejected.
template <class View>
class view_block : public file_block {
public:
    view_block(file_table table, record_run run) : file_block(std::move(table), run), views_(run.size) {}

    template <std::ranges::forward_range Runs>
    view_block(file_table table, Runs const& runs) : file_block(std::move(table), runs), views_(size()) {}

    View operator[](std::size_t k) const {
        require_good(k);
        return views_[k];
    }

    /// Gives record `k` its value.
    void set(std::size_t k, View view) {
        require_place(k);
        views_[k] = std::move(view);
    }

private:
    std::vector<View> views_;
};

} // namespace dataparallel
