#pragma once

#include <dataparallel/format/detail/store_files.hpp>
#include <dataparallel/format/megatron_writer.hpp>
#include <dataparallel/format/token_store_options.hpp>
#include <dataparallel/records/same_files.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel::detail {

/// Where each part starts, and then the source's size. Parts hold whole units, and depend on nothing but the source.
template <record_source Source>
std::vector<index> store_part_starts(Source const& source, std::uint64_t part_bytes) {
    constexpr std::uint64_t max_parts = 1024;
    constexpr std::uint64_t least_record_bytes = 64; // Some sources do not know their records' sizes.
    std::uint64_t const size = source.size();
    auto const bytes = std::max<std::uint64_t>(source.bytes({0, size}), size * least_record_bytes);
    auto const parts = std::min(ceil_div(bytes, part_bytes), max_parts);
    std::vector<index> starts{0};
    for (std::uint64_t part = 1; part < parts; ++part)
        if (index const first = source.unit(static_cast<index>(uint128{size} * part / parts)).first;
            first > starts.back())
            starts.push_back(first);
    starts.push_back(size);
    return starts;
}

/// Collective. Adds all that is known of the source's content without reading it.
template <record_source Source>
void add_source_to_key(any_communicator const& comm, Source const& source, cache_key& key) {
    if constexpr (requires { check_same_files(comm, source.files()); }) {
        check_same_files(comm, source.files());
        digest times;
        for (file_info const& file : source.files()) times.add(static_cast<std::uint64_t>(file.modified));
        auto const of_ranks = all_gather(comm, times.value());
        for (std::uint64_t const of_copy : std::set(of_ranks.begin(), of_ranks.end())) key.add("times", of_copy);
    } else {
        key.add("bytes", run_together(comm, [&] { return std::uint64_t{source.bytes({0, source.size()})}; }));
    }
    run_together(comm, [&] {
        if constexpr (requires { key.add("identity", source.identity()); }) key.add("identity", source.identity());
        constexpr std::uint64_t probes = 64;
        std::uint64_t const size = source.size();
        for (std::uint64_t k = 0; k < probes && size != 0; ++k)
            key.add("origin", to_string(source.origin(static_cast<index>(uint128{size - 1} * k / (probes - 1)))));
    });
}

template <class Parse>
inline constexpr bool parses_batches = false;
template <class Parse>
inline constexpr bool parses_batches<batch_parser<Parse>> = true;

template <class T>
concept holds_integers = std::ranges::input_range<T> && integer<std::ranges::range_value_t<T>>;

/// Converts one part of a source.
template <class Token, record_source Source, class Parse>
class store_part_builder {
public:
    store_part_builder(Source const& source, Parse& parse, bool skips_bad, disk::path const& staging)
        : source_(source),
          parse_(parse),
          skips_bad_(skips_bad),
          tokens_(staging / "tokens"),
          notes_(staging / "notes") {}

    void build(index first, index end) && {
        while (first < end) {
            record_run const run = next_run(first, end);
            auto const block = source_.read(run);
            if constexpr (parses_batches<std::remove_const_t<Parse>>)
                parse_batches(block, run);
            else
                for (std::size_t k = 0; k < run.size; ++k)
                    parse_one(first + k, [&]() -> decltype(auto) { return block[k]; }, parse_);
            first = run.end();
        }
        tokens_.finish();
        notes_.add(losses_.dropped);
        notes_.add(losses_.bad);
        notes_.flush();
    }

private:
    using held_record =
        std::conditional_t<std::is_reference_v<record_t<Source>>,
                           std::reference_wrapper<std::remove_reference_t<record_t<Source>>>, record_t<Source>>;

    /// Whole units, of a few megabytes unless one is larger.
    record_run next_run(index first, index end) const {
        constexpr std::uint64_t read_bytes = 4 << 20;
        constexpr std::uint64_t read_records = 4096;
        record_run run{first, 0};
        do run.size = std::min(end, source_.unit(run.end()).end()) - first;
        while (run.end() < end && run.size < read_records && source_.bytes(run) < read_bytes);
        return run;
    }

    template <class Fetch, class ParseOne>
    void parse_one(index number, Fetch const& fetch, ParseOne& parse) {
        bool is_parsed = false;
        try {
            auto&& record = fetch();
            auto&& parsed = parse(record);
            is_parsed = true;
            add_record(number, parsed);
        } catch (...) {
            if (is_parsed) throw;
            skip_or_throw(number);
        }
    }

