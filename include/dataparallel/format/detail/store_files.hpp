#pragma once

// The files of a token store. docs/tokens.md gives their layout.

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/cache/detail/checked_file.hpp>
#include <dataparallel/core/token_span.hpp>
#include <dataparallel/storage/storage.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::string_view store_kind = "token-store-v";
inline constexpr std::uint64_t store_version = 1;

/// A new file of 64-bit numbers, written through a buffer.
class number_file {
public:
    explicit number_file(disk::path const& name) : file_(disk::open(name, O_WRONLY | O_CREAT)) {}

    void add(std::uint64_t number) {
        constexpr std::size_t buffered = 8192;
        buffer_.push_back(number);
        if (buffer_.size() == buffered) flush();
    }

    void flush() {
        file_.write(std::as_bytes(std::span(buffer_)));
        buffer_.clear();
    }

private:
    os::file file_;
    std::vector<std::uint64_t> buffer_;
};

/// The records of the source that gave no sample.
struct store_losses {
    std::uint64_t dropped = 0;
    std::uint64_t bad = 0;
};

/// What the parts of a store say about their samples, joined.
struct store_tables {
    shared_table<std::uint64_t> span_starts; ///< For each sample, and then the number of spans.
    shared_table<token_span> spans;
    shared_table<std::uint64_t> records;
    store_losses losses;
};

/// A finished store, as its manifest describes it.
class store_folder {
public:
    /// `given` is a store's folder, or a directory that holds one store.
    explicit store_folder(disk::path const& given) : path_(find_store(given)) {
        auto const name = path_ / "manifest";
        auto found = parse_manifest(disk::open(name).content(), name.native());
        if (!found) refuse("'", name.native(), "' is damaged");
        field_reader key(found->key);
        key.expect(store_kind);
        std::uint64_t const version = key.number("\n");
        if (!key)
            fail<cache_error>("token_store: '", path_.native(), "' is another kind of cache; give a store's folder()");
        if (version != store_version)
            fail<cache_error>("token_store: '", path_.native(), "' has format version ", version,
                              ", and this library reads up to ", store_version, "; upgrade it");
        manifest_ = std::move(*found);
    }

    disk::path const& path() const { return path_; }
    disk::path files() const { return path_ / "files"; }

    /// Checks the files' sizes, and under `verify` their checksums.
    void require_whole(bool verify) const {
        if (auto const seen = inspect(path_ / "manifest", files(), manifest_.key, verify, [] {}); !seen.is_whole())
            refuse(seen.fault);
    }

    std::uint64_t content_digest() const {
        digest all;
        for (auto const& file : manifest_.files) all.add(file.name).add(file.size).add(file.checksum);
        return all.value();
    }

    /// They have no times, so that a copy of the store has the same index.
    std::vector<file_info> megatron_files() const {
        std::vector<file_info> found;
        for (auto const& file : manifest_.files)
            if (!is_notes(file)) found.push_back({file.name, file.size, unknown_time});
        return found;
    }

    /// Writes the files of `store_tables`.
    void join_notes(disk::path const& staging) const {
        std::array const names{"span_starts", "spans", "records"};
        number_file starts(staging / names[0]);
        number_file spans(staging / names[1]);
        number_file records(staging / names[2]);
        store_losses losses;
        std::uint64_t span_count = 0;
        starts.add(0);
        for (auto const& file : manifest_.files) {
            if (!is_notes(file)) continue;
            auto const name = files() / file.name;
            os::mapping const notes(disk::open(name));
            auto rest = items_of<std::uint64_t>(notes.bytes());
            if (checksum_of(notes.bytes()) != file.checksum) refuse("'", name.native(), "' does not have its checksum");
            for (; rest.size() > 2 && rest[1] < rest.size() / 2; rest = rest.subspan(2 + 2 * rest[1])) {
                records.add(rest[0]);
                starts.add(span_count += rest[1]);
                for (std::uint64_t const number : rest.subspan(2, 2 * rest[1])) spans.add(number);
            }
            if (rest.size() != 2) refuse("'", name.native(), "' is damaged");
            losses = {losses.dropped + rest[0], losses.bad + rest[1]};
        }
        for (number_file* file : {&starts, &spans, &records}) file->flush();
        for (char const* name : names) checked_file::write_sums(staging / name);
        checked_file::write<store_losses>(staging / "losses", {&losses, 1});
    }

private:
    static bool is_notes(manifest::entry const& file) { return file.name.ends_with("/notes"); }

    template <class... Parts>
    [[noreturn]] static void refuse(Parts const&... why) {
        fail<cache_error>("token_store: ", why..., "; copy the store again, or make it again with verify set");
    }

    static disk::path find_store(disk::path const& given) {
        if (disk::is_present(given / "manifest")) return std::filesystem::canonical(given);
        std::vector<disk::path> stores;
        std::error_code unreadable;
        for (auto const& entry : std::filesystem::directory_iterator(given, unreadable))
            if (entry.path().filename().native().starts_with(store_kind)) stores.push_back(entry.path());
        if (unreadable) disk::report({"list", given.native(), unreadable.value()});
        if (stores.empty())
            fail<cache_error>("token_store: '", given.native(),
                              "' holds no finished store; call make_token_store first");
        std::ranges::sort(stores);
        if (stores.size() > 1)
            fail<cache_error>("token_store: '", given.native(), "' holds ", stores.size(),
                              " stores; give the folder of one, such as '", stores.front().native(), "'");
        return std::filesystem::canonical(stores.front());
    }

    disk::path path_;
    manifest manifest_;
};

inline store_tables map_store_tables(disk::path const& folder, std::uint64_t samples) {
    std::string const what = "token_store: the table of spans";
    auto const losses = checked_file::map<store_losses>(folder / "losses", what);
    store_tables all{checked_file::map<std::uint64_t>(folder / "span_starts", what),
                     checked_file::map<token_span>(folder / "spans", what),
                     checked_file::map<std::uint64_t>(folder / "records", what),
                     {}};
    if (losses.size() != 1 || all.records.size() != samples || all.span_starts.size() != samples + 1 ||
        all.span_starts[samples] != all.spans.size())
        refuse_damaged(what, message("in '", folder.native(), "'"));
    all.losses = losses[0];
    return all;
}

} // namespace dataparallel::detail
