#pragma once

#include <dataparallel/core/detail/span_source.hpp>
#include <dataparallel/core/token_span.hpp>
#include <dataparallel/order/column.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {
namespace detail {

template <class Range>
concept range_of_lists = std::ranges::random_access_range<Range> && std::ranges::sized_range<Range> &&
                         std::ranges::forward_range<std::ranges::range_reference_t<Range>>;

template <class Range>
using list_entry_t = std::ranges::range_value_t<std::ranges::range_reference_t<Range>>;

template <class Range>
concept range_of_span_lists = range_of_lists<Range> && std::convertible_to<list_entry_t<Range>, token_span>;

inline constexpr std::uint64_t end_of_any_sample = std::numeric_limits<std::uint64_t>::max();

inline std::uint64_t end_of(token_span span) {
    return span.first + std::min(span.size, end_of_any_sample - span.first);
}

inline void visit_merged(std::vector<token_span> spans, span_visitor visitor) {
    std::ranges::sort(spans, {}, &token_span::first);
    for (auto next = spans.begin(); next != spans.end();) {
        std::uint64_t const first = next->first;
        std::uint64_t end = first;
        for (; next != spans.end() && next->first <= end; ++next) end = std::max(end, end_of(*next));
        visitor(first, end);
    }
}

/// Visits the tokens that any of the spans holds, as a `span_source` must.
template <class Spans>
void visit_union(Spans&& spans, span_visitor visitor) {
    bool is_ascending = true;
    std::uint64_t end = 0;
    for (token_span const span : spans) is_ascending &= span.first >= std::exchange(end, end_of(span));
    if (is_ascending) {
        for (token_span const span : spans) visitor(span.first, end_of(span));
        return;
    }
    std::vector<token_span> copy;
    copy.reserve(static_cast<std::size_t>(std::ranges::distance(spans)));
    for (token_span const span : spans) copy.push_back(span);
    visit_merged(std::move(copy), visitor);
}

/// `spans_of(sample, visitor)` does the work, for samples below `size`. `what` is a literal that names them in errors.
template <class SpansOf>
class computed_spans final : public span_source {
public:
    computed_spans(std::uint64_t size, char const* what, SpansOf spans_of)
        : size_(size), what_(what), spans_of_(std::move(spans_of)) {}

    void visit(index sample, span_visitor visitor) const override {
        if (sample >= size_)
            fail<data_error>("sample ", +sample, " has no entry in ", what_, ", which has ", size_,
                             "; give one for every sample");
        spans_of_(sample, visitor);
    }

    void prefetch(std::span<index const> samples) const override {
        if constexpr (requires { spans_of_.prefetch(samples); })
            if (std::ranges::all_of(samples, [this](index sample) { return sample < size_; }))
                spans_of_.prefetch(samples);
    }

private:
    std::uint64_t size_;
    char const* what_;
    SpansOf spans_of_;
};

template <class SpansOf>
std::shared_ptr<span_source const> compute_spans(std::uint64_t size, char const* what, SpansOf spans_of) {
    return std::make_shared<computed_spans<SpansOf>>(size, what, std::move(spans_of));
}

/// A copy of `spans` spans in two arrays. An `Edge` holds the end of any.
template <class Edge>
std::shared_ptr<span_source const> copy_spans_as(span_source const& from, std::uint64_t size, char const* what,
                                                 std::size_t spans) {
    std::vector<std::size_t> starts{0};
    std::vector<Edge> edges;
    starts.reserve(size + 1);
    edges.reserve(2 * spans);
    for (index sample = 0; sample < size; ++sample) {
        from.for_each(sample, [&](std::uint64_t first, std::uint64_t end) {
            edges.push_back(static_cast<Edge>(first));
            edges.push_back(static_cast<Edge>(end));
        });
        starts.push_back(edges.size());
    }
    return compute_spans(size, what,
                         [starts = std::move(starts), edges = std::move(edges)](index sample, span_visitor visitor) {
                             for (std::size_t k = starts[sample]; k < starts[sample + 1]; k += 2)
                                 visitor(edges[k], edges[k + 1]);
                         });
}

inline std::shared_ptr<span_source const> copy_spans(span_source const& from, std::uint64_t size, char const* what) {
    std::size_t spans = 0;
    std::uint64_t highest = 0;
    for (index sample = 0; sample < size; ++sample)
        from.for_each(sample, [&](std::uint64_t /*first*/, std::uint64_t end) {
            ++spans;
            highest = std::max(highest, end);
        });
    return std::in_range<std::uint32_t>(highest) ? copy_spans_as<std::uint32_t>(from, size, what, spans)
                                                 : copy_spans_as<std::uint64_t>(from, size, what, spans);
}

/// The spans that `visit_list` finds in each of the lists.
template <class Lists, class VisitList>
struct listed_spans {
    std::shared_ptr<Lists> lists;
    VisitList visit_list;
    std::ranges::iterator_t<Lists> begin = std::ranges::begin(*lists);

