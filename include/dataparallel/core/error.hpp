#pragma once

#include <dataparallel/core/version.hpp>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace dataparallel {

// Default visibility lets one shared library catch what another throws, even under -fvisibility=hidden.

/// The base of everything that the library throws. A message gives the value at fault and, if there is one, the remedy.
struct [[gnu::visibility("default")]] error : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// An option or an argument is wrong, whatever the data.
struct [[gnu::visibility("default")]] config_error : error {
    using error::error;
};

/// The data is at fault: a length, an index, a record or a file's content.
struct [[gnu::visibility("default")]] data_error : error {
    using error::error;
};

/// A checkpoint is damaged or belongs to another plan.
struct [[gnu::visibility("default")]] checkpoint_error : error {
    using error::error;
};

/// A collective failed: a rank died, left, was late, disagreed or threw.
struct [[gnu::visibility("default")]] comm_error : error {
    using error::error;
};

/// A file could not be listed, read or written.
struct [[gnu::visibility("default")]] storage_error : error {
    using error::error;
};

/// The storage answered, and has no such file or folder.
struct [[gnu::visibility("default")]] missing_file_error : storage_error {
    using storage_error::storage_error;
};

/// A cache could not be built, opened or filled.
struct [[gnu::visibility("default")]] cache_error : error {
    using error::error;
};

namespace detail {

inline void append(std::string& text, char const* part) { text += part; }

template <class Part>
void append(std::string& text, Part const& part) {
    if constexpr (std::is_convertible_v<Part const&, std::string_view>)
        text += std::string_view(part);
    else if constexpr (std::is_same_v<Part, char>)
        text += part;
    else if constexpr (std::is_arithmetic_v<Part>)
        text += std::to_string(part);
    else
        text += std::to_string(static_cast<std::uint64_t>(part));
}

/// Joins strings, integers and counts.
template <class... Parts>
std::string message(Parts const&... parts) {
    std::string text;
    (detail::append(text, parts), ...);
    return text;
}

/// Throws a `message` out of line, so that a check costs its caller only a branch.
template <class Error, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Parts const&... parts) {
    std::string text;
    (detail::append(text, parts), ...);
    throw Error(text);
}

} // namespace detail
} // namespace dataparallel
