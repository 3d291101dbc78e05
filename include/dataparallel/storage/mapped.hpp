#pragma once

#include <dataparallel/storage/local.hpp>

#include <filesystem>

namespace dataparallel {

/// The folder of a `mapped_storage`.
struct mapped_storage_options {
    std::filesystem::path root = {}; ///< A folder. A relative one is resolved when the storage is made.
};

/// A `local_storage` from which the formats give views of the mapped files, and not copies. A view is valid while its
/// block is. A file must not be cut meanwhile: touching what was cut off ends the process with SIGBUS.
class mapped_storage : public local_storage {
public:
    explicit mapped_storage(mapped_storage_options const& options)
        : local_storage(options.root, detail::local_folder::mode::mapped) {}
};

} // namespace dataparallel