    decltype(auto) list(index sample) const {
        return begin[static_cast<std::ranges::range_difference_t<Lists>>(sample)];
    }
    void operator()(index sample, span_visitor visitor) const { visit_list(list(sample), sample, visitor); }

    /// Only for lists that lie in memory, and are not made on the spot. g++ drops calls that only prefetch.
    [[gnu::always_inline]] void prefetch(std::span<index const> samples) const
        requires std::ranges::contiguous_range<std::ranges::range_reference_t<Lists>> &&
                 std::ranges::borrowed_range<std::ranges::range_reference_t<Lists>>
    {
        if constexpr (requires { lists->prefetch(samples); }) {
            lists->prefetch(samples);
        } else {
            for (index const sample : samples) {
                auto&& items = list(sample);
                __builtin_prefetch(std::ranges::data(items));
                __builtin_prefetch(std::ranges::data(items) + std::ranges::distance(items));
            }
        }
    }
};

/// The spans that `visit_list(lists[sample], sample, visitor)` gives. A view is held, and anything else is copied.
template <range_of_lists Lists, class VisitList>
std::shared_ptr<span_source const> spans_of_lists(Lists&& lists, char const* what, VisitList visit_list) {
    using plain = std::remove_cvref_t<Lists>;
    auto const size = static_cast<std::uint64_t>(std::ranges::size(lists));
    auto const over = [&]<class View>(std::shared_ptr<View> held) {
        return compute_spans(size, what, listed_spans<View, VisitList>{std::move(held), visit_list});
    };
    if constexpr (std::ranges::view<plain> || std::derived_from<plain, ::ranges::view_base>)
        return over(std::make_shared<plain>(std::forward<Lists>(lists)));
    else
        return copy_spans(*over(std::make_shared<std::ranges::ref_view<std::remove_reference_t<Lists>>>(lists)), size,
                          what);
}

} // namespace detail

/// For each sample, the spans of its tokens that carry a loss. It is made implicitly from any sized random-access range
/// of ranges of `token_span`. A container is copied, at 8 bytes for each sample and each span. A view, such as a
/// `std::span`, is held and not read until a sample is needed, so what it refers to must outlive the column.
class span_column {
public:
    /// All tokens of any sample.
    span_column() = default;

    template <std::ranges::range Range>
    span_column(Range&& spans) { // NOLINT(bugprone-forwarding-reference-overload): a column is no range
        static_assert(detail::range_of_span_lists<Range>,
                      "dataparallel: spans must be a sized random-access range with a range of token_span for each "
                      "sample; spans_from_mask and spans_from_labels make those");
        if constexpr (detail::range_of_span_lists<Range>) {
            size_ = static_cast<std::uint64_t>(std::ranges::size(spans));
            source_ = detail::spans_of_lists(std::forward<Range>(spans), name,
                                             [](auto&& list, index /*sample*/, detail::span_visitor visitor) {
                                                 detail::visit_union(list, visitor);
                                             });
        }
    }

    /// The number of samples.
    std::uint64_t size() const { return size_; }

    // The rest is for the library's own use.

    /// `spans_of(sample, visitor)` visits a sample's spans as a `span_source` does.
    template <class SpansOf>
    static span_column computed(std::uint64_t size, SpansOf spans_of, char const* what = name) {
        span_column made;
        made.source_ = detail::compute_spans(size, what, std::move(spans_of));
        made.size_ = size;
        return made;
    }

    /// Null if it has all tokens.
    std::shared_ptr<detail::span_source const> const& source() const { return source_; }

private:
    static constexpr char const* name = "the list of spans";

    std::shared_ptr<detail::span_source const> source_;
    std::uint64_t size_ = 0;
};

} // namespace dataparallel
