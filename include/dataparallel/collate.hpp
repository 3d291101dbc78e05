#pragma once

// Batches as tensors, context-parallel slices and loss weights.

#include <dataparallel/collate/arrays.hpp>
#include <dataparallel/collate/batch_allocator.hpp>
#include <dataparallel/collate/collate.hpp>
#include <dataparallel/collate/columns.hpp>
#include <dataparallel/collate/context_parallel.hpp>
#include <dataparallel/collate/loss.hpp>
#include <dataparallel/collate/named_values.hpp>
