#pragma once

// A shard's numbers in the index are:
//
// - the size that it unpacks to, or 0 if it is not compressed;
// - for each sample, and once more at the end: the stored bytes of the samples before, and where its description is;
// - the descriptions. Each has the number of members, an offset and a size for each, and then the key and the members'
//   names, each ended by a NUL.

#include <dataparallel/format/detail/names_text.hpp>
#include <dataparallel/format/detail/unpacker.hpp>
#include <dataparallel/records/indexed_files.hpp>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// One sample in the index.
class tar_description {
public:
    tar_description(indexed_files const& source, std::size_t file, std::uint64_t sample) {
        auto const rows = source.index_of(file, 1 + 2 * sample, 4);
        numbers_ = source.index_of(file, rows[1], rows[3] - rows[1]);
    }

    std::size_t members() const { return numbers_[0]; }
    byte_range place_of(std::size_t member) const { return {numbers_[1 + 2 * member], numbers_[2 + 2 * member]}; }

    /// For `take_name`, which gives the key first.
    std::string_view names() const { return as_text(std::as_bytes(numbers_.subspan(1 + 2 * members()))); }

    static std::string_view take_name(std::string_view& names) {
        auto const name = names.substr(0, names.find('\0'));
        names.remove_prefix(name.size() + 1);
        return name;
    }

private:
    std::span<std::uint64_t const> numbers_;
};

/// In lower case, as WebDataset has a member's name.
inline std::string tar_member_name(std::string_view suffix) {
    std::string name(suffix);
    for (char& letter : name)
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    return name;
}

/// Where the key ends in a path: at the first dot of its last part. Nothing for a file that belongs to no sample.
inline std::optional<std::size_t> tar_key_size(std::string_view path) {
    auto const folder = path.rfind('/') + 1;
    auto const name = path.substr(folder);
    auto const top = path.substr(0, path.find('/'));
    auto const dot = name.find('.');
    if (dot == 0 || dot == std::string_view::npos || name == "README.md" || name == "README.txt" ||
        (top.size() >= 4 && top.starts_with("__") && top.ends_with("__")))
        return std::nullopt;
    return folder + dot;
}

struct tar_scan_options {
    std::vector<std::string> members;
    std::uint64_t max_record_bytes = 0;
    std::uint64_t max_unpacked_bytes = 0;
};

/// Finds the samples of one shard. What is wrong with it is a `content_error`.
class tar_scan {
public:
    /// The options must outlive it.
    explicit tar_scan(tar_scan_options const& options) : options_(options) {}

    scan_result run(file_window& window) && {
        if (recognise_format(window.head()).kind != file_kind::compressed) {
            require_tar(window.head(), "");
            read_members(window);
            return result(0);
        }
        unpacker content(window);
        auto first = content.next();
        require_tar(as_text(first), about_content(as_text(first)));
        std::uint64_t unpacked = 0;
        byte_stream const counted = [&] {
            auto const some = first.empty() ? content.next() : std::exchange(first, {});
            unpacked += some.size();
            if (unpacked > options_.max_unpacked_bytes)
                refuse_unpacked_size(options_.max_unpacked_bytes, "unpack it to a .tar");
            return some;
        };
        read_members(counted);
        return result(unpacked);
    }

private:
    static constexpr std::uint64_t block_bytes = 512;

    struct member {
        std::string name;
        byte_range place;
    };

    struct sample {
        std::string key;
        std::vector<member> members = {}; // The chosen ones.
        std::uint64_t bytes = 0;
    };

    static void require_tar(std::string_view head, std::string_view subject) {
        bool const has_no_members = head.size() >= block_bytes && head.find_first_not_of('\0') == head.npos;
        auto const kind = recognise_format(head).kind;
        if (kind == file_kind::tar || has_no_members) return;
        if (kind == file_kind::text && !head.empty() && !subject.empty())
            fail<content_error>("is compressed text; read it with compressed_line_records");
        fail<content_error>(subject, why_not("a tar archive", head));
    }

