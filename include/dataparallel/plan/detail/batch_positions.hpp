#pragma once

#include <dataparallel/os/per_process.hpp>
#include <dataparallel/plan/detail/batch_list.hpp>

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Numbers the pieces of a list in the sequence of its batches. It reads the list once, as far as it is asked.
class batch_positions final : public position_source {
public:
    explicit batch_positions(std::shared_ptr<batch_list const> list) : list_(std::move(list)) {}

    index at(std::uint64_t batch, std::uint64_t k) const override {
        return start_of(batch / stride) + list_->samples(batch - batch % stride, batch % stride) + k;
    }

private:
    static constexpr std::uint64_t stride = 32;

    struct table {
        std::mutex mutex;
        std::vector<index> starts{0}; ///< The position of every `stride`-th batch, as far as was asked.
    };

    index start_of(std::uint64_t entry) const {
        auto& [mutex, starts] = table_.get();
        std::scoped_lock const lock(mutex);
        while (starts.size() <= entry)
            starts.push_back(starts.back() + list_->samples((starts.size() - 1) * stride, stride));
        return starts[entry];
    }

    std::shared_ptr<batch_list const> list_;
    mutable os::per_process<table> table_;
};

} // namespace dataparallel::detail
