#pragma once

#include <dataparallel/comm/detail/wire.hpp>

#include <algorithm>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

namespace dataparallel::detail {

template <class Archive, class T>
void visit_members(Archive& archive, T& value) {
    if constexpr (has_member_serialize<T>)
        value.serialize(archive);
    else if constexpr (has_free_serialize<T>)
        serialize(archive, value);
    else if constexpr (std::same_as<std::remove_const_t<T>, std::monostate>)
        archive();
    else if constexpr (std::ranges::range<T>)
        for (auto& element : value) archive(element);
    else
        std::apply(archive, value);
}

template <travels T>
std::string encode(T const& value);

/// Equal values give equal bytes. Every element takes a byte or more, so a reader can bound any length.
class object_writer {
public:
    template <travels... T>
    void operator()(T const&... values) {
        (write(values), ...);
    }

    template <class... T>
        requires(!(travels<T> && ...))
    void operator()(T const&... /*values*/) {
        (require_travels<T>(), ...);
    }

    std::string bytes;

private:
    template <class T>
    void write(T const& value) {
        constexpr wire kind = wire_of<T>();
        if constexpr (kind == wire::raw || kind == wire::flag) {
            bytes.append(reinterpret_cast<char const*>(&value), sizeof value);
        } else if constexpr (kind == wire::count) {
            write(value.value());
        } else if constexpr (kind == wire::duration) {
            write(value.count());
        } else if constexpr (kind == wire::path) {
            write(value.native());
        } else if constexpr (kind == wire::optional) {
            write(value.has_value());
            if (value) write(*value);
        } else if constexpr (kind == wire::variant) {
            if (value.valueless_by_exception()) fail<config_error>("a variant has lost its value; assign one");
            write(static_cast<std::uint32_t>(value.index()));
            std::visit([this](auto const& held) { this->write(held); }, value);
        } else if constexpr (kind == wire::own || kind == wire::tuple) {
            std::size_t const before = bytes.size();
            visit_members(*this, const_cast<T&>(value)); // one `serialize` serves both directions
            if (bytes.size() == before) write(false);
        } else {
            write(static_cast<std::uint64_t>(std::ranges::distance(value)));
            write_elements(value);
        }
    }

    template <class Range>
    void write_elements(Range const& range) {
        if constexpr (raw_range<Range>) {
            bytes.append(reinterpret_cast<char const*>(std::ranges::data(range)),
                         std::ranges::size(range) * sizeof(element_t<Range>));
        } else if constexpr (wire_of<Range>() == wire::unordered) {
            std::vector<std::string> sorted;
            sorted.reserve(static_cast<std::size_t>(std::ranges::distance(range)));
            for (auto const& element : range) sorted.push_back(encode<element_t<Range>>(element));
            std::ranges::sort(sorted);
            for (auto const& element : sorted) bytes += element;
        } else {
            for (auto const& element : range) write<element_t<Range>>(element);
        }
    }
};

/// Stands for the sender of bytes that came from no rank.
inline constexpr int no_sender = -1;

/// Trusts nothing in a message: it never reads past the end, or allocates for a length that the message cannot hold.
class object_reader {
public:
    object_reader(std::string_view bytes, int sender) : rest_(bytes), sender_(sender) {}

    template <travels... T>
    void operator()(T&... values) {
        (read(values), ...);
    }

    template <class... T>
        requires(!(travels<T> && ...))
    void operator()(T const&... /*values*/) {
        (require_travels<T>(), ...);
    }

    bool has_ended() const { return rest_.empty(); }

    void expect_end() const {
        if (!rest_.empty()) refuse(message(rest_.size(), " bytes are left over"));
    }

    std::string_view take(std::size_t bytes) {
        if (bytes > rest_.size()) refuse("it ends too early");
        std::string_view const taken = rest_.substr(0, bytes);
        rest_.remove_prefix(bytes);
        return taken;
    }

