#include "arrays.hpp"

#include <dataparallel/order/shard.hpp>
#include <dataparallel/plan/deal.hpp>

#include <algorithm>
#include <memory>
#include <string>

namespace dataparallel::python {
namespace {

using any_vector = nb::ndarray<nb::ro, nb::ndim<1>, nb::device::cpu>;

/// Reads an array of any stride in place, and keeps it alive. No plan copies it.
template <class T>
class array_column final : public detail::column_source {
public:
    array_column(any_vector const& array, nb::handle owner)
        : first_(static_cast<T const*>(array.data())), stride_(array.stride(0)), owner_(owner) {}

    void gather(std::span<index> positions, std::string_view what) const override {
        constexpr std::size_t lookahead = 32;
        for (std::size_t k = 0; k < positions.size(); ++k) {
            __builtin_prefetch(address_of(positions[std::min(k + lookahead, positions.size() - 1)]));
            positions[k] = read(positions[k], what);
        }
    }

    void fill(index first, std::span<index> out, std::string_view what) const override {
        for (index& value : out) value = read(first++, what);
    }

private:
    T const* address_of(index position) const { return first_ + static_cast<std::int64_t>(position) * stride_; }

    index read(index position, std::string_view what) const {
        T const value = *address_of(position);
        if (detail::is_negative(value))
            detail::fail<data_error>(what, '[', +position, "] is ", +value, "; it must be 0 or more");
        return static_cast<std::make_unsigned_t<T>>(value);
    }

