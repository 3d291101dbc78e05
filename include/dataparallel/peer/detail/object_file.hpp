#pragma once

// One object on disk: its content, a sum for each block, its name, and a trailer. docs/peer-cache.md has the format.

#include <dataparallel/os/atomic_write.hpp>
#include <dataparallel/peer/detail/blocks.hpp>
#include <dataparallel/peer/detail/file.hpp>
#include <dataparallel/peer/detail/object_key.hpp>

namespace dataparallel::detail::peer {

inline constexpr std::string_view object_suffix = ".object";
inline constexpr std::string_view partial_suffix = ".partial";
inline constexpr std::string_view plain_suffix = ".plain";

/// A whole object keeps the first version, so that release 1.0 can use a folder again, with what was published there.
inline std::uint64_t format_version_for(std::string_view key) { return part_in(key) == part::whole ? 1 : 2; }

/// It ends as the name does, since some libraries go by that, if the ending is a few letters and digits.
inline std::string plain_suffix_for(std::string_view name) {
    constexpr std::string_view harmless = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    constexpr std::size_t longest = 16;
    std::size_t const dot = name.find_last_not_of(harmless);
    bool const has_ending = dot != std::string_view::npos && name[dot] == '.' && name.size() - dot <= longest;
    return std::string(plain_suffix).append(has_ending ? name.substr(dot) : "");
}

/// What a file's trailer says.
struct object_facts {
    std::uint64_t stamp = 0; ///< Random. It names the file, so an object's name never becomes a path.
    std::uint64_t size = 0;
    std::uint64_t source_size = 0; ///< Of the whole file. A replica has the stamp of the published object here.
    std::int64_t modified = 0;     ///< In the source, or when it was published.
    std::uint64_t key = 0;         ///< A digest of what names the source and the decoder.
    std::uint64_t published = 0;
};

struct object : object_facts {
    std::string name;           ///< Its key.
    std::uint64_t sequence = 0; ///< Orders what a node has published in this job. It is 0 for an earlier job's.

    std::uint64_t version() const { return version_of(name, source_size, modified); }
};

struct object_trailer {
    object_facts facts;
    std::uint64_t name_size = 0;
    std::uint64_t version = 0;
    std::uint64_t sum = 0;

    std::uint64_t sum_with(std::string_view name) const {
        return checksum_of(std::as_bytes(std::span(this, 1)).first(sizeof *this - sizeof sum)) ^ checksum_of(name);
    }
};

/// `folder` is empty or ends in a slash.
inline std::string object_path(std::string_view folder, std::uint64_t stamp, std::string_view suffix = object_suffix) {
    std::string path;
    path.reserve(folder.size() + 2 * sizeof stamp + suffix.size());
    path.append(folder).append(to_hex(stamp)).append(suffix);
    return path;
}

inline std::uint64_t file_size_of(std::uint64_t size, std::uint64_t name_size) {
    return size + blocks_in(size) * sizeof(std::uint64_t) + name_size + sizeof(object_trailer);
}

/// Reads the trailer alone. Blocks are verified when they are read.
inline object describe_object(std::string const& path) {
    auto const in = open_file(path, O_RDONLY);
    std::uint64_t const size = in.size();
    object_trailer trailer;
    if (size < sizeof trailer) report_damage(in, "is cut short");
    read_exactly(in, size - sizeof trailer, std::as_writable_bytes(std::span(&trailer, 1)));
    if (trailer.name_size > max_key_size || trailer.facts.size > size ||
        file_size_of(trailer.facts.size, trailer.name_size) != size)
        report_damage(in, "has the wrong size");
    std::string name(trailer.name_size, '\0');
    read_exactly(in, size - sizeof trailer - name.size(), std::as_writable_bytes(std::span(name)));
    if (trailer.sum != trailer.sum_with(name) || trailer.version != format_version_for(name) ||
        !path.ends_with(object_path("/", trailer.facts.stamp)))
        report_damage(in, "has a damaged trailer");
    return {trailer.facts, std::move(name)};
}

class object_reader {
public:
    object_reader(os::file const& folder, std::uint64_t stamp, std::uint64_t size)
        : in_(open_within(folder, object_path("", stamp))), stamp_(stamp), size_(size) {}

    /// They follow the content, so a file that has them is not cut short.
    std::vector<std::uint64_t> sums(block_range const& range) const {
        std::vector<std::uint64_t> found(range.blocks);
        read_exactly(in_, size_ + range.first * sizeof(std::uint64_t), bytes_in(found));
        return found;
    }

    void read(std::uint64_t offset, std::span<std::byte> out) const {
        block_range const range(size_, offset, out.size());
        std::uint64_t at = range.begin;
        auto const next = [&](std::span<std::byte> piece) {
            read_exactly(in_, std::exchange(at, at + piece.size()), piece);
        };
        if (!take_blocks(range, sums(range), stamp_, out, next)) report_damage(in_, "fails its checksum");
    }

    /// Verifying takes about as long as a copy from memory, so it is skipped for a file that still has the
    /// `status_digest` with which it was known to be right. Returns the one with which it is now known to be, or 0.
    std::uint64_t read_unless_verified(std::uint64_t offset, std::span<std::byte> out,
                                       std::uint64_t verified_as) const {
        if (verified_as != 0) {
            read_exactly(in_, offset, out);
            if (status_digest(in_) == verified_as) return verified_as;
        }
        std::uint64_t const before = out.size() == size_ ? status_digest(in_) : 0;
        read(offset, out);
        return before;
    }

    int descriptor() const { return in_.number(); }

private:
    os::file in_;
    std::uint64_t stamp_;
    std::uint64_t size_;
};

/// Writes under a temporary name, and removes the file unless it is finished.
class object_writer {
public:
    object_writer(std::string const& folder, object const& what)
        : what_(what),
          target_(object_path(folder, what.stamp)),
          partial_(object_path(folder, what.stamp, partial_suffix), report_disk, O_EXCL | plain_file, owner_only) {}

    /// So that a full disk shows before the source is read.
    void allocate() const { out_.allocate(file_size_of(what_.size, what_.name.size())); }

    /// Every piece but the last is a whole number of blocks.
    void append(std::span<std::byte const> piece) {
        add_sums(sums_, piece, what_.stamp);
        out_.write(piece);
    }

    /// Returns the file's `status_digest`.
    std::uint64_t finish(bool durable) {
        object_trailer trailer{
            .facts = what_, .name_size = what_.name.size(), .version = format_version_for(what_.name)};
        trailer.sum = trailer.sum_with(what_.name);
        out_.write(bytes_in(sums_));
        out_.write(std::as_bytes(std::span(what_.name)));
        out_.write(std::as_bytes(std::span(&trailer, 1)));
        backdate(out_);
        partial_.publish(target_, durable ? os::durability::synced : os::durability::unsynced);
        return status_digest(out_);
    }

private:
    object const& what_;
    std::string target_;
    os::atomic_write partial_;
    os::file const& out_ = partial_.out();
    std::vector<std::uint64_t> sums_;
};

} // namespace dataparallel::detail::peer
