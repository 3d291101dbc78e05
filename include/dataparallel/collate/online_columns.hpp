#pragma once

#include <dataparallel/order/column.hpp>
#include <dataparallel/order/span_column.hpp>

namespace dataparallel {

/// What `divide_online` must know of the samples that a rank holds: an entry for each.
struct online_columns {
    /// They may come from `sequence_lengths`.
    column lengths{};
    /// As for `mask_prompts`. If it is empty, none of this rank's samples has a prompt.
    column prompts{};
    /// As for `train_on`, in place of `prompts`.
    span_column spans{};
};

} // namespace dataparallel