    T const* first_;
    std::int64_t stride_;
    shared_object owner_;
};

template <class Signed>
column column_over(any_vector const& array, nb::handle owner) {
    if (array.dtype() == nb::dtype<Signed>())
        return {std::make_shared<array_column<Signed>>(array, owner), array.size()};
    return {std::make_shared<array_column<std::make_unsigned_t<Signed>>>(array, owner), array.size()};
}

token_span as_span(nb::handle pair, std::string_view what, std::size_t sample) {
    if (PySequence_Check(pair.ptr()) == 0 || nb::len(pair) != 2)
        fail_type(what, '[', sample, "] holds ", nb::repr(pair).c_str(), "; it must hold pairs (first, size). ",
                  "spans_from_mask and spans_from_labels make those");
    return {as_count(pair[nb::int_(0)], "a span's first"), as_count(pair[nb::int_(1)], "a span's size")};
}

/// A `Row` is a struct of 64-bit integers.
template <class Row>
int64_array rows_of_words(std::vector<Row> const& rows) {
    auto const write = [&rows](std::span<index> out) {
        std::ranges::copy(std::as_bytes(std::span(rows)), std::as_writable_bytes(out).begin());
    };
    return make_array(rows.size(), write, sizeof(Row) / sizeof(index));
}

} // namespace

count as_count(nb::handle value, std::string_view what) {
    integer number;
    if (!nb::try_cast(value, number))
        fail_type(what, " is ", nb::repr(value).c_str(), "; it must be an integer from 0 to 2**64 - 1");
    if (auto const* const negative = std::get_if<std::int64_t>(&number.value))
        detail::fail<config_error>(what, " is ", *negative, "; it must be 0 or more");
    return number;
}

nb::object member_named(nb::handle type, nb::handle name) {
    nb::object const members = type.attr("__members__");
    nb::object member = members.attr("get")(name);
    if (member.is_none())
        detail::fail<config_error>(nb::str(type.attr("__name__")).c_str(), " is ", nb::repr(name).c_str(),
                                   "; it must be one of ", nb::str(nb::str(", ").attr("join")(members)).c_str());
    return member;
}

nb::object as_array(nb::handle values, std::string_view kinds, std::string_view what) {
    nb::module_ const numpy = nb::module_::import_("numpy");
    if (nb::hasattr(values, "mask") && nb::cast<bool>(numpy.attr("ma").attr("is_masked")(values)))
        fail_type(what, " has masked entries; give them values with its filled()");
    nb::object const array = numpy.attr("asarray")(values);
    if (int const dimensions = nb::cast<int>(array.attr("ndim")); dimensions != 1)
        fail_type(what, " must be an array or a list of one dimension; this ", type_of(values), " has ", dimensions);
    if (nb::len(array) == 0) return numpy.attr("empty")(0, "int64"); // NumPy takes [] for floats.
    nb::object const type = array.attr("dtype");
    if (kinds.find(nb::str(type.attr("kind")).c_str()) == std::string_view::npos)
        fail_type(what, " must hold ", kinds == "iu" ? "integers" : "numbers", ", but holds ", nb::str(type).c_str(),
                  "; if no value is missing, convert it with numpy.asarray(values).astype('int64')");
    return numpy.attr("require")(array, type.attr("newbyteorder")("="), "A");
}

column as_column(nb::handle values, std::string_view what) {
    if (nb::isinstance<column>(values)) return nb::cast<column>(values);
    nb::object const owner = as_array(values, "iu", what);
    auto const array = nb::cast<any_vector>(owner, false);
    switch (array.itemsize()) {
    case 1: return column_over<std::int8_t>(array, owner);
    case 2: return column_over<std::int16_t>(array, owner);
    case 4: return column_over<std::int32_t>(array, owner);
    default: return column_over<std::int64_t>(array, owner);
    }
}

std::optional<column> as_column(std::optional<array_like> const& values, std::string_view what) {
    return values ? std::optional(as_column(nb::handle(*values), what)) : std::nullopt;
}

std::vector<column> as_columns(std::vector<array_like> const& values, std::string_view what) {
    std::vector<column> columns;
    columns.reserve(values.size());
    for (nb::handle const one : values) columns.push_back(as_column(one, what));
    return columns;
}

order as_order(nb::handle values, std::string_view what) {
    if (nb::isinstance<order>(values)) return nb::cast<order>(values);
    if (nb::isinstance<shard_view>(values)) fail_type("a shard ends a pipeline; plan the whole order, then use deal");
    if (nb::isinstance<plan>(values) || nb::isinstance<dealt_view>(values))
        fail_type(what, " must be an order, not a plan; put this before batch, steps, bucket or pack");
    if (nb::isinstance<nb::int_>(values)) fail_type(what, " must be an order, not a number; use indices(n)");
    return detail::order_of<detail::listed_source>(as_column(values, what));
}

span_column as_span_column(nb::handle spans, std::string_view what) {
    if (spans.is_none()) return {};
    if (nb::isinstance<span_column>(spans)) return nb::cast<span_column>(spans);
    std::vector<std::vector<token_span>> lists;
    for (nb::handle const list : spans) {
        if (!nb::isinstance<nb::iterable>(list))
            fail_type(what, '[', lists.size(), "] is of type ", type_of(list),
                      "; it must be a list of pairs (first, size)");
        std::vector<token_span> pairs;
        for (nb::handle const pair : list) pairs.push_back(as_span(pair, what, lists.size()));
        lists.push_back(std::move(pairs));
    }
    return lists;
}

int64_array make_array(std::uint64_t rows, std::function<void(std::span<index>)> const& write,
                       std::optional<std::uint64_t> columns) {
    nb::object const array = nb::module_::import_("numpy").attr("empty")(
        columns ? nb::make_tuple(rows, *columns) : nb::make_tuple(rows), "int64");
    auto const memory = nb::cast<nb::ndarray<>>(array, false);
    without_gil([&] { write({static_cast<index*>(memory.data()), memory.size()}); });
    return nb::borrow<int64_array>(array);
}

int64_array to_array(std::vector<token_span> const& spans) { return rows_of_words(spans); }

int64_array to_array(std::vector<piece> const& pieces) { return rows_of_words(pieces); }

} // namespace dataparallel::python
