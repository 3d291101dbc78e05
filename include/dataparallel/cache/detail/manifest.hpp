#pragma once

#include <dataparallel/cache/detail/disk.hpp>
#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/core/detail/field_reader.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// What a finished cache, or a finished part of one, holds. docs/build-once.md gives its text.
struct manifest {
    struct entry {
        std::string name;
        std::uint64_t size = 0;
        std::uint64_t checksum = 0;

        friend bool operator==(entry const&, entry const&) = default;
    };

    static constexpr std::string_view magic = "dataparallel-cache ";
    static constexpr std::uint64_t version = 1;

    std::string key;
    std::vector<entry> files;

    friend bool operator==(manifest const&, manifest const&) = default;
};

inline std::string manifest_text(manifest const& of) {
    auto text = message(manifest::magic, manifest::version, "\nkey ", of.key.size(), ' ', of.key, '\n');
    for (auto const& file : of.files)
        text += message("file ", file.size, ' ', to_hex(file.checksum), ' ', file.name.size(), ' ', file.name, '\n');
    return message(text, "end ", to_hex(checksum_of(text)), '\n');
}

/// Nothing, if the text is damaged. A later version throws, since rebuilding would destroy another program's cache.
inline std::optional<manifest> parse_manifest(std::string_view text, std::string_view name) {
    field_reader in(text);
    in.expect(manifest::magic);
    if (auto const version = in.number("\n"); in && version > manifest::version)
        fail<cache_error>("'", name, "' has format version ", version, ", and this library reads up to ",
                          manifest::version, "; upgrade it or choose another directory");
    manifest found;
    in.expect("key ");
    found.key = in.counted_text();
    while (in.accept("file ")) {
        auto& file = found.files.emplace_back();
        file.size = in.number(" ");
        file.checksum = in.number(" ", 16);
        file.name = in.counted_text();
    }
    if (!in || manifest_text(found) != text) return std::nullopt;
    return found;
}

inline void write_manifest(disk::path const& name, manifest const& content) {
    auto const file = disk::open(name, O_WRONLY | O_CREAT | O_TRUNC);
    file.write(manifest_text(content));
    file.sync();
}

/// Syncs all that is below `folder`, and describes it.
inline manifest sync_and_list(disk::path const& folder, std::string key) {
    manifest made{std::move(key), {}};
    for (auto const& entry : std::filesystem::recursive_directory_iterator(folder)) {
        if (!entry.is_regular_file() && !entry.is_directory()) continue;
        auto const opened = disk::open(entry.path());
        if (!entry.is_symlink()) opened.sync();
        if (entry.is_regular_file())
            made.files.push_back(
                {entry.path().lexically_relative(folder).string(), entry.file_size(), disk::content_checksum(opened)});
    }
    disk::open(folder).sync();
    std::ranges::sort(made.files, {}, &manifest::entry::name);
    return made;
}

/// A manifest, or why the files that it stands for cannot be used.
struct inspection {
    manifest found;
    std::string fault;

    bool is_whole() const { return fault.empty(); }
};

/// Writes nothing. It throws only where rebuilding would not help, as when a file may not be read.
inline inspection inspect(disk::path const& manifest_file, disk::path const& folder, std::string_view key, bool verify,
                          disk::stop_check const& check_stop) {
    auto const faulty = [](disk::path const& name, auto const&... why) {
        return inspection{{}, message('\'', name.string(), "' ", why...)};
    };
    auto const opened = disk::try_open(manifest_file);
    if (!opened && !os::is_absence(errno)) opened.refuse("open");
    if (!opened) return faulty(manifest_file, "is missing");
    auto found = parse_manifest(opened.content(), manifest_file.string());
    if (!found || found->key != key) return faulty(manifest_file, "is damaged");
    if (!disk::is_present(folder)) return faulty(folder, "is missing");
    for (auto const& file : found->files) {
        check_stop();
        auto const name = folder / file.name;
        struct ::stat status{};
        bool const is_there = ::stat(name.c_str(), &status) == 0;
        if (!is_there && !os::is_absence(errno)) disk::report({"find", name.native()});
        if (!is_there || !S_ISREG(status.st_mode)) return faulty(name, "is missing");
        if (std::cmp_not_equal(status.st_size, file.size))
            return faulty(name, "has ", status.st_size, " bytes, not ", file.size);
        if (verify && disk::content_checksum(disk::open(name), check_stop) != file.checksum)
            return faulty(name, "does not have its checksum");
    }
    return {std::move(*found), {}};
}

} // namespace dataparallel::detail
