#pragma once

// The samples: what `numpy.savez(file, x=volume, y=label)` writes. A volume is noise, and its label is its checksum, so
// that training can tell if it gets a wrong byte.

#include <dataparallel/format/npz.hpp>

#include <archive.h>
#include <archive_entry.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <filesystem>
#include <random>

/// A `.npy` file of one-dimensional data. `type` is NumPy's name for it.
template <class T>
std::string npy_file(std::string const& type, std::vector<T> const& values) {
    std::string file("\x93NUMPY\x01\x00\x76\x00", 10);
    file += "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + std::to_string(values.size()) + ",), }";
    file.resize(127, ' ');
    file += '\n';
    return file.append(reinterpret_cast<char const*>(values.data()), values.size() * sizeof(T));
}

/// Its size is within a half of `mean_bytes`.
inline void write_volume(std::filesystem::path const& file, std::uint64_t seed, std::size_t mean_bytes) {
    std::mt19937_64 random(seed);
    std::size_t const mean_voxels = mean_bytes / sizeof(std::uint64_t);
    std::vector<std::uint64_t> voxels(mean_voxels / 2 + random() % mean_voxels);
    std::ranges::generate(voxels, random);
    std::vector<std::uint64_t> const label{XXH3_64bits(voxels.data(), voxels.size() * sizeof voxels[0])};

    std::unique_ptr<archive, decltype(&archive_write_free)> const zip(archive_write_new(), archive_write_free);
    auto const require = [&](bool worked) {
        if (!worked) throw dataparallel::storage_error("cannot write " + file.string());
    };
    auto const add = [&](char const* name, std::string const& content) {
        std::unique_ptr<archive_entry, decltype(&archive_entry_free)> const entry(archive_entry_new(),
                                                                                  archive_entry_free);
        archive_entry_set_pathname(entry.get(), name);
        archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
        archive_entry_set_size(entry.get(), std::ssize(content));
        require(archive_write_header(zip.get(), entry.get()) == ARCHIVE_OK &&
                archive_write_data(zip.get(), content.data(), content.size()) == std::ssize(content));
    };
    require(archive_write_set_format_zip(zip.get()) == ARCHIVE_OK &&
            archive_write_zip_set_compression_store(zip.get()) == ARCHIVE_OK &&
            archive_write_open_filename(zip.get(), file.c_str()) == ARCHIVE_OK);
    add("x.npy", npy_file("<u8", voxels));
    add("y.npy", npy_file("<u8", label));
    require(archive_write_close(zip.get()) == ARCHIVE_OK);
}

/// Unpacks a sample and returns the bytes of its volume. With `is_ours`, it checks them against the label.
inline std::size_t unpack_volume(std::span<std::byte const> file, bool is_ours) {
    dataparallel::npz_arrays const sample(file);
    auto const volume = sample["x"].bytes();
    if (is_ours && sample["y"].to_vector<std::uint64_t>() != std::vector{XXH3_64bits(volume.data(), volume.size())})
        throw dataparallel::data_error("a volume fails its checksum");
    return volume.size();
}
