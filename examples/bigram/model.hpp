#pragma once

#include <dataparallel/comm/reduce.hpp>
#include <dataparallel/mesh/groups.hpp>

#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <string_view>
#include <vector>

namespace dp = dataparallel;

/// A table of logits, a row for each token and a column for each next token, trained with AdaGrad.
/// Tensor-parallel ranks each hold some of the columns; data and context-parallel ranks hold replicas.
class bigram_model {
public:
    using numbers = std::vector<double>;

    bigram_model(dp::any_communicator& comm, dp::mesh const& mesh, std::size_t vocabulary)
        : tensor_(dp::subgroup(comm, mesh, dp::axis::tp)),
          replicas_(dp::subgroup(comm, mesh, {dp::axis::dp, dp::axis::cp})),
          vocabulary_(vocabulary),
          first_(first_column(tensor_.rank())),
          columns_(first_column(tensor_.rank() + 1) - first_),
          logits_(vocabulary * columns_),
          squares_(logits_.size()),
          odds_(logits_.size(), 1.0),
          gradient_(logits_.size()) {}

    /// Adds `weight` times the summed cross-entropy of a slice to the loss, and likewise to the gradient.
    void backward(std::span<std::int64_t const> tokens, std::span<std::int64_t const> labels, double weight) {
        // A softmax spans the columns of all tensor-parallel ranks, so they must have the same tokens.
        numbers totals;
        for (std::int64_t const token : tokens) {
            double const* const odds = odds_.data() + row_of(token);
            totals.push_back(std::accumulate(odds, odds + columns_, 0.0));
        }
        dp::all_reduce(tensor_, totals, dp::op::sum);

        for (std::size_t slot = 0; slot < totals.size(); ++slot) {
            if (labels[slot] < 0) continue;
            std::size_t const row = row_of(tokens[slot]);
            double const scale = weight / totals[slot];
            for (std::size_t at = row; at < row + columns_; ++at) gradient_[at] += scale * odds_[at];
            auto const label = static_cast<std::size_t>(labels[slot]);
            if (label < first_ || label >= first_ + columns_) continue;
            gradient_[row + label - first_] -= weight;
            loss_ += weight * (std::log(totals[slot]) - logits_[row + label - first_]);
        }
    }

    /// Averages the step's gradient over the replicas, and returns its loss.
    double reduce() {
        dp::all_reduce(replicas_, gradient_, dp::op::mean);
        return dp::all_reduce(tensor_, dp::all_reduce(replicas_, loss_, dp::op::mean), dp::op::sum);
    }

    void update() {
        constexpr double rate = 0.5;
        for (std::size_t at = 0; at < logits_.size(); ++at) {
            squares_[at] += gradient_[at] * gradient_[at];
            logits_[at] -= rate * gradient_[at] / (std::sqrt(squares_[at]) + 1e-5);
        }
        start_step();
    }

    /// The mean loss for a byte of the text after its first. Collective among the tensor-parallel ranks.
    double loss_on(std::string_view text) const {
        numbers const logits = joined(logits_);
        double loss = 0;
        for (std::size_t k = 1; k < text.size(); ++k) {
            auto const row =
                std::span(logits).subspan(static_cast<unsigned char>(text[k - 1]) * vocabulary_, vocabulary_);
            double total = 0;
            for (double const logit : row) total += std::exp(logit);
            loss += std::log(total) - row[static_cast<unsigned char>(text[k])];
        }
        return loss / static_cast<double>(text.size() - 1);
    }

    // Whole tables, which are the same for every mesh. To get one is collective among the tensor-parallel ranks.
    numbers gradient() const { return joined(gradient_); }

    numbers state() const {
        numbers both = joined(logits_);
        std::ranges::copy(joined(squares_), std::back_inserter(both));
        return both;
    }

    void restore(numbers const& both) {
        std::size_t const table = vocabulary_ * vocabulary_;
        if (both.size() != 2 * table) throw std::runtime_error("the saved model is cut short or of another vocabulary");
        for (std::size_t at = 0; at < logits_.size(); ++at) {
            logits_[at] = both[in_table(at)];
            squares_[at] = both[table + in_table(at)];
        }
        start_step();
    }

private:
    std::size_t first_column(int rank) const { return vocabulary_ * dp::count(rank) / dp::count(tensor_.size()); }
    std::size_t row_of(std::int64_t token) const { return dp::count(token) * columns_; }
    std::size_t in_table(std::size_t at) const { return at / columns_ * vocabulary_ + first_ + at % columns_; }

    numbers joined(numbers const& mine) const {
        numbers table(vocabulary_ * vocabulary_);
        for (std::size_t at = 0; at < mine.size(); ++at) table[in_table(at)] = mine[at];
        dp::all_reduce(tensor_, table, dp::op::sum);
        return table;
    }

    void start_step() {
        std::ranges::transform(logits_, odds_.begin(), [](double logit) { return std::exp(logit); });
        std::ranges::fill(gradient_, 0.0);
        loss_ = 0;
    }

    dp::any_communicator tensor_;
    dp::any_communicator replicas_;
    std::size_t vocabulary_;
    std::size_t first_;
    std::size_t columns_;
    numbers logits_;
    numbers squares_;
    numbers odds_;
    numbers gradient_;
    double loss_ = 0;
};
