#pragma once

#include "arguments.hpp"

#include <dataparallel/collate/token_batch.hpp>

namespace dataparallel::python {

using python_batch = token_batch<std::int64_t, batch_allocator<>>;

using batch_dictionary = nb::typed<nb::dict, nb::str, nb::any>;
using tensor_function = nb::typed<nb::callable, nb::any(nb::any)>;

/// The batch's values under the names of its preset. The arrays are NumPy's, and own the batch together. Each is passed
/// through `as_tensor`, unless that is null.
batch_dictionary as_dictionary(python_batch batch, nb::handle as_tensor);

} // namespace dataparallel::python
