#pragma once

#include <dataparallel/format/detail/file_table.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// An array that is not zeroed, since a read is about to fill it.
template <class T>
class read_buffer {
public:
    read_buffer() = default;
    explicit read_buffer(std::size_t size) : items_(std::make_unique_for_overwrite<T[]>(size)), size_(size) {}

    std::span<T> all() const { return {items_.get(), size_}; }
    std::span<T> part(std::size_t offset, std::size_t size) const { return all().subspan(offset, size); }

private:
    std::unique_ptr<T[]> items_;
    std::size_t size_ = 0;
};

inline std::string_view as_text(std::span<std::byte const> bytes) {
    return {reinterpret_cast<char const*>(bytes.data()), bytes.size()};
}

/// What all blocks share: their run, and which of its records are bad.
class block_base {
public:
    block_base(std::shared_ptr<file_table const> table, record_run run) : table_(std::move(table)), run_(run) {
        table_->require(run);
    }

    std::size_t size() const { return run_.size; }

    /// Marks `count` records from `place` as bad, if there is a reason. Places ascend from call to call.
    bool reject(std::uint64_t place, std::uint64_t count, std::string reason) {
        if (reason.empty()) return false;
        faults_.push_back({place, place + count, std::move(reason)});
        return true;
    }

protected:
    void require_good(std::size_t k) const {
        if (k >= run_.size || !faults_.empty()) [[unlikely]]
            look_for_fault(k);
    }

private:
    struct fault {
        std::uint64_t first;
        std::uint64_t end;
        std::string reason;
    };

    void look_for_fault(std::size_t k) const {
        if (k >= run_.size) fail<config_error>(table_->who(), ": a block of ", run_.size, " has no record ", k);
        auto const next = std::ranges::upper_bound(faults_, k, {}, &fault::end);
        if (next != faults_.end() && next->first <= k)
            fail<data_error>(table_->who(), ": ", to_string(table_->origin(run_.first + k)), ": ", next->reason);
    }

    std::shared_ptr<file_table const> table_;
    record_run run_;
    std::vector<fault> faults_;
};

/// A block whose records are views of one buffer of `T`.
template <class View, class T = std::byte>
class view_block : public block_base {
public:
    view_block(std::shared_ptr<file_table const> table, record_run run, std::size_t items)
        : block_base(std::move(table), run), buffer_(items), views_(run.size) {}

    View operator[](std::size_t k) const {
        require_good(k);
        return views_[k];
    }

    /// The next `items` of the buffer, for the source to fill.
    std::span<T> take(std::size_t items) { return buffer_.part(std::exchange(taken_, taken_ + items), items); }
    void set(std::size_t k, View view) { views_[k] = view; }

private:
    read_buffer<T> buffer_;
    std::vector<View> views_;
    std::size_t taken_ = 0;
};

inline std::string over_limit(std::uint64_t bytes, std::uint64_t limit, std::string_view option = "max_record_bytes") {
    return message("its ", bytes, " bytes are over the limit of ", limit, "; raise ", option, " if that is right");
}

} // namespace dataparallel::detail
