#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/plan/checkpoint.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <string_view>

namespace dataparallel {
namespace detail {

inline constexpr std::string_view checkpoint_magic = "dataparallel-checkpoint";
inline constexpr std::uint64_t checkpoint_version = 1;

struct checkpoint_field {
    std::string_view name;
    std::uint64_t checkpoint::* value;
    int base;
};

inline constexpr std::array<checkpoint_field, 7> checkpoint_fields{{{"epoch", &checkpoint::epoch, 10},
                                                                    {"step", &checkpoint::step, 10},
                                                                    {"size", &checkpoint::size, 10},
                                                                    {"order", &checkpoint::order_digest, 16},
                                                                    {"lengths", &checkpoint::lengths_digest, 16},
                                                                    {"options", &checkpoint::options_digest, 16},
                                                                    {"data", &checkpoint::data_digest, 16}}};

inline std::uint64_t check_digest(checkpoint const& at) {
    digest sum;
    for (checkpoint_field const& field : checkpoint_fields) sum.add(at.*field.value);
    return sum.value();
}

/// Reads words that white space separates.
class checkpoint_reader {
public:
    /// `who` starts every message.
    checkpoint_reader(std::string_view text, std::string_view who) : rest_(text), who_(who) {
        if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
    }

    void open(std::string_view magic, std::uint64_t known_version) {
        if (std::string_view const first = word(); first != magic) {
            if (magic.starts_with(first)) refuse("cut short", " in its first word");
            fail<checkpoint_error>(who_, ": the text does not start with '", magic, "'; pass what to_string returned");
        }
        if (std::uint64_t const version = field("version", 10); version != known_version)
            fail<checkpoint_error>(who_, ": the format version is ", version, " but this library reads ", known_version,
                                   "; use the dataparallel that wrote it, or a later one");
    }

    /// Reads `name=number`; a digest has exactly 16 digits.
    std::uint64_t field(std::string_view name, int base) {
        std::string_view const text = word();
        std::string_view const digits = text.substr(std::min(text.size(), name.size() + 1));
        std::uint64_t value = 0;
        auto const [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
        if (!text.starts_with(message(name, '=')) || problem != std::errc() || end != digits.data() + digits.size() ||
            (base == 16 && digits.size() != 16))
            refuse(rest_.empty() ? "cut short" : "damaged", message(" at the field '", name, "'"));
        return value;
    }

    void close(std::uint64_t checksum) {
        if (field("check", 16) != checksum) refuse("damaged", ": its checksum does not match");
        if (!word().empty()) refuse("damaged", ": more follows its checksum");
    }

private:
    std::string_view word() {
        constexpr std::string_view space = " \t\r\n";
        rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(space)));
        std::string_view const found = rest_.substr(0, rest_.find_first_of(space));
        rest_.remove_prefix(found.size());
        return found;
    }

    [[noreturn]] void refuse(std::string_view fault, std::string_view where) const {
        fail<checkpoint_error>(who_, ": the text is ", fault, where, "; use an earlier checkpoint");
    }

    std::string_view rest_;
    std::string_view who_;
};

} // namespace detail

/// One line of ASCII text, to be stored with the model.
inline std::string to_string(checkpoint const& at) {
    std::string text = detail::message(detail::checkpoint_magic, " version=", detail::checkpoint_version);
    for (auto const& [name, value, base] : detail::checkpoint_fields)
        text += detail::message(' ', name, '=', base == 10 ? std::to_string(at.*value) : detail::to_hex(at.*value));
    return text + " check=" + detail::to_hex(detail::check_digest(at));
}

/// Throws `checkpoint_error` if the text is damaged, cut short or of a later version.
inline checkpoint parse_checkpoint(std::string_view text) {
    detail::checkpoint_reader reader(text, "parse_checkpoint");
    reader.open(detail::checkpoint_magic, detail::checkpoint_version);
    checkpoint at;
    for (auto const& [name, value, base] : detail::checkpoint_fields) at.*value = reader.field(name, base);
    reader.close(detail::check_digest(at));
    return at;
}

} // namespace dataparallel
