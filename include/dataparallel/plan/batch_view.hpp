#pragma once

#include <dataparallel/core/cp_shard.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/detail/span_source.hpp>
#include <dataparallel/core/detail/view.hpp>
#include <dataparallel/core/piece.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/plan/detail/pair_array.hpp>

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

namespace dataparallel {

/// How a batch's samples lie in a tensor, which decides what the batch costs.
enum class batch_layout {
    /// A row for each sample, as long as the longest.
    padded,
    /// One row that holds them end to end.
    packed
};

namespace detail {

/// Works out `batch_view::position` for batches that are not runs of an order.
class position_source {
public:
    virtual ~position_source() = default;
    virtual index at(std::uint64_t batch, std::uint64_t k) const = 0;
};

/// What all batches of a plan share; under `divide`, those of one CP size.
struct batch_context {
    batch_layout layout = batch_layout::padded;
    std::uint64_t multiple_of = 1;
    bool has_lengths = false;
    bool cuts_samples = false;
    /// Set where batches are runs of an order's positions, rather than stored slots.
    std::shared_ptr<order_source const> runs_of{};
    column run_lengths{};
    /// The tokens that carry a loss; null if all do.
    std::shared_ptr<span_source const> trained{};
    /// The sequences that make up each sample; null if each is one.
    std::shared_ptr<span_source const> sequences{};
    std::uint64_t cp_size = 1;
    /// Set unless `runs_of` is.
    std::shared_ptr<position_source const> positions{};
};

/// Calls `use(sequence)` for the part that a piece holds of each of its sample's sequences, even if that is empty.
template <class Use>
void for_each_sequence(batch_context const& context, piece const& part, Use const& use) {
    if (!context.sequences) return use(part);
    context.sequences->for_each(part.sample, [&](std::uint64_t first, std::uint64_t end) {
        first = std::clamp(first, part.offset, part.offset + part.length);
        use(piece{part.sample, first, std::clamp(end, first, part.offset + part.length) - first});
    });
}

/// Calls `use(first, end)` for the tokens of a piece that `trained` holds. None of those runs is empty.
template <class Use>
void for_each_span_in(span_source const* trained, piece const& part, Use const& use) {
    auto const clipped = [&](std::uint64_t first, std::uint64_t end) {
        first = std::max(first, part.offset);
        end = std::min(end, part.offset + part.length);
        if (first < end) use(first, end);
    };
    if (trained == nullptr) return clipped(part.offset, part.offset + part.length);
    trained->for_each(part.sample, clipped);
}

/// The same for its targets, which leave out the first token of each sequence.
template <class Use>
void for_each_target_span(batch_context const& context, piece const& part, Use const& use) {
    for_each_sequence(context, part, [&](piece const& sequence) {
        if (sequence.length > 1)
            for_each_span_in(context.trained.get(), {sequence.sample, sequence.offset + 1, sequence.length - 1}, use);
    });
}

/// Where one batch's samples are.
struct batch_location {
    std::uint64_t size = 0;
    /// (sample, length) for each piece; null where the batch is a run that starts at position `first`.
    pair_span slots{};
    index first = 0;
    /// Null where all are 0.
    std::uint32_t const* offsets = nullptr;
    /// Keeps a window of the plan alive; null where the plan itself holds the slots.
    std::shared_ptr<void const> owner{};
};

} // namespace detail

class pieces_view;

/// One batch: a sized random-access range of `index`, never empty. It is valid while any copy of its plan is.
/// Whatever concerns tokens throws `config_error` if the plan was made without lengths.
class batch_view : public detail::indexed_view<batch_view> {
public:
    batch_view() = default;

    /// For the library's own use. `locate` returns a `batch_location`, which is then built in place.
    /// `number` is what `context.positions` calls the batch.
    template <class Locate>
    batch_view(detail::batch_context const& context, bool filler, Locate const& locate, std::uint64_t number = 0,
               std::uint32_t cp_rank = 0)
        : where_(locate()), context_(&context), number_(number), cp_rank_(cp_rank), filler_(filler) {}

    std::uint64_t size() const { return where_.size; }

    /// `k` must be below `size()`.
    index operator[](std::uint64_t k) const {
        return where_.slots.data != nullptr ? where_.slots[k].first : run_source().at(where_.first + k);
    }

    /// A number for this draw of sample `k`, unique in the epoch and the same on any ranks and after a resume. Under
    /// `batch` and `steps` it is the position in the order. Other plans, and stored ones, count along their batches,
    /// which they read once when first asked.
    index position(std::uint64_t k) const {
        return context_->positions ? context_->positions->at(number_, k) : where_.first + k;
    }

    /// This rank among those that share the batch. Only `divide` spreads a batch over several.
    dataparallel::cp_shard cp_shard() const { return {cp_rank_, context_->cp_size}; }

    /// Whether this is a repeat of what another batch holds, there to keep ranks in step. It must weigh nothing.
    bool is_filler() const { return filler_; }

    /// Whether its plan was made with lengths, which pieces and counts of tokens need.
    bool has_lengths() const { return context_->has_lengths; }
    /// For the library's own use: whether its plan truncated or split any sample. If not, every piece is a whole
    /// sample.
    bool cuts_samples() const { return context_->cuts_samples; }
    /// Whether it was budgeted as padded or as packed.
    batch_layout layout() const { return context_->layout; }
    /// What each length was rounded up to when it was budgeted.
    std::uint64_t multiple_of() const { return context_->multiple_of; }

