#pragma once

#include <dataparallel/core/count.hpp>
#include <dataparallel/format/detail/bytes.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace dataparallel {

/// What `table_records` reads, and its limits.
struct table_records_options {
    /// At least one. A member of a struct, or of a list of structs, has a dotted name such as "image.bytes".
    std::vector<std::string> columns = {};
    /// Keeps the files of one split, such as "train", or of "all". It is required if their names show several.
    std::string split = {};
    /// For `trained_spans`, a column with a label for each token, of which -100 carries no loss.
    std::string labels = {};
    /// In place of `labels`, a column with a number for each token, of which 0 carries no loss.
    std::string loss_mask = {};
    /// A Parquet row group of over twice this size, once decoded, is read in units of about this size.
    count unit_bytes = 16 << 20;
    count max_unit_bytes = std::uint64_t{2} << 30;             ///< The most memory for reading and decoding one unit.
    count max_record_bytes = detail::default_max_record_bytes; ///< Of one row in one column.
    bool detect_changes = true;  ///< Checks a file's size and time after each read from it.
    count part_bytes = 64 << 20; ///< Ranks share the indexing in parts of about this size.
};

} // namespace dataparallel