    template <class Input>
    void read_members(Input& input) {
        auto const locale = fixed_locale::plain();
        archive_input tar;
        tar.support(::archive_read_support_format_tar);
        tar.set_option("read_concatenated_archives,!mac-ext"); // Or what follows the first end mark would be lost.
        tar.open(input);
        std::string path;
        std::uint64_t end = 0;
        while (::archive_entry* const entry = tar.next_entry()) {
            char const* const stored = ::archive_entry_pathname(entry);
            path = stored != nullptr ? stored : "";
            add(entry, path, tar.consumed());
            tar.set_place(message(" in its member '", path, "'"));
            tar.skip_data();
            tar.set_place(message(" after its member '", path, "'"));
            end = tar.consumed();
        }
        if (end != 0 && tar.consumed() < end + block_bytes)
            fail<content_error>("is cut after its member '", path, "', where no end mark follows; copy it again");
    }

    void add(::archive_entry* entry, std::string const& path, std::uint64_t offset) {
        char const* const target = ::archive_entry_hardlink(entry);
        auto const type = ::archive_entry_filetype(entry);
        auto const key_size = tar_key_size(path);
        if (target == nullptr && type != AE_IFREG && type != AE_IFLNK) return;
        auto const name = key_size ? tar_member_name(std::string_view(path).substr(*key_size + 1)) : "";
        bool const is_chosen =
            key_size && (options_.members.empty() || std::ranges::count(options_.members, name) != 0);

        std::optional<byte_range> place;
        if (target != nullptr) {
            if (auto const found = places_.find(target); found != places_.end()) place = found->second;
        } else if (type == AE_IFREG && ::archive_entry_sparse_count(entry) == 0) {
            place = {offset, static_cast<std::uint64_t>(::archive_entry_size(entry))};
        }
        if (place) places_[path] = *place;
        if (!key_size) return;
        if (is_chosen && !place)
            fail<content_error>("has the member '", path,
                                "' as a link or a sparse file; write the archive with "
                                "--dereference and without --sparse");

        auto const [number, is_new] = numbers_.emplace(path.substr(0, *key_size), samples_.size());
        if (is_new) samples_.push_back({number->first});
        if (names_.size() <= 16) names_.insert(name);
        if (is_chosen && place) add_member(samples_[number->second], {name, *place}, path);
    }

    void add_member(sample& to, member added, std::string const& path) const {
        constexpr std::size_t max_members = 1 << 16;
        if (std::ranges::find(to.members, added.name, &member::name) != to.members.end())
            fail<content_error>("has the member '", path, "' twice; give each sample of a shard its own key");
        if (to.members.size() == max_members)
            fail<content_error>("has the sample '", to.key, "' with more than ", max_members,
                                " members; a key ends at the first dot, so rename the files");
        if (added.place.size > options_.max_record_bytes - to.bytes)
            fail<content_error>("has the member '", path, "', with which its sample is over the limit of ",
                                options_.max_record_bytes, " bytes; raise max_record_bytes if that is right");
        to.bytes += added.place.size;
        to.members.push_back(std::move(added));
    }

    scan_result result(std::uint64_t unpacked) const {
        if (!samples_.empty() && std::ranges::all_of(samples_, [](sample const& one) { return one.members.empty(); }))
            fail<content_error>("has none of the members ", names_text(options_.members), "; it has ",
                                names_text(names_));
        std::vector<std::uint64_t> numbers(1 + 2 * (samples_.size() + 1));
        numbers[0] = unpacked;
        numbers[2] = numbers.size();
        for (std::size_t row = 3; sample const& one : samples_) {
            std::uint64_t stored = numbers[row - 2];
            std::string names = one.key + '\0';
            numbers.push_back(one.members.size());
            for (auto const& [name, place] : one.members) {
                numbers.insert(numbers.end(), {place.offset, place.size});
                names += name + '\0';
                stored += (1 + ceil_div(place.size, block_bytes)) * block_bytes;
            }
            auto const text = numbers.size();
            numbers.resize(text + ceil_div(names.size(), sizeof(std::uint64_t)));
            std::memcpy(&numbers[text], names.data(), names.size());
            numbers[row++] = stored;
            numbers[row++] = numbers.size();
        }
        return {samples_.size(), std::move(numbers)};
    }

    tar_scan_options const& options_;
    std::vector<sample> samples_;
    std::unordered_map<std::string, std::size_t> numbers_; // Of the samples, by key.
    std::unordered_map<std::string, byte_range> places_;   // By path, for hard links.
    std::set<std::string> names_;                          // Some of the members', for a message.
};

} // namespace dataparallel::detail
