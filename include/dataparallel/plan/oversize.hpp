#pragma once

namespace dataparallel {

/// What becomes of a sample that is over the budget by itself. The plan's stats count each outcome.
enum class oversize {
    /// Throw `data_error`, naming the sample.
    error,
    /// Leave it out.
    skip,
    /// Keep as many of its first tokens as fit.
    truncate,
    /// Cut it into pieces that fill the budget, and one for the rest.
    split,
    /// Truncate it, but keep as many of its last tokens as fit.
    keep_end
};

} // namespace dataparallel
