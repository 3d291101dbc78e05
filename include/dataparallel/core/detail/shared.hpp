#pragma once

#include <memory>
#include <utility>

namespace dataparallel::detail {

/// `std::make_shared<Derived>` for a `Base` with a virtual destructor. All that derive from it share one type of
/// control block, which saves the compiler sixty functions for each.
template <class Base, class Derived = Base, class... Arguments>
std::shared_ptr<Base const> share(Arguments&&... arguments) {
    Base const* const made = new Derived(std::forward<Arguments>(arguments)...);
    return std::shared_ptr<Base const>(made);
}

} // namespace dataparallel::detail
