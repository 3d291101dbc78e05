#pragma once

// Images, sound and other arrays of numbers as a batch.

#include <dataparallel/collate/array_batch.hpp>
#include <dataparallel/collate/detail/array_list.hpp>
#include <dataparallel/collate/detail/column_writer.hpp>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

/// What `stacked` and `padded` return.
template <class Get>
struct array_rule {
    std::string name;
    Get get;
    std::optional<pad_options> padding{};
};

} // namespace detail

/// Flat numbers as an array of this shape, which borrows them. Throws `data_error` unless they are as many as it has.
template <detail::number_span Numbers>
    requires std::ranges::borrowed_range<Numbers>
array_view shaped(Numbers&& numbers, std::initializer_list<count> shape) {
    return {detail::number_type_in_array<std::ranges::range_value_t<Numbers>>,
            std::vector<std::uint64_t>(shape.begin(), shape.end()), std::as_bytes(std::span(numbers))};
}

/// An array that has one type and shape in all samples of a batch. `get` is a pointer to a member of the sample, or a
/// function of `(sample)` or `(sample, its index)`; by default the sample is the array. It gives a number, sized ranges
/// of numbers at any depth, or an `array_view` of memory that outlives the call.
template <class Get = std::identity>
[[nodiscard]] auto stacked(std::string name, Get get = {}) {
    return detail::array_rule<Get>{std::move(name), std::move(get)};
}

/// An array that differs in size, and is padded. The batch also gets the real sizes, as `name + "_lengths"`.
template <class Get = std::identity>
[[nodiscard]] auto padded(std::string name, Get get = {}, pad_options const& options = {}) {
    return detail::array_rule<Get>{std::move(name), std::move(get), options};
}

/// A collation for a loader or a feed: `collate_arrays(stacked(...), padded(...), ...)` makes an `array_batch`.
template <class... Gets>
class collate_arrays {
public:
    explicit collate_arrays(detail::array_rule<Gets>... rules) : rules_(std::move(rules)...) {}

    /// In the loader's memory. Bad records that it left out have no entries.
    template <std::ranges::forward_range Samples>
    array_batch operator()(Samples&& samples, load_context const& context) const {
        return make(samples, context, array_batch(context.memory));
    }

    /// Without a loader: `samples` are those of `batch`, in its sequence.
    template <std::ranges::forward_range Samples>
    array_batch operator()(batch_view const& batch, Samples&& samples) const {
        return make(samples, batch, array_batch());
    }

    /// For samples that no plan chose. The index of each is its place among them.
    template <std::ranges::forward_range Samples>
    array_batch operator()(Samples&& samples) const {
        return make(samples, {}, array_batch());
    }

private:
    template <class Samples>
    array_batch make(Samples& samples, detail::sample_origin const& from, array_batch out) const {
        using sample = std::ranges::range_reference_t<Samples>;
        static_assert(std::is_lvalue_reference_v<sample>,
                      "dataparallel: each array reads the samples again, so give references to them");
        detail::entries_for(static_cast<std::uint64_t>(std::ranges::distance(samples)), from.batch, from.left_out);
        auto const add_all = [&](auto const&... rules) {
            bool const follows_plan = ((rules.padding && rules.padding->planned) || ...);
            if (from.batch != nullptr && from.batch->cuts_samples() && !follows_plan)
                detail::fail<config_error>(
                    "collate_arrays: the plan truncates or splits samples, but no array follows "
                    "it; give the one whose lengths it has as padded(name, get, {.planned = true})");
            (add(out, samples, from, rules), ...);
        };
        std::apply(add_all, rules_);
        return out;
    }

    template <class Samples, class Get>
    static void add(array_batch& out, Samples& samples, detail::sample_origin const& from,
                    detail::array_rule<Get> const& rule) {
        detail::array_list list(rule.name);
        for (auto const& sample : samples) {
            index const number = from.sample_of(list.arrays().size());
            list.add(detail::values_of(rule.get, sample, number), number);
        }
        if (rule.padding)
            out.pad(rule.name, list.arrays(), *rule.padding, from);
        else
            out.stack(rule.name, list.arrays(), from);
    }

    std::tuple<detail::array_rule<Gets>...> rules_;
};

} // namespace dataparallel
