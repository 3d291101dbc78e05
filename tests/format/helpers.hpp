#pragma once

#include <dataparallel/comm/single_communicator.hpp>
#include <dataparallel/core/array_view.hpp>
#include <dataparallel/format/detail/bytes.hpp>
#include <dataparallel/format/tar_sample.hpp>
#include <dataparallel/records/record_source.hpp>
#include <dataparallel/storage/listing.hpp>
#include <dataparallel/storage/local.hpp>
#include <dataparallel/testing/memory_storage.hpp>
#include <dataparallel/testing/thread_ranks.hpp>

#include <support/catch.hpp>
#include <support/files.hpp>

#include <cmath>
#include <set>

using namespace std::string_literals;
using dp::detail::as_text;
using dp::testing::memory_storage;
using texts = std::vector<std::string>;

inline memory_storage storage_of(std::initializer_list<std::pair<std::string, std::string>> files) {
    memory_storage made;
    for (auto const& [name, content] : files) made.write(name, content);
    return made;
}

inline std::string text_of(std::string_view record) { return std::string(record); }
inline std::string text_of(std::span<std::byte const> record) { return std::string(as_text(record)); }

template <dp::detail::integer Token>
std::string text_of(std::span<Token const> tokens) {
    std::string text;
    for (auto const token : tokens) text += (text.empty() ? "" : " ") + std::to_string(token);
    return text;
}

/// Such as "int16 (2,) 1 2".
inline std::string text_of(dp::array_view const& array) {
    std::string text = std::string(dp::element_name(array.type())) + " " + dp::detail::shape_text(array.shape());
    for (double const value : array.to_vector<double>()) text += " " + std::to_string(std::lround(value));
    return text;
}

/// Such as "a cls=1 txt=one".
inline std::string text_of(dp::tar_sample const& sample) {
    std::string text(sample.key);
    for (auto const& member : sample.members) text += dp::detail::message(" ", member.name, "=", as_text(member.bytes));
    return text;
}

template <dp::record_source Source>
texts read_run(Source const& source, dp::record_run run) {
    auto const block = source.read(run);
    texts records;
    for (std::size_t k = 0; k < run.size; ++k) records.push_back(text_of(block[k]));
    return records;
}

template <dp::record_source Source>
texts read_all(Source const& source) {
    return read_run(source, {0, source.size()});
}

/// Every run gives its part of `expected`, in at most one read for each file that it touches.
template <dp::record_source Source>
void check_every_run(Source const& source, memory_storage const& from, texts const& expected) {
    REQUIRE(source.size() == expected.size());
    for (dp::index first = 0; first <= expected.size(); ++first) {
        std::set<std::string_view> touched;
        for (dp::index end = first; end <= expected.size(); ++end) {
            if (end > first) touched.insert(source.origin(end - 1).file);
            auto const before = from.stats().reads;
            auto const wanted = std::span(expected).subspan(first, end - first);
            CHECK(read_run(source, {first, end - first}) == texts(wanted.begin(), wanted.end()));
            CHECK(from.stats().reads - before <= touched.size());
        }
    }
    CHECK_THROWS_AS(source.read({source.size(), 1}), dp::data_error);
    CHECK_THROWS_AS(source.read({1, dp::no_limit}), dp::data_error);
    CHECK_THROWS_AS(source.bytes({1, source.size()}), dp::data_error);
    CHECK_THROWS_AS(source.origin(source.size()), dp::data_error);
    CHECK_THROWS_AS(source.read({0, 0})[0], dp::config_error);
}
