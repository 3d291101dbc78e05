#pragma once

// What makes our views Python sequences, and our adaptors the right side of `|`.

#include "arrays.hpp"

#include <dataparallel/plan/plan.hpp>

#include <concepts>
#include <functional>

namespace dataparallel::python {

/// The position that Python's subscript `k` means, which may count from the end.
inline std::uint64_t position_of(integer const& k, std::uint64_t size) {
    auto const* const from_end = std::get_if<std::int64_t>(&k.value);
    std::uint64_t const position =
        from_end != nullptr ? size + static_cast<std::uint64_t>(*from_end) : std::get<std::uint64_t>(k.value);
    if (position >= size) throw nb::index_error(detail::message("index out of range for size ", size).c_str());
    return position;
}

/// Gives a class with `size()` a length, subscripts and iteration. `at(self, position)` runs without the lock.
template <class Class, class At>
void bind_sequence(Class& bound, At at) {
    using type = typename Class::Type;
    using iterator = nb::typed<nb::iterator, std::invoke_result_t<At, type const&, std::uint64_t>>;
    bound.def("__len__", [](type const& self) { return self.size(); })
        .def(
            "__getitem__", [at](type const& self, integer k) { return at(self, position_of(k, self.size())); },
            releases_gil())
        .def("__iter__", [](nb::handle self) { return nb::steal<iterator>(PySeqIter_New(self.ptr())); });
}

/// The same for a range of integers, which also gives arrays: from `numpy.asarray`, and for a slice.
/// `fill(self, first, out)` runs without the lock.
template <class Class, class Fill>
void bind_integers(Class& bound, Fill fill) {
    using type = typename Class::Type;
    bind_sequence(bound, [fill](type const& self, std::uint64_t position) {
        index value = 0;
        fill(self, position, std::span(&value, 1));
        return value;
    });
    bound
        .def("__getitem__",
             [fill](type const& self, nb::slice const& part) {
                 auto const [start, stop, step, size] = part.compute(self.size());
                 return make_array(size, [&, first = start, stride = step](std::span<index> out) {
                     if (stride == 1) return fill(self, static_cast<index>(first), out);
                     for (std::size_t k = 0; k < out.size(); ++k)
                         fill(self, static_cast<index>(first + stride * static_cast<Py_ssize_t>(k)), out.subspan(k, 1));
                 });
             })
        .def(
            "__array__",
            [fill](type const& self, nb::handle /*dtype: NumPy converts the result*/, std::optional<bool> copy) {
                if (copy == false) throw nb::value_error("the values are computed, so an array of them is a copy");
                return make_array(self.size(), [&](std::span<index> out) { fill(self, 0, out); });
            },
            "dtype"_a = nb::none(), "copy"_a = nb::none());
}

/// The right side of `input | adaptor`. It runs without the lock.
template <class Input, class Output>
struct adaptor {
    std::function<Output(Input const&)> apply;
};

/// The adaptor that applies one of the library's pipe closures.
template <class Input, class Closure>
auto adapt(Closure closure) {
    using output = decltype(std::declval<Input const&>() | closure);
    return adaptor<Input, output>{[closure = std::move(closure)](Input const& input) { return input | closure; }};
}

struct plan_hint {
    static constexpr auto name = nb::detail::const_name<plan>();
};

template <class Input, class Output>
void bind_adaptor(nb::module_& module, char const* name, char const* doc) {
    using type = adaptor<Input, Output>;
    nb::class_<type> bound(module, name, doc);
    bound.attr("__array_ufunc__") = nb::none(); // So `array | adaptor` comes to us, and not entry by entry.
    if constexpr (std::same_as<Input, order>)
        bound.def("__ror__", [](type const& self, array_like const& left) {
            order const input = as_order(left, "the left side of |");
            return without_gil([&] { return self.apply(input); });
        });
    else
        bound.def("__ror__", [](type const& self, hinted<plan_hint> const& left) {
            if (!nb::isinstance<plan>(left))
                fail_type("the left side of | must be a plan, not ", type_of(left),
                          "; put this after batch, steps, bucket or pack, and before deal or divide");
            auto const& input = nb::cast<plan const&>(left);
            return without_gil([&] { return self.apply(input); });
        });
}

} // namespace dataparallel::python
