#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/core/token_span.hpp>

#include <cstdint>
#include <utility>
#include <vector>

namespace dataparallel {

/// How `make_token_store` treats bad records, and how ranks share its work.
struct token_store_options {
    /// Leaves out and counts a record that the source calls bad, or for which the parser throws `data_error`.
    bool skip_bad_records = false;
    /// Ranks share the source in parts of about this size, and a crash loses only the unfinished ones. There are at
    /// most 1,024.
    count part_bytes = 4 << 20;
};

/// What a parser returns for a sample of which only some tokens carry a loss. Any type with these members will do, and
/// it may lack `sequences`.
struct tokenised_sample {
    std::vector<std::int32_t> tokens = {};
    std::vector<token_span> trained = {}; ///< No token carries a loss if it is empty.
    /// Where the tokens are several sequences end to end, such as a preference pair, the length of each.
    std::vector<std::uint64_t> sequences = {};
};

/// Marks a parser that takes a `std::span` of up to `max_records` records, and returns a sized range with a result for
/// each. Records that are references come as `std::reference_wrapper`s.
template <class Parse>
struct batch_parser {
    explicit batch_parser(Parse given, count most = 1024)
        : parse(std::move(given)), max_records(detail::require_positive(most, "batch_parser: max_records")) {}

    Parse parse;
    std::uint64_t max_records;
};

} // namespace dataparallel
