#pragma once

#include <dataparallel/plan/batch_view.hpp>

#include <cstdint>

namespace dataparallel::detail {

struct step_counts {
    std::uint64_t batches = 0;
    std::uint64_t samples = 0;
    std::uint64_t tokens = 0;
    std::uint64_t targets = 0;

    static step_counts of(batch_view const& batch) {
        if (!batch.has_lengths()) return {1, batch.size(), 0, 0};
        return {1, batch.size(), batch.tokens(), batch.targets()};
    }

    step_counts& operator+=(step_counts const& more) {
        batches += more.batches;
        samples += more.samples;
        tokens += more.tokens;
        targets += more.targets;
        return *this;
    }

    void serialize(auto& archive) { archive(batches, samples, tokens, targets); }
};

} // namespace dataparallel::detail
