#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/view.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

namespace dataparallel::detail {

/// The values `value_of(0)` to `value_of(size - 1)`. Copies share the function.
template <class ValueOf>
class computed_view : public indexed_view<computed_view<ValueOf>> {
public:
    computed_view(std::uint64_t size, ValueOf value_of)
        : size_(size), value_of_(std::make_shared<ValueOf const>(std::move(value_of))) {}

    std::uint64_t size() const { return size_; }

    auto operator[](index position) const {
        if (position >= size_) fail<data_error>("there is no record ", position, " among ", size_);
        return (*value_of_)(position);
    }

    /// Says that these values are about to be used, if the function cares to know.
    void prefetch(std::span<index const> positions) const
        requires requires(ValueOf const& value_of) { value_of.prefetch(positions); }
    {
        value_of_->prefetch(positions);
    }

private:
    std::uint64_t size_;
    std::shared_ptr<ValueOf const> value_of_;
};

/// The view of `value_of(source, file, place in the file)` for each record. It keeps a copy of the source.
template <class Source, class ValueOf>
auto view_by_file(Source const& source, ValueOf value_of) {
    return computed_view(source.size(), [source, value_of = std::move(value_of)](index record) {
        std::size_t const file = source.file_of(record);
        return value_of(source, file, record - source.records_of(file).first);
    });
}

} // namespace dataparallel::detail
