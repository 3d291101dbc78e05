#pragma once

// A run's history as one word of text. It is a row of numbers, each in letters of five bits, lowest first. A list of
// numbers that has come before is only referred to.

#include <dataparallel/core/error.hpp>
#include <dataparallel/order/detail/blend_shares.hpp>
#include <dataparallel/plan/detail/run_history.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel::detail {

inline constexpr std::uint64_t run_history_version = 1;
inline constexpr std::uint64_t max_row_length = 0xffffffff;

/// The first 32 end a number.
inline constexpr std::string_view history_letters = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_";

class history_writer {
public:
    void operator()(auto&... values) { (write(values), ...); }

    std::string text;

private:
    void write(std::uint64_t value) {
        for (; value >= 32; value /= 32) text += history_letters[32 + value % 32];
        text += history_letters[value];
    }

    void write(std::string& name) {
        write(name.size());
        for (char const letter : name) write(std::uint64_t{static_cast<unsigned char>(letter)});
    }

    void write(number_list& numbers) {
        auto const [known, is_new] = lists_.try_emplace(numbers, lists_.size() + 1);
        write(is_new ? 0 : known->second);
        if (is_new) write<std::uint64_t>(numbers);
    }

    template <class Element>
    void write(std::vector<Element>& all) {
        write(all.size());
        for (Element& element : all) write(element);
    }

    template <class Value>
        requires(!std::is_integral_v<Value>)
    void write(Value& value) {
        if constexpr (std::is_enum_v<Value>)
            write(static_cast<std::uint64_t>(value));
        else
            value.fields(*this);
    }

    std::map<number_list, std::uint64_t> lists_;
};

class history_reader {
public:
    explicit history_reader(std::string_view text) : rest_(text) {}

    void operator()(auto&... values) { (read(values), ...); }
    bool has_ended() const { return rest_.empty(); }

    static void require(bool is_sound, std::string_view what) {
        if (!is_sound)
            fail<checkpoint_error>("blend_run: the checkpoint's history is damaged in ", what,
                                   "; use an earlier checkpoint");
    }

private:
    static constexpr auto letter_values = [] {
        std::array<std::uint8_t, 256> values{};
        values.fill(64);
        for (std::uint8_t value = 0; value < 64; ++value)
            values[static_cast<unsigned char>(history_letters[value])] = value;
        return values;
    }();

    std::uint64_t number() {
        std::uint64_t value = 0;
        for (int shift = 0;; shift += 5) {
            std::uint64_t const letter = rest_.empty() ? 64 : letter_values[static_cast<unsigned char>(rest_.front())];
            require(letter < (shift == 60 ? 16 : 64), "a number");
            rest_.remove_prefix(1);
            value |= letter % 32 << shift;
            if (letter < 32) return value;
        }
    }

    void read(std::uint64_t& value) { value = number(); }

    void read(std::string& name) {
        for (std::uint64_t left = number(); left != 0; --left) name += static_cast<char>(number());
    }

    void read(number_list& numbers) {
        std::uint64_t const known = number();
        require(known <= lists_.size(), "a list");
        if (known != 0) {
            numbers = lists_[known - 1];
        } else {
            read<std::uint64_t>(numbers);
            lists_.push_back(numbers);
        }
    }

    template <class Element>
    void read(std::vector<Element>& all) {
        for (std::uint64_t left = number(); left != 0; --left) read(all.emplace_back());
    }

    template <class Value>
    void read(Value& value) {
        if constexpr (std::is_enum_v<Value>)
            value = static_cast<Value>(number());
        else
            value.fields(*this);
    }

    std::string_view rest_;
    std::vector<number_list> lists_;
};

/// What planning relies on. The planners check their own options.
inline void check_history(run_history const& history) {
    auto const require = history_reader::require;
    std::set<std::string_view> names;
    for (auto const& [name, versions] : history.sources) {
        std::string const what = message("the source '", name, "'");
        require(names.insert(name).second && !versions.empty() && versions.back().stage < history.stages.size(), what);
        for (std::size_t k = 1; k < versions.size(); ++k)
            require(versions[k].stage > versions[k - 1].stage && versions[k].items >= versions[k - 1].items, what);
    }
    require(!history.stages.empty() && history.stages[0].first_step == 0, "its first stage");
    for (std::size_t k = 0; k < history.stages.size(); ++k) {
        stage_history const& stage = history.stages[k];
        stage_recipe const& recipe = stage.recipe;
        stage_batching const& batching = recipe.batching;
        std::string const what = message("the stage from step ", stage.first_step);
        std::size_t const sources = recipe.sources.size();
        require(k == 0 || stage.first_step >= history.stages[k - 1].first_step, what);
        require(sources != 0 && sources <= max_blend_sources && recipe.weights.size() == sources &&
                    recipe.pass_limits.size() == sources,
                what);
        std::vector<bool> is_listed(history.sources.size());
        for (std::uint64_t const source : recipe.sources) {
            require(source < is_listed.size() && !is_listed[source] && history.sources[source].versions[0].stage <= k,
                    what);
            is_listed[source] = true;
        }
        for (stage_shift const& shift : recipe.schedule)
            require(shift.to >= shift.from.value && shift.weights.size() == shift.sources.size() &&
                        std::ranges::all_of(shift.sources, [&](std::uint64_t place) { return place < sources; }),
                    what);
        require(batching.planner <= run_planner::pack && batching.size != 0 && batching.width != 0 &&
                    batching.ramp_increment != 0 && batching.ramp_every != 0 && recipe.lanes != 0 &&
                    recipe.row_length <= max_row_length &&
                    (recipe.row_length == 0) == (history.stages[0].recipe.row_length == 0),
                what);
        bool const lists_draws = batching.planner == run_planner::pack && k + 1 < history.stages.size();
        require(stage.done.draws.size() == (lists_draws ? sources : 0), what);
    }
}

inline std::string history_text(run_history history) {
    history_writer writer;
    writer(run_history_version, history);
    return std::move(writer.text);
}

/// Throws `checkpoint_error`.
inline run_history parse_history(std::string_view text) {
    history_reader reader(text);
    std::uint64_t version = 0;
    reader(version);
    if (version != run_history_version)
        fail<checkpoint_error>("blend_run: the version of the checkpoint's history is ", version,
                               " but this library reads ", run_history_version,
                               "; use the dataparallel that wrote it, or a later one");
    run_history history;
    reader(history);
    history_reader::require(reader.has_ended(), "its end");
    check_history(history);
    return history;
}

} // namespace dataparallel::detail
