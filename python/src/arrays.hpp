#pragma once

// Python's arrays and lists as our columns, orders and spans, and our indices as NumPy arrays. All of it needs the
// lock. What it returns keeps the array alive, and may be read, copied and destroyed on any thread.

#include "arguments.hpp"

#include <dataparallel/core/piece.hpp>
#include <dataparallel/core/token_span.hpp>
#include <dataparallel/order/order.hpp>
#include <dataparallel/order/span_column.hpp>

#include <nanobind/ndarray.h>

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace dataparallel::python {

struct array_hint {
    static constexpr auto name = nb::detail::const_name("numpy.typing.ArrayLike");
};
struct spans_hint {
    static constexpr auto name = nb::detail::const_name(
        "span_column | collections.abc.Iterable[collections.abc.Iterable[collections.abc.Iterable[int]]]");
};
struct int64_array_hint {
    static constexpr auto name = nb::detail::const_name("numpy.typing.NDArray[numpy.int64]");
};

/// Whatever `numpy.asarray` takes, which includes our own orders and columns.
using array_like = hinted<array_hint>;
using spans_like = hinted<spans_hint>;
using int64_array = hinted<int64_array_hint>;

/// A NumPy array of one dimension whose dtype has one of the `kinds` ("iu" for integers), aligned and in the machine's
/// byte order. It is a copy only if `values` is not such an array, or a tensor. `what` names it in errors.
nb::object as_array(nb::handle values, std::string_view kinds, std::string_view what);

column as_column(nb::handle values, std::string_view what);
std::optional<column> as_column(std::optional<array_like> const& values, std::string_view what);
std::vector<column> as_columns(std::vector<array_like> const& values, std::string_view what);

order as_order(nb::handle values, std::string_view what);

/// From a `span_column`, or from a list of (first, size) pairs for each sample, which are copied. None is all tokens.
span_column as_span_column(nb::handle spans, std::string_view what);

/// A new array, which `write` fills without the lock. With `columns` it has two dimensions.
int64_array make_array(std::uint64_t rows, std::function<void(std::span<index>)> const& write,
                       std::optional<std::uint64_t> columns = {});

/// Rows of (first, size).
int64_array to_array(std::vector<token_span> const& spans);

/// Rows of (sample, offset, length).
int64_array to_array(std::vector<piece> const& pieces);

} // namespace dataparallel::python
