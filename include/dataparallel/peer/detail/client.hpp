#pragma once

#include <dataparallel/peer/detail/membership.hpp>
#include <dataparallel/peer/detail/reader.hpp>

namespace dataparallel::detail::peer {

inline std::string checked_name(std::string_view name) {
    if (name.size() > max_name_size)
        fail<storage_error>("peer_cache: the name '", name.substr(0, 40), "...' has ", name.size(),
                            " bytes but the limit is ", max_name_size);
    require_file_name(name, "peer_cache");
    return std::string(name);
}

/// What calls of the cache use. Each process has its own, since a forked child can share neither connections nor
/// mutexes.
struct client {
    /// `own` is null unless this process serves its node.
    client(context& shared, membership const& place, source_reader& source, node* own)
        : job(place.job()),
          from(source),
          net(shared, job, own),
          published(shared, job, net),
          objects(shared, job, place.table(), place.folder(), net, published, source) {}

    std::vector<file_info> list(std::string_view folder) const {
        auto const extra = published.list(folder_prefix(folder, "peer_cache"));
        std::vector<file_info> files;
        try {
            files = from.list(folder);
        } catch (missing_file_error const&) {
            if (extra.empty()) throw;
        }
        // The cache's directory may lie within the source.
        auto const own_files = message('/', folder_name, '/');
        std::erase_if(files,
                      [&](file_info const& one) { return ('/' + one.name).find(own_files) != std::string::npos; });
        if (from.decodes()) learn_decoded_sizes(files);
        files.insert(files.end(), extra.begin(), extra.end());
        sort_by_name(files);
        files.erase(std::ranges::unique(files, {}, &file_info::name).begin(), files.end());
        return files;
    }

    void publish(std::string const& name, std::span<std::byte const> bytes, bool durable) const {
        // With the home lost, a reader could not tell which of two objects a name means.
        if (is_in_source(name))
            fail<cache_error>("peer_cache: cannot publish '", name,
                              "', since the source has a file of that name; choose ",
                              "another name, or announce that file");
        published.publish(name, bytes, durable);
    }

    job_layout const& job;
    source_reader& from;
    network net;
    catalog published;
    reader objects;

private:
    /// Several requests are under way, so that even one caller keeps several nodes decoding. Each rank has its own
    /// order, since ranks with the same one would end up waiting for the same file.
    void learn_decoded_sizes(std::vector<file_info>& files) const {
        constexpr std::size_t most_threads = 32;
        std::uint64_t const seed = mix(static_cast<std::uint64_t>(job.rank) + 1);
        std::ranges::sort(files, {}, [seed](file_info const& one) { return mix(checksum_of(one.name) ^ seed); });
        run_side_by_side(files.size(), std::min(2 * job.nodes.size(), most_threads) - 1, [&](std::size_t at) {
            files[at] = objects.stat(checked_name(files[at].name), claimant::home);
            return true;
        });
    }

    bool is_in_source(std::string const& name) const {
        try {
            from.stat(name);
            return true;
        } catch (std::exception const&) {
            return false; // A user's storage may report a missing file with any error.
        }
    }
};

} // namespace dataparallel::detail::peer
