#pragma once

#include <dataparallel/comm.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

/// A linear classifier. Its gradient is summed in integers, so that it is the same on any number of ranks.
class linear_classifier {
public:
    static constexpr std::size_t side = 28;
    static constexpr std::size_t inputs = side * side;
    static constexpr std::size_t classes = 10;

    std::vector<float> weights = std::vector<float>(classes * inputs);

    /// How many of the images it classifies rightly.
    std::uint64_t count_right(std::span<float const> images, std::span<std::int64_t const> labels) const {
        std::uint64_t right = 0;
        for (std::size_t k = 0; k < labels.size(); ++k) {
            auto const chances = predict(images.subspan(k * inputs, inputs));
            right += std::ranges::max_element(chances) - chances.begin() == labels[k] ? 1U : 0U;
        }
        return right;
    }

    /// Adds the gradient of `weight` times the sum of the images' cross-entropies.
    void backward(std::span<float const> images, std::span<std::int64_t const> labels, double weight) {
        std::vector<float> sum(weights.size());
        for (std::size_t k = 0; k < labels.size(); ++k) {
            auto const image = images.subspan(k * inputs, inputs);
            auto errors = predict(image);
            errors.at(static_cast<std::size_t>(labels[k])) -= 1;
            for (std::size_t kind = 0; kind < classes; ++kind)
                for (std::size_t at = 0; at < inputs; ++at) sum[kind * inputs + at] += errors[kind] * image[at];
        }
        for (std::size_t at = 0; at < sum.size(); ++at)
            gradient_[at] += std::llround(sum[at] * weight * gradient_scale);
    }

    /// Collective: sums the ranks' gradients, and takes a step.
    void update(dataparallel::any_communicator& comm) {
        dataparallel::all_reduce(comm, gradient_, dataparallel::op::sum);
        for (std::size_t at = 0; at < weights.size(); ++at)
            weights[at] -= static_cast<float>(learning_rate * static_cast<double>(gradient_[at]) / gradient_scale);
        std::ranges::fill(gradient_, 0);
    }

private:
    static constexpr double learning_rate = 0.1;
    static constexpr double gradient_scale = 0x1p32;

    std::array<float, classes> predict(std::span<float const> image) const {
        std::array<float, classes> chances{};
        for (std::size_t kind = 0; kind < classes; ++kind)
            chances[kind] = std::inner_product(image.begin(), image.end(), &weights[kind * inputs], 0.0F);
        float const largest = std::ranges::max(chances);
        for (float& chance : chances) chance = std::exp(chance - largest);
        float const total = std::accumulate(chances.begin(), chances.end(), 0.0F);
        for (float& chance : chances) chance /= total;
        return chances;
    }

    std::vector<std::int64_t> gradient_ = std::vector<std::int64_t>(classes * inputs);
};
