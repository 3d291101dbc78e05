#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/core/detail/field_reader.hpp>
#include <dataparallel/plan/checkpoint.hpp>

#include <array>
#include <memory>
#include <string>
#include <string_view>

namespace dataparallel {
namespace detail {

inline constexpr std::string_view checkpoint_magic = "dataparallel-checkpoint";
inline constexpr std::uint64_t checkpoint_version = 2;

struct checkpoint_field {
    using member = std::uint64_t checkpoint::*; // Written out in a declaration, it makes nvcc's host compiler warn.

    std::string_view name;
    member value;
    int base;
};

inline constexpr std::array<checkpoint_field, 7> checkpoint_fields{{{"epoch", &checkpoint::epoch, 10},
                                                                    {"step", &checkpoint::step, 10},
                                                                    {"size", &checkpoint::size, 10},
                                                                    {"order", &checkpoint::order_digest, 16},
                                                                    {"lengths", &checkpoint::lengths_digest, 16},
                                                                    {"options", &checkpoint::options_digest, 16},
                                                                    {"data", &checkpoint::data_digest, 16}}};

/// Reads words that white space separates.
class checkpoint_reader {
public:
    /// `who` starts every message.
    checkpoint_reader(std::string_view text, std::string_view who) : text_(text), who_(who) {
        text_.accept("\xEF\xBB\xBF");
    }

    /// Returns the version, which is from 1 to `known_version`.
    std::uint64_t open(std::string_view magic, std::uint64_t known_version) {
        if (std::string_view const first = text_.word(); first != magic) {
            if (magic.starts_with(first)) refuse("cut short", " in its first word");
            fail<checkpoint_error>(who_, ": the text does not start with '", magic, "'; pass what to_string returned");
        }
        std::uint64_t const version = field("version", 10);
        if (version == 0 || version > known_version)
            fail<checkpoint_error>(who_, ": the format version is ", version, " but this library reads ", known_version,
                                   "; use the dataparallel that wrote it, or a later one");
        return version;
    }

    /// Reads `name=number`; a digest has exactly 16 digits.
    std::uint64_t field(std::string_view name, int base) {
        field_reader word(text_.word());
        word.expect(message(name, '='));
        std::size_t const digits = word.rest().size();
        std::uint64_t const value = word.number({}, base);
        if (!word || !word.rest().empty() || (base == 16 && digits != 16)) refuse_field(name);
        return value;
    }

    /// Reads `name=` and what follows it up to white space.
    std::string_view text_field(std::string_view name) {
        field_reader word(text_.word());
        word.expect(message(name, '='));
        if (!word || text_.rest().empty()) refuse_field(name);
        return word.rest();
    }

    [[noreturn]] void refuse_field(std::string_view name) const {
        refuse(text_.rest().empty() ? "cut short" : "damaged", message(" at the field '", name, "'"));
    }

    void close(std::uint64_t checksum) {
        if (field("check", 16) != checksum) refuse("damaged", ": its checksum does not match");
        if (!text_.word().empty()) refuse("damaged", ": more follows its checksum");
    }

private:
    [[noreturn]] void refuse(std::string_view fault, std::string_view where) const {
        fail<checkpoint_error>(who_, ": the text is ", fault, where, "; use an earlier checkpoint");
    }

    field_reader text_;
    std::string_view who_;
};

inline constexpr std::string_view no_history = "none";

inline std::uint64_t check_digest(checkpoint const& at) {
    digest sum;
    for (checkpoint_field const& field : checkpoint_fields) sum.add(at.*field.value);
    if (at.history.is_empty()) return sum.value();
    done_steps const& done = at.history.done;
    sum.add(done.steps).add(done.order).add(done.lengths).add(done.sizes);
    for (step_range const gap : at.history.skipped) sum.add(gap.first).add(gap.end);
    return sum.add(at.history.run_digest()).value();
}

inline void append_history(std::string& text, checkpoint_history const& history) {
    done_steps const& done = history.done;
    text += message(" done=", done.steps, " done-order=", to_hex(done.order), " done-lengths=", to_hex(done.lengths),
                    " done-sizes=", to_hex(done.sizes), " skips=", history.skipped.size());
    for (step_range const gap : history.skipped) text += message(" first=", gap.first, " end=", gap.end);
    text.append(" history=").append(history.run ? history.run->text : no_history);
    if (history.run) text += " history-check=" + to_hex(history.run->digest);
}

inline checkpoint_history read_history(checkpoint_reader& reader) {
    checkpoint_history history;
    history.done = {reader.field("done", 10), reader.field("done-order", 16), reader.field("done-lengths", 16),
                    reader.field("done-sizes", 16)};
    for (std::uint64_t left = reader.field("skips", 10); left != 0; --left) {
        step_range const gap{reader.field("first", 10), reader.field("end", 10)};
        if (gap.first >= gap.end || (!history.skipped.empty() && gap.first <= history.skipped.back().end))
            reader.refuse_field("first");
        history.skipped.push_back(gap);
    }
    if (std::string_view const text = reader.text_field("history"); text != no_history) {
        history.run = std::make_shared<run_record const>(std::string(text));
        if (reader.field("history-check", 16) != history.run->digest) reader.refuse_field("history");
    }
    return history;
}

} // namespace detail

/// One line of ASCII text, to be stored with the model.
inline std::string to_string(checkpoint const& given) {
    checkpoint at = given;
    if (at.history.skips_in_another(at.epoch)) at.history.skipped.clear();
    std::string text =
        detail::message(detail::checkpoint_magic, " version=", at.history.is_empty() ? 1 : detail::checkpoint_version);
    for (auto const& [name, value, base] : detail::checkpoint_fields)
        text += detail::message(' ', name, '=', base == 10 ? std::to_string(at.*value) : detail::to_hex(at.*value));
    if (!at.history.is_empty()) detail::append_history(text, at.history);
    return text += " check=" + detail::to_hex(detail::check_digest(at));
}

/// Throws `checkpoint_error` if the text is damaged, cut short or of a later version.
inline checkpoint parse_checkpoint(std::string_view text) {
    detail::checkpoint_reader reader(text, "parse_checkpoint");
    std::uint64_t const version = reader.open(detail::checkpoint_magic, detail::checkpoint_version);
    checkpoint at;
    for (auto const& [name, value, base] : detail::checkpoint_fields) at.*value = reader.field(name, base);
    if (version > 1) at.history = detail::read_history(reader);
    at.history.epoch = at.epoch;
    reader.close(detail::check_digest(at));
    return at;
}

} // namespace dataparallel
