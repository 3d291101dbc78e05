#pragma once

#include <dataparallel/core/detail/view.hpp>
#include <dataparallel/plan/batch_view.hpp>
#include <dataparallel/plan/detail/dealing.hpp>
#include <dataparallel/plan/detail/divided_step.hpp>
#include <dataparallel/plan/detail/plan_state.hpp>

#include <cstdint>
#include <memory>

namespace dataparallel {

/// One optimiser step: a sized random-access range of `batch_view`. A plan's step holds the batches of the whole job,
/// and a dealt one this rank's. It is valid while any copy of its plan is.
class step_view : public detail::indexed_view<step_view> {
public:
    step_view() = default;

    /// For the library's own use.
    step_view(detail::plan_state const& state, std::uint64_t number)
        : state_(&state), number_(number), extent_(state.extent(number)), slots_(extent_.batches) {}

    std::uint64_t size() const { return slots_; }

    /// `k` must be below `size()`.
    batch_view operator[](std::uint64_t k) const {
        if (divided_) [[unlikely]]
            return divided_->batch(rule_.rank, k);
        detail::dealt_batch const mine = rule_.pick(k, extent_.batches);
        return state_->batch(extent_.first_batch + mine.number, mine.is_filler);
    }

    /// Its number within the epoch, which a resume or a skip does not change.
    std::uint64_t number() const { return number_; }

    /// The whole job's batches, without filler. Like the other counts, it is the same on every rank, and is
    /// worked out on each call, so keep it in a variable where steps are large.
    std::uint64_t batches() const {
        if (given()) return given()->batches;
        return divided_ ? divided_->job_batches.size() : extent_.batches;
    }
    /// The whole job's samples, without filler.
    std::uint64_t samples() const {
        return given() ? given()->samples : state_->list->samples(extent_.first_batch, extent_.batches);
    }
    /// The whole job's tokens, without padding and filler.
    std::uint64_t tokens() const { return given_lengths() ? given()->tokens : sum(&batch_view::tokens); }
    /// The whole job's tokens that carry a loss, without filler.
    std::uint64_t targets() const { return given_lengths() ? given()->targets : sum(&batch_view::targets); }

    /// For the library's own use: one of the job's `batches()`.
    batch_view job_batch(std::uint64_t k) const {
        return divided_ ? divided_->job_batch(k) : state_->batch(extent_.first_batch + k);
    }

private:
    friend class dealt_view;

    /// Null unless it is a stream's step, whose other batches this rank does not know.
    detail::step_counts const* given() const {
        return state_ != nullptr && state_->job_counts ? &*state_->job_counts : nullptr;
    }
    bool given_lengths() const { return given() != nullptr && state_->context.has_lengths; }

    std::uint64_t sum(std::uint64_t (batch_view::*term)() const) const {
        std::uint64_t total = 0;
        for (std::uint64_t k = 0; k < batches(); ++k)
            total = detail::checked_add(total, (job_batch(k).*term)(), "a step's tokens");
        return total;
    }

    detail::plan_state const* state_ = nullptr;
    std::uint64_t number_ = 0;
    detail::step_extent extent_;
    std::uint64_t slots_ = 0;
    detail::dealing rule_;
    /// Under `divide`, the batches of every rank.
    std::shared_ptr<detail::divided_step const> divided_;
};

} // namespace dataparallel
