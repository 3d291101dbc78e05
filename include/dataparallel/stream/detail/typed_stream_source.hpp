#pragma once

#include <dataparallel/comm/detail/archive.hpp>
#include <dataparallel/stream/detail/typed_mover.hpp>

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Whether a record travels without any `serialize`, which may be meant for another library and fail to compile.
template <class T>
inline constexpr bool is_plain_record = [] {
    if constexpr (std::is_arithmetic_v<T> && !std::is_const_v<T>)
        return travels<T>;
    else
        return std::is_same_v<T, std::byte> || std::is_same_v<T, std::string>;
}();
template <class T>
inline constexpr bool is_plain_record<std::vector<T>> = is_plain_record<T>;
template <class T, std::size_t Size>
inline constexpr bool is_plain_record<std::array<T, Size>> = is_plain_record<T>;
template <class T>
inline constexpr bool is_plain_record<std::optional<T>> = is_plain_record<T>;
template <class Key, class Value>
inline constexpr bool is_plain_record<std::map<Key, Value>> = is_plain_record<Key> && is_plain_record<Value>;
template <class First, class Second>
inline constexpr bool is_plain_record<std::pair<First, Second>> = is_plain_record<First> && is_plain_record<Second>;
template <class... T>
inline constexpr bool is_plain_record<std::tuple<T...>> = (is_plain_record<T> && ...);

template <class Record>
class typed_stream_source final : public erased_stream_source {
public:
    /// `length` may be empty.
    typed_stream_source(stream_source<Record> source, std::function<count(Record const&)> length)
        : source_(std::move(source)), length_(std::move(length)) {
        if (!source_.open && !source_.open_at) fail<config_error>("stream: the source's open is empty; set it");
        if (!source_.to_bytes != !source_.from_bytes)
            fail<config_error>("stream: the source has only one of to_bytes and from_bytes; set both");
    }

    std::uint64_t parts() const override { return source_.parts; }
    std::span<std::uint64_t const> sizes() const override { return source_.sizes; }

    std::unique_ptr<record_mover> new_mover() const override {
        return std::make_unique<typed_mover<Record>>(source_, length_);
    }

    bool can_send() const override { return is_plain_record<Record> || source_.to_bytes; }

    std::string to_bytes(void const* records, index place) const override {
        Record const& record = (*static_cast<std::vector<Record> const*>(records))[place];
        if constexpr (is_plain_record<Record>)
            if (!source_.to_bytes) return encode(record);
        return source_.to_bytes(record);
    }

    std::shared_ptr<void const> from_bytes(std::vector<std::string> const& records, int sender) const override {
        auto all = std::make_shared<std::vector<Record>>();
        all->reserve(records.size());
        for (std::string const& bytes : records) all->push_back(one_from_bytes(bytes, sender));
        return all;
    }

private:
    Record one_from_bytes(std::string const& bytes, [[maybe_unused]] int sender) const {
        if constexpr (is_plain_record<Record>)
            if (!source_.from_bytes) return decode<Record>(bytes, sender);
        return source_.from_bytes(bytes);
    }

    stream_source<Record> source_;
    std::function<count(Record const&)> length_;
};

} // namespace dataparallel::detail
