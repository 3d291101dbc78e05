#pragma once

#include <dataparallel/stream/detail/content_digest.hpp>
#include <dataparallel/stream/detail/erased_stream_source.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel::detail {

template <class Record>
class typed_mover final : public record_mover {
public:
    /// Both must outlive it. `length` may be empty.
    typed_mover(stream_source<Record> const& source, std::function<count(Record const&)> const& length)
        : source_(source), length_(length) {}

    std::uint64_t open(std::uint64_t part, std::uint64_t skip) override {
        reader_ = nullptr; // One part at a time is open.
        reader_ = source_.open_at ? source_.open_at(part, skip) : source_.open(part);
        if (!reader_) fail<config_error>("stream: opening part ", part, " gave an empty function; return a reader");
        return source_.open_at ? skip : 0;
    }

    bool read() override {
        current_ = reader_();
        return current_.has_value();
    }

    void exchange(std::size_t slot) override {
        if (slot >= buffer_.size()) buffer_.resize(slot + 1);
        current_.swap(buffer_[slot]);
    }

    std::uint64_t keep() override {
        if (!current_)
            fail<checkpoint_error>("stream: the data does not fit the checkpoint; give the parts as they were");
        window_.push_back(std::move(*current_));
        return length_ ? length_(window_.back()) : count(0);
    }

    std::uint64_t content() const override {
        if (source_.digest) return source_.digest(window_.back());
        digest all;
        add_content<Record>(all, window_.back());
        return all.value();
    }

    std::shared_ptr<void const> close_window() override {
        return std::make_shared<std::vector<Record> const>(std::exchange(window_, {}));
    }

private:
    stream_source<Record> const& source_;
    std::function<count(Record const&)> const& length_;
    typename stream_source<Record>::reader reader_;
    std::optional<Record> current_;
    std::vector<std::optional<Record>> buffer_;
    std::vector<Record> window_;
};

} // namespace dataparallel::detail