    /// A sized random-access range of `piece`, one for each index.
    pieces_view pieces() const;

    /// How many leading tokens of piece `k` are masked; 0 unless the plan went through `train_on` or `mask_prompts`.
    std::uint64_t prompt(std::uint64_t k) const {
        if (has_lengths() && !context_->trained) return 0;
        piece const part = piece_at(k);
        std::uint64_t masked = part.length;
        detail::for_each_span_in(context_->trained.get(), part, [&](std::uint64_t first, std::uint64_t /*end*/) {
            masked = std::min(masked, first - part.offset);
        });
        return masked;
    }

    /// Real tokens.
    std::uint64_t tokens() const {
        return sum([](piece const& part) { return part.length; });
    }

    /// Tokens that carry a loss: those that the plan trains on, but for the first of each piece or sequence.
    std::uint64_t targets() const {
        if (context_->trained || context_->sequences)
            return sum([this](piece const& part) { return targets_in(part); });
        return sum([](piece const& part) { return part.length - std::min<std::uint64_t>(part.length, 1); });
    }

    /// Those of piece `k`.
    std::uint64_t targets_of(std::uint64_t k) const { return targets_in(piece_at(k)); }

    /// The number of sequences: `size()`, unless the plan was made with `sequence_lengths`.
    std::uint64_t sequences() const {
        return context_->sequences ? sum_of_sequences([](piece const& /*sequence*/) { return 1U; }) : size();
    }

    /// The real length of the longest piece or sequence.
    std::uint64_t longest() const {
        std::uint64_t most = 0;
        for_sequences([&](piece const& sequence) { most = std::max(most, sequence.length); });
        return most;
    }

    /// Tokens with padding and alignment: what the planner held to `max_tokens`.
    std::uint64_t padded_tokens() const {
        if (layout() == batch_layout::padded)
            return detail::checked_multiply(sequences(), detail::round_up(longest(), multiple_of()),
                                            "a batch's tokens");
        return sum_of_sequences([this](piece const& part) { return detail::round_up(part.length, multiple_of()); });
    }

    /// For the library's own use.
    detail::batch_context const& context() const { return *context_; }

    friend void fill(batch_view const& from, count first, std::span<index> out);

private:
    friend class pieces_view;

    detail::order_source const& run_source() const { return *context_->runs_of; }

    piece piece_at(std::uint64_t k) const {
        if (!has_lengths())
            detail::fail<config_error>("this plan was made without lengths; pass them to it, as in "
                                       "batch(lengths, options)");
        if (where_.slots.data == nullptr) {
            index const sample = (*this)[k];
            return {sample, 0, context_->run_lengths.at(sample, "lengths")};
        }
        auto const [sample, length] = where_.slots[k];
        return {sample, where_.offsets != nullptr ? where_.offsets[k] : 0U, length};
    }

    std::uint64_t targets_in(piece const& part) const {
        std::uint64_t total = 0;
        detail::for_each_target_span(*context_, part,
                                     [&total](std::uint64_t first, std::uint64_t end) { total += end - first; });
        return total;
    }

    template <class Use>
    void for_sequences(Use const& use) const {
        for (std::uint64_t k = 0; k < size(); ++k) detail::for_each_sequence(*context_, piece_at(k), use);
    }

    template <class Term>
    std::uint64_t sum_of_sequences(Term const& term) const {
        if (!context_->sequences) return sum(term);
        std::uint64_t total = 0;
        for_sequences([&](piece const& part) { total = detail::checked_add(total, term(part), "a batch's tokens"); });
        return total;
    }

    template <class Term>
    std::uint64_t sum(Term const& term) const {
        std::uint64_t total = 0;
        for (std::uint64_t k = 0; k < size(); ++k)
            total = detail::checked_add(total, term(piece_at(k)), "a batch's tokens");
        return total;
    }

    detail::batch_location where_;
    detail::batch_context const* context_ = nullptr;
    std::uint64_t number_ = 0;
    std::uint32_t cp_rank_ = 0;
    bool filler_ = false;
};

/// The `piece` of each sample of a batch, as `batch_view::pieces` gives them.
class pieces_view : public detail::indexed_view<pieces_view> {
public:
    pieces_view() = default;

    std::uint64_t size() const { return batch_.size(); }
    piece operator[](std::uint64_t k) const { return batch_.piece_at(k); }

private:
    friend class batch_view;
    explicit pieces_view(batch_view batch) : batch_(std::move(batch)) {}

    batch_view batch_;
};

inline pieces_view batch_view::pieces() const { return pieces_view(*this); }

/// Writes a batch's indices from entry `first` on, by its order's fast path where it has one.
inline void fill(batch_view const& from, count first, std::span<index> out) {
    detail::check_positions(first, out.size(), from.size(), "a batch");
    if (from.where_.slots.data != nullptr)
        for (std::size_t k = 0; k < out.size(); ++k) out[k] = from.where_.slots[first + k].first;
    else if (!out.empty())
        from.run_source().fill(from.where_.first + first, out);
}

} // namespace dataparallel
