#pragma once

#include <dataparallel/plan/detail/batch_list.hpp>
#include <dataparallel/plan/detail/window_cache.hpp>

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Numbers the pieces of a list in the sequence of its batches. It reads the list once, when it is first asked.
class batch_positions final : public position_source {
public:
    explicit batch_positions(std::shared_ptr<batch_list const> list) : list_(std::move(list)) {}

    index at(std::uint64_t batch, std::uint64_t k) const override {
        auto const starts = starts_.get(0, [this] {
            auto found = std::make_shared<std::vector<index>>(1, 0);
            for (std::uint64_t first = 0; first + stride < list_->size(); first += stride)
                found->push_back(found->back() + list_->samples(first, stride));
            return found;
        });
        return (*starts)[batch / stride] + list_->samples(batch - batch % stride, batch % stride) + k;
    }

private:
    static constexpr std::uint64_t stride = 32;

    std::shared_ptr<batch_list const> list_;
    window_cache<std::vector<index>> starts_; ///< The position of every `stride`-th batch.
};

} // namespace dataparallel::detail
