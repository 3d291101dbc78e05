#pragma once

// The files of a token store. docs/tokens.md gives their layout.

#include <dataparallel/cache/build_once.hpp>
#include <dataparallel/cache/detail/checked_file.hpp>
#include <dataparallel/core/detail/arithmetic.hpp>
#include <dataparallel/core/token_span.hpp>
#include <dataparallel/storage/detail/as_listed.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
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

    void add(std::span<std::uint64_t const> numbers) {
        for (std::uint64_t const number : numbers) add(number);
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

struct sample_note {
    std::uint64_t record = 0;
    std::span<std::uint64_t const> spans; ///< The first token and the size of each.
    std::span<std::uint64_t const> sequences;
};

/// Visits the samples in a part's file `notes`. It gives nothing if that is damaged.
template <class Visit>
std::optional<store_losses> read_store_notes(std::span<std::uint64_t const> rest, Visit visit) {
    while (rest.size() >= 3 && 3 + uint128{rest[1]} * 2 + rest[2] <= rest.size()) {
        sample_note const note{rest[0], rest.subspan(3, 2 * rest[1]), rest.subspan(3 + 2 * rest[1], rest[2])};
        visit(note);
        rest = rest.subspan(3 + note.spans.size() + note.sequences.size());
    }
    if (rest.size() != 2) return std::nullopt;
    return store_losses{rest[0], rest[1]};
}

/// Lists that lie end to end.
template <class T>
struct mapped_lists {
    shared_table<std::uint64_t> starts; ///< Of each list, and then the number of items.
    shared_table<T> items;

    bool has_lists(std::uint64_t lists) const { return starts.size() == lists + 1 && starts[lists] == items.size(); }

    std::span<T const> operator()(index list) const {
        auto const bounds = starts.checked(list, 2);
        return items.checked(bounds[0], bounds[1] - bounds[0]);
    }

    /// Loads a byte of the start, middle and end of each, in a loop so short that the misses of many lists overlap.
    /// A processor would drop most such requests if they were only hints.
    void prefetch(std::span<index const> lists) const {
        auto const bounds = starts.unchecked();
        auto const all = items.unchecked();
        for (index const list : lists) {
            std::uint64_t const first = bounds[list];
            std::uint64_t const end = bounds[list + 1];
            if (first >= end || end > all.size()) continue;
            auto const load = [&](std::uint64_t k) -> char { return *reinterpret_cast<char const volatile*>(&all[k]); };
            load(first);
            load((first + end) / 2);
            load(end - 1);
        }
    }
};

/// What the parts of a store say about their samples, joined.
struct store_tables {
    shared_table<std::uint64_t> records;
    mapped_lists<token_span> spans;
    mapped_lists<std::uint64_t> sequences;
    store_losses losses = {};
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
        std::array const names{"records", "span_starts", "spans", "sequence_starts", "sequences"};
        std::vector<number_file> out;
        out.reserve(names.size());
        for (char const* name : names) out.emplace_back(staging / name);
        std::uint64_t spans = 0;
        std::uint64_t sequences = 0;
        out[1].add(spans);
        out[3].add(sequences);
        store_losses losses;
        for (auto const& file : manifest_.files) {
            if (!is_notes(file)) continue;
            auto const name = files() / file.name;
            os::mapping const notes(disk::open(name));
            if (checksum_of(notes.bytes()) != file.checksum) refuse("'", name.native(), "' does not have its checksum");
            auto const own = read_store_notes(items_of<std::uint64_t>(notes.bytes()), [&](sample_note const& note) {
                out[0].add(note.record);
                out[1].add(spans += note.spans.size() / 2);
                out[2].add(note.spans);
                out[3].add(sequences += note.sequences.size());
                out[4].add(note.sequences);
            });
            if (!own) refuse("'", name.native(), "' is damaged");
            losses = {losses.dropped + own->dropped, losses.bad + own->bad};
        }
        for (number_file& file : out) file.flush();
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
    std::string const what = "token_store: the index";
    auto const numbers = [&](char const* name) { return checked_file::map<std::uint64_t>(folder / name, what); };
    auto const losses = checked_file::map<store_losses>(folder / "losses", what);
    store_tables all{.records = numbers("records"),
                     .spans = {numbers("span_starts"), numbers("spans").as<token_span>()},
                     .sequences = {numbers("sequence_starts"), numbers("sequences")}};
    if (losses.size() != 1 || all.records.size() != samples || !all.spans.has_lists(samples) ||
        !all.sequences.has_lists(samples))
        refuse_damaged(what, message("in '", folder.native(), "'"));
    all.losses = losses[0];
    return all;
}

} // namespace dataparallel::detail
