#pragma once

#include <dataparallel/collate/token_batch.hpp>
#include <dataparallel/core/count.hpp>
#include <dataparallel/plan/batch_view.hpp>

#include <cstdint>
#include <optional>

namespace dataparallel {

/// How `collate` lays out a batch, and which arrays it writes.
struct collate_options {
    /// By default that of the plan, or padded without one.
    std::optional<batch_layout> layout{};
    /// The token of a slot that no sample fills.
    std::int64_t pad_token = 0;
    /// The label of a slot that carries no loss.
    std::int64_t ignore_label = -100;
    /// Each sequence's slots are rounded up to a multiple of this, and of the plan's `multiple_of`.
    count multiple_of = 1;
    /// A fixed number of slots in a row, for static shapes. By default a row is as short as it can be.
    std::optional<count> width{};
    /// A sequence's last token is only a label, so a row of L + 1 tokens gives L inputs and L labels.
    bool drop_last_token = false;
    /// After this token another sequence begins, as far as positions, segments and offsets go.
    std::optional<std::int64_t> end_of_document{};
    /// Ignores the label of each `end_of_document`, which lies in the next document. A plan cannot know how many
    /// those are: sum `shape.targets` over the step in place of `step.targets()`.
    bool mask_end_of_document = false;
    /// The arrays to write beside `tokens`, such as `{.labels = true}`. The others are left empty.
    token_arrays arrays = token_arrays::all();
    /// The library that the batch is for. It needs a `token_batch` of 64-bit integers. Positions then count on through
    /// padding, and what `width` adds to a packed row is one more sequence in the offsets.
    dataparallel::preset preset = dataparallel::preset::none;
    /// The offsets describe exactly this many sequences, the last of them empty, as CUDA graphs need. Set `width` too.
    std::optional<count> fixed_sequences{};
};

} // namespace dataparallel
