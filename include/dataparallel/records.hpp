#pragma once

// Local files as records. Formats that need more than the standard library are included by name.

#include <dataparallel/format/fixed.hpp>
#include <dataparallel/format/idx.hpp>
#include <dataparallel/format/lengths.hpp>
#include <dataparallel/format/megatron.hpp>
#include <dataparallel/format/sample_files.hpp>
#include <dataparallel/records/any_record_source.hpp>
#include <dataparallel/records/computed_records.hpp>
#include <dataparallel/records/file_block.hpp>
#include <dataparallel/records/file_table.hpp>
#include <dataparallel/records/record_source.hpp>
#include <dataparallel/records/same_files.hpp>
#include <dataparallel/storage/any_storage.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>
#include <dataparallel/storage/mapped.hpp>
#include <dataparallel/storage/retrying.hpp>
#include <dataparallel/storage/storage.hpp>
