#pragma once

#include <dataparallel/core/detail/field_reader.hpp>
#include <dataparallel/os/file_lock.hpp>
#include <dataparallel/peer/detail/object_file.hpp>

#include <memory>
#include <optional>

namespace dataparallel::detail::peer {

inline constexpr std::string_view folder_name = "dataparallel-cache";

/// Makes the cache's own folder within the user's, and returns it with a final slash.
inline std::string make_folder(std::filesystem::path const& directory) {
    std::error_code failure;
    auto const folder = std::filesystem::absolute(directory / folder_name, failure);
    if (!failure) std::filesystem::create_directories(folder, failure);
    if (failure)
        fail<cache_error>("peer_cache: cannot make the folder '", (directory / folder_name).string(),
                          "': ", failure.message(), "; set directory to a folder that this rank may write");
    return (folder / "").string();
}

/// The file `node`: the folder's version, its lasting identity, and which rank of which job serves it.
struct node_record {
    std::uint64_t id = 0;
    std::uint64_t job = 0;
    std::uint64_t rank = 0;
};

inline constexpr std::uint64_t folder_version = 1;
inline constexpr std::string_view record_title = "dataparallel peer cache ";

/// A record that is missing or damaged is none, which costs the objects only their homes.
inline std::optional<node_record> read_record(std::string const& folder) {
    std::string text(256, '\0');
    try {
        text.resize(open_file(folder + "node", O_RDONLY).read_at(0, std::as_writable_bytes(std::span(text))));
    } catch (damage_error const&) {
        return std::nullopt;
    }
    field_reader fields(text);
    fields.expect(record_title);
    if (std::uint64_t const version = fields.number(); fields && version > folder_version)
        fail<cache_error>("peer_cache: '", folder, "' has format version ", version, " but this library reads version ",
                          folder_version, "; upgrade it, or use another directory");
    fields.expect("\nid ");
    node_record const record{fields.number("\njob ", 16), fields.number("\nrank ", 16), fields.number()};
    return fields ? std::optional(record) : std::nullopt;
}

/// Writes in place, so that a full disk does not stop a job that reuses the folder.
inline void write_record(std::string const& folder, node_record const& record) {
    auto text = message(record_title, folder_version, "\nid ", to_hex(record.id), "\njob ", to_hex(record.job),
                        "\nrank ", record.rank);
    text.resize(95, ' ');
    text += '\n';
    auto const out = open_file(folder + "node", O_WRONLY | O_CREAT);
    out.write(text);
    out.sync();
}

/// The rank that gets the lock serves the folder. Null for the others.
inline std::unique_ptr<os::file_lock> lock_folder(std::string const& folder) {
    auto lock =
        std::make_unique<os::file_lock>(folder + "lock", O_RDWR | O_CREAT | plain_file, report_disk, owner_only);
    if (!lock->opened()) lock->opened().refuse("create");
    auto const result = lock->try_lock();
    if (result == os::lock_result::unsupported)
        fail<cache_error>("peer_cache: the file system of '", folder, "' has no locks; set directory to a folder on ",
                          "this node's own disk");
    return result == os::lock_result::taken ? std::move(lock) : nullptr;
}

/// The intact objects of a folder. Removes damaged, unfinished and plain ones, and no file that is not named as ours
/// are.
inline std::vector<object> scan_folder(std::string const& folder, context& shared) {
    constexpr std::size_t digits = 16;
    std::vector<object> found;
    std::error_code failure;
    for (std::filesystem::directory_iterator entry(folder, failure), end; !failure && entry != end;
         entry.increment(failure)) {
        shared.require_running();
        auto const leaf = entry->path().filename().string();
        if (leaf.find_first_not_of("0123456789abcdef") != digits) continue;
        try {
            if (leaf.substr(digits) == partial_suffix || leaf.substr(digits) == plain_suffix_for(leaf) ||
                leaf.substr(digits) == plain_suffix)
                ::unlink(entry->path().c_str());
            if (leaf.substr(digits) == object_suffix) found.push_back(describe_object(entry->path().string()));
        } catch (damage_error const&) {
            ::unlink(entry->path().c_str());
            shared.tally(&peer_cache_stats::damaged);
        }
    }
    if (failure) fail<cache_error>("peer_cache: cannot list '", folder, "': ", failure.message());
    return found;
}

} // namespace dataparallel::detail::peer