    [[noreturn]] void refuse(std::string const& why) const {
        if (sender_ == no_sender) fail<data_error>("from_bytes: the object is corrupt or of another type: ", why);
        fail<comm_error>("the message from rank ", sender_, " is corrupt or of another type: ", why);
    }

private:
    template <class T>
    T next() {
        T value{};
        read(value);
        return value;
    }

    template <class T>
    void read(T& value) {
        constexpr wire kind = wire_of<T>();
        if constexpr (kind == wire::raw) {
            take(&value, sizeof value);
        } else if constexpr (kind == wire::flag) {
            auto const byte = next<std::uint8_t>();
            if (byte > 1) refuse(message("a flag is ", +byte));
            value = byte == 1;
        } else if constexpr (kind == wire::count) {
            value = next<std::uint64_t>();
        } else if constexpr (kind == wire::duration) {
            value = T(next<typename T::rep>());
        } else if constexpr (kind == wire::path) {
            value = T(next<typename T::string_type>());
        } else if constexpr (kind == wire::optional) {
            value.reset();
            if (next<bool>()) value = next<typename T::value_type>();
        } else if constexpr (kind == wire::variant) {
            read_alternative(value, next<std::uint32_t>(), std::make_index_sequence<std::variant_size_v<T>>());
        } else if constexpr (kind == wire::own || kind == wire::tuple) {
            std::size_t const before = rest_.size();
            visit_members(*this, value);
            if (rest_.size() == before) next<bool>();
        } else {
            read_elements(value, next<std::uint64_t>());
        }
    }

    template <class Variant, std::size_t... I>
    void read_alternative(Variant& value, std::size_t held, std::index_sequence<I...>) {
        if (held >= sizeof...(I)) refuse(message("a variant of ", sizeof...(I), " types holds number ", held));
        ((held == I ? read(value.template emplace<I>()) : void()), ...);
    }

    template <class Range>
    void read_elements(Range& range, std::uint64_t length) {
        constexpr std::size_t least = raw_range<Range> ? sizeof(element_t<Range>) : 1;
        if (length > rest_.size() / least)
            refuse(message("it gives a length of ", length, " where ", rest_.size(), " bytes remain"));
        if constexpr (raw_range<Range> && requires { range.resize(length); }) {
            range.resize(length);
            take(std::ranges::data(range), length * least);
        } else {
            range.clear();
            for (; length > 0; --length) range.insert(range.end(), next<element_t<Range>>());
        }
    }

    void take(void* to, std::size_t bytes) { copy_bytes(to, take(bytes).data(), bytes); }

    std::string_view rest_;
    int sender_;
};

template <travels T>
std::string encode(T const& value) {
    object_writer archive;
    archive(value);
    return std::move(archive.bytes);
}

template <travels T>
T decode(std::string_view bytes, int sender) {
    object_reader archive(bytes, sender);
    T value{};
    archive(value);
    archive.expect_end();
    return value;
}

/// What a value arrives as: itself, or for a view a container of its content.
template <class T>
struct received {
    using type = T;
};
template <std::ranges::input_range View>
    requires(!travels<View> && std::is_class_v<View> && !std::same_as<std::ranges::range_value_t<View>, View>)
struct received<View> {
    using element = typename received<std::ranges::range_value_t<View>>::type;
    using type = std::conditional_t<std::same_as<element, char>, std::string, std::vector<element>>;
};
template <class T>
using received_t = typename received<std::remove_cvref_t<T>>::type;

/// `value` itself if it can travel, or else a copy of what it views.
template <class T>
decltype(auto) content_of(T&& value) {
    if constexpr (travels<std::remove_cvref_t<T>>) {
        return std::as_const(value);
    } else {
        received_t<T> copy;
        for (auto&& element : value) {
            std::ranges::range_value_t<T> plain = element;
            copy.push_back(content_of(plain));
        }
        return copy;
    }
}

/// The same for an element of a range of `Value`s, which may be a proxy.
template <class Value, class Element>
decltype(auto) content_as(Element& element) {
    if constexpr (std::same_as<std::remove_cv_t<Element>, Value>)
        return content_of(element);
    else
        return received_t<Value>(content_of(Value(element)));
}

} // namespace dataparallel::detail
