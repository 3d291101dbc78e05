#pragma once

// Needs the CMake component `cache`.

#include <dataparallel/cache/detail/names.hpp>
#include <dataparallel/core/count.hpp>
#include <dataparallel/core/detail/digest.hpp>

#include <algorithm>
#include <bit>
#include <concepts>
#include <filesystem>
#include <string>
#include <vector>

namespace dataparallel {

/// Makes a key for `build_once` out of all that a build depends on. The order of the calls matters.
class cache_key {
public:
    /// `name` says what is built. Put a version in it, and raise that when the builder's code changes.
    explicit cache_key(std::string_view name) : name_(name) {}

    /// An option: text, a number, a flag or an enum.
    template <class T>
        requires std::convertible_to<T const&, std::string_view> || std::is_arithmetic_v<T> || std::is_enum_v<T> ||
                 std::same_as<T, count>
    cache_key& add(std::string_view option, T const& value) {
        digest_.add(option);
        if constexpr (std::convertible_to<T const&, std::string_view>)
            digest_.add("text").add(std::string_view(value));
        else if constexpr (std::is_floating_point_v<T>)
            digest_.add("real").add(std::bit_cast<std::uint64_t>(static_cast<double>(value)));
        else
            digest_.add("whole").add(static_cast<std::uint64_t>(value));
        return *this;
    }

    /// An input file, or all files below a folder, by their bytes, which are read now. Where it lies does not matter.
    /// Caches below the folder are left out, or each build would change the key of the next.
    cache_key& add_content(std::filesystem::path const& input) {
        return add_files("content", input, [&](auto const& file) {
            digest_.add(detail::disk::content_checksum(detail::disk::open(file)));
        });
    }

    /// As `add_content`, by size and time of change. It reads nothing, but copies on different nodes agree only if
    /// copying kept their times.
    cache_key& add_stamp(std::filesystem::path const& input) {
        return add_files("stamp", input, [&](auto const& file) {
            struct ::stat status{};
            if (::stat(file.c_str(), &status) != 0) detail::disk::report({"find", file.native()});
            for (std::int64_t const field : {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec})
                digest_.add(static_cast<std::uint64_t>(field));
        });
    }

    /// The text for `build_once_options::key`.
    std::string str() const { return detail::message(name_, '\n', detail::to_hex(digest_.value())); }
    operator std::string() const { return str(); }

private:
    template <class AddFile>
    cache_key& add_files(std::string_view how, std::filesystem::path const& input, AddFile add_file) try {
        namespace fs = std::filesystem;
        std::vector<std::string> names;
        if (!fs::is_directory(input)) {
            names.emplace_back();
        } else {
            bool has_caches = false;
            for (fs::recursive_directory_iterator at(input, fs::directory_options::follow_directory_symlink);
                 at != fs::recursive_directory_iterator(); ++at) {
                if (detail::is_cache_entry(at->path())) {
                    has_caches = true;
                    at.disable_recursion_pending();
                } else if (at->is_regular_file()) {
                    names.push_back(at->path().lexically_relative(input).string());
                }
            }
            if (has_caches && names.empty())
                detail::fail<cache_error>("'", input.string(), "' holds only caches, which a key leaves out; give ",
                                          "the folder that build_once returned");
        }
        std::ranges::sort(names);
        digest_.add(how).add(names.size());
        for (auto const& name : names) {
            digest_.add(name);
            add_file(name.empty() ? input : input / name);
        }
        return *this;
    } catch (std::runtime_error const& failure) {
        detail::fail<cache_error>("cache_key: ", failure.what());
    }

    std::string name_;
    detail::digest digest_;
};

} // namespace dataparallel
