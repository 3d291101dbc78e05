#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/view.hpp>

#include <cstdint>
#include <memory>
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

private:
    std::uint64_t size_;
    std::shared_ptr<ValueOf const> value_of_;
};

} // namespace dataparallel::detail
