#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace dataparallel::detail {

/// Takes the fields of our stored texts from the front. After the first that is not there, it is false.
class field_reader {
public:
    explicit field_reader(std::string_view text) : rest_(text) {}
    explicit operator bool() const { return good_; }
    std::string_view rest() const { return rest_; }

    bool accept(std::string_view text) {
        if (!good_ || !rest_.starts_with(text)) return false;
        rest_.remove_prefix(text.size());
        return true;
    }
    void expect(std::string_view text) { good_ = accept(text); }

    std::uint64_t number(std::string_view followed_by = {}, int base = 10) {
        std::uint64_t value = 0;
        auto const [end, failure] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value, base);
        good_ = good_ && failure == std::errc{};
        rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
        expect(followed_by);
        return value;
    }

    /// A length, a space, that many bytes and a line end.
    std::string_view counted_text() {
        std::uint64_t const length = number(" ");
        std::string_view const text = rest_.substr(0, length);
        expect(text);
        expect("\n");
        return text;
    }

    /// The next run of bytes between white space; empty at the end.
    std::string_view word() {
        constexpr std::string_view space = " \t\r\n";
        rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(space)));
        std::string_view const found = rest_.substr(0, rest_.find_first_of(space));
        rest_.remove_prefix(found.size());
        return found;
    }

private:
    std::string_view rest_;
    bool good_ = true;
};

} // namespace dataparallel::detail
