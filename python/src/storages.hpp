#pragma once

#include "arguments.hpp"

#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/storage/any_storage.hpp>

#include <vector>

namespace dataparallel::python {

struct storage_hint {
    static constexpr auto name = nb::detail::const_name("storage | typing.Any");
};
struct files_hint {
    static constexpr auto name = nb::detail::const_name("collections.abc.Iterable[file_info | str]");
};

/// One of our storages, or an object with `list`, `stat` and `read`.
using storage_like = hinted<storage_hint>;
using files_like = hinted<files_hint>;

any_storage as_storage(nb::handle given);

/// Collective. Files that are given by name are looked up.
std::vector<file_info> as_files(any_storage const& from, nb::handle given,
                                any_communicator const& comm = single_communicator());

} // namespace dataparallel::python
