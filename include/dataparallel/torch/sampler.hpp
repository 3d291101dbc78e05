#pragma once

#include <dataparallel/plan/deal.hpp>

#include <c10/util/ArrayRef.h>

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

namespace dataparallel {

/// What `torch_sampler` asks of a dataset: one batch. An ordinary dataset receives it as a list of indices. One that
/// names it as its `BatchRequest` also learns the batch's pieces, whether it is filler, and its step.
class torch_request {
public:
    /// For the library's own use: batch `slot` of this rank's step `mine[position]`.
    torch_request(dealt_view mine, std::uint64_t position, std::uint64_t slot)
        : mine_(std::move(mine)), step_(mine_[position]), batch_(step_[slot]), slot_(slot), samples_(batch_.size()) {
        fill(batch_, 0, samples_);
    }

    /// Valid while any copy of the request or of the plan is.
    batch_view const& batch() const { return batch_; }
    /// The step that holds the batch, valid as long as that is.
    step_view const& step() const { return step_; }

    /// Whether this is the rank's last batch of the step, after which gradients are reduced.
    bool ends_step() const { return slot_ + 1 == step_.size(); }

    std::size_t size() const { return samples_.size(); }
    operator c10::ArrayRef<std::size_t>() const { return samples_; }

private:
    dealt_view mine_;
    step_view step_;
    batch_view batch_;
    std::uint64_t slot_;
    std::vector<index> samples_;
};

/// A sampler for `torch::data::make_data_loader` that yields this rank's batches, filler included, step after step.
/// It has no `save` or `load`, since a loader runs ahead of training: use `make_checkpoint` and `resume`.
class torch_sampler {
public:
    using BatchRequestType = torch_request;

    explicit torch_sampler(dealt_view mine) : mine_(std::move(mine)) {}
    /// For a job of one rank.
    explicit torch_sampler(plan const& whole) : mine_(whole | deal({})) {}

    /// Starts the same plan again. Another epoch takes another plan, and so another sampler.
    void reset() { position_ = slot_ = 0; }

    /// The plan decides the sizes. Any `batch_size` but the loader's default of 1 throws `config_error`, since under
    /// `drop_last` it would end the epoch at this rank's first smaller batch.
    std::optional<torch_request> next(std::size_t batch_size = 1) {
        if (batch_size != 1)
            detail::fail<config_error>("torch_sampler: the data loader's batch_size is ", batch_size,
                                       "; leave it at 1, since the plan decides the size of each batch");
        if (position_ == mine_.size()) return std::nullopt;
        torch_request request(mine_, position_, slot_++);
        if (request.ends_step()) {
            ++position_;
            slot_ = 0;
        }
        return request;
    }

private:
    dealt_view mine_;
    std::uint64_t position_ = 0;
    std::uint64_t slot_ = 0;
};

} // namespace dataparallel
