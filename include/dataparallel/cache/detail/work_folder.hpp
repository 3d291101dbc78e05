#pragma once

#include <dataparallel/cache/detail/disk.hpp>

#include <cstdint>
#include <string>

namespace dataparallel::detail {

/// Where a finished part, or a finished cache, lies. It counts as finished once its manifest is there.
struct result_paths {
    disk::path files;
    disk::path manifest;
};

/// What one call of `build_once` writes on one storage before it publishes. No other call writes into it.
struct work_folder {
    disk::path root;
    bool has_ended = false; ///< Its call has returned or died.

    disk::path scratch() const { return root / "scratch"; }
    disk::path parts() const { return root / "parts"; }
    disk::path whole() const { return root / "whole"; }

    result_paths whole_result() const { return {whole() / "files", whole() / "manifest"}; }
    result_paths part_result(std::uint64_t part) const {
        return {parts() / "files" / std::to_string(part), part_manifests() / std::to_string(part)};
    }

    bool has_results() const {
        std::error_code missing;
        return disk::is_present(whole_result().manifest) ||
               std::filesystem::directory_iterator(part_manifests(), missing) != std::filesystem::directory_iterator();
    }

private:
    disk::path part_manifests() const { return root / "receipts"; }
};

} // namespace dataparallel::detail