    void parse_batches(block_t<Source> const& block, record_run run) {
        std::vector<held_record> records;
        std::vector<index> numbers;
        for (std::size_t k = 0; k < run.size; ++k) {
            try {
                records.push_back(block[k]);
                numbers.push_back(run.first + k);
            } catch (...) {
                skip_or_throw(run.first + k);
            }
            if (records.size() < parse_.max_records && k + 1 < run.size) continue;
            if (!records.empty()) parse_batch(records, numbers);
            records.clear();
            numbers.clear();
        }
    }

    /// A batch that fails is halved until the record at fault is found.
    void parse_batch(std::span<held_record const> records, std::span<index const> numbers) {
        bool is_parsed = false;
        try {
            auto&& results = parse_.parse(records);
            is_parsed = true;
            if (std::cmp_not_equal(std::ranges::size(results), records.size()))
                fail<config_error>("make_token_store: the parser gave ", std::ranges::size(results), " results for ",
                                   records.size(), " records; give one for each, and an empty optional to drop it");
            for (std::size_t k = 0; auto&& parsed : results) add_record(numbers[k++], parsed);
            return;
        } catch (...) {
            if (is_parsed) throw;
            if (records.size() == 1) return skip_or_throw(numbers[0]);
        }
        std::size_t const half = records.size() / 2;
        parse_batch(records.first(half), numbers.first(half));
        parse_batch(records.subspan(half), numbers.subspan(half));
    }

    /// For the exception that is being handled.
    void skip_or_throw(index number) try { throw; } catch (data_error const& failure) {
        if (!skips_bad_) refuse(number, message(failure.what(), ". Set skip_bad_records to leave such records out"));
        ++losses_.bad;
    } catch (...) {
        refuse(number, "the parser failed: " + what_of(std::current_exception()));
    }

    [[noreturn]] void refuse(index number, std::string const& why) const {
        auto const where = to_string(source_.origin(number));
        std::throw_with_nested(
            data_error(message("make_token_store: ", why.find(where) == std::string::npos ? where + ": " : "", why)));
    }

    template <class Parsed>
    void add_record(index number, Parsed& parsed) try {
        if (add_samples(number, parsed) == 0) ++losses_.dropped;
    } catch (data_error const& failure) {
        refuse(number, failure.what());
    }

    /// Returns how many there were.
    template <class Parsed>
    std::uint64_t add_samples(index number, Parsed& parsed) {
        if constexpr (holds_integers<Parsed>) {
            std::uint64_t const length = add_tokens(parsed);
            add_note(number, std::array{token_span{0, length}}, {&length, 1});
            return 1;
        } else if constexpr (requires { parsed.tokens, parsed.trained; }) {
            std::uint64_t const length = add_tokens(parsed.tokens);
            add_note(number, parsed.trained, sequences_of(parsed, length));
            return 1;
        } else if constexpr (requires { parsed.has_value(), *parsed; }) {
            return parsed.has_value() ? add_samples(number, *parsed) : 0;
        } else {
            static_assert(std::ranges::input_range<Parsed>,
                          "dataparallel: a parser returns a range of integers, a tokenised_sample, or an optional or a "
                          "range of those");
            std::uint64_t samples = 0;
            for (auto&& one : parsed) samples += add_samples(number, one);
            return samples;
        }
    }

    /// Returns how many there were.
    template <class Tokens>
    std::uint64_t add_tokens(Tokens& tokens) {
        static_assert(holds_integers<Tokens> && std::ranges::forward_range<Tokens> &&
                          !std::same_as<std::ranges::range_value_t<Tokens>, char>,
                      "dataparallel: tokens are a forward range of integers; give text as unsigned char");
        tokens_.add_document(tokens);
        return static_cast<std::uint64_t>(std::ranges::distance(tokens));
    }

    template <class Parsed>
    static std::vector<std::uint64_t> sequences_of(Parsed& parsed, std::uint64_t length) {
        std::vector<std::uint64_t> sequences;
        if constexpr (requires { parsed.sequences; })
            for (count const one : parsed.sequences) sequences.push_back(one);
        if (sequences.empty()) return {length};
        std::uint64_t sum = 0;
        for (std::uint64_t const one : sequences) sum = checked_add(sum, one, "the sum of its sequences");
        if (sum != length)
            fail<data_error>("its sequences have ", sum, " tokens together, but it has ", length,
                             "; correct the parser");
        return sequences;
    }

    template <class Spans>
    void add_note(index number, Spans&& spans, std::span<std::uint64_t const> sequences) {
        notes_.add(number);
        notes_.add(static_cast<std::uint64_t>(std::ranges::distance(spans)));
        notes_.add(sequences.size());
        for (token_span const span : spans) notes_.add(std::array{span.first, span.size});
        notes_.add(sequences);
    }

    Source const& source_;
    Parse& parse_;
    bool skips_bad_;
    megatron_writer<Token> tokens_;
    number_file notes_;
    store_losses losses_;
};

} // namespace dataparallel::detail
