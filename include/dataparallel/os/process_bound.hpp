#pragma once

#include <dataparallel/os/fork.hpp>

#include <memory>
#include <string_view>

namespace dataparallel::detail::os {

struct delete_unless_inherited {
    home_process home{};

    template <class T>
    void operator()(T* object) const {
        if (!home.is_inherited()) delete object;
    }
};

/// Owns an object that a forked child never destroys. There its locks may be held for good, and closing its files
/// could move the parent's offsets.
template <class T>
using process_bound = std::unique_ptr<T, delete_unless_inherited>;

/// Throws in a forked child. `who` names the owner for the user.
template <class T>
T& unless_inherited(process_bound<T> const& object, std::string_view who) {
    object.get_deleter().home.require(who);
    return *object;
}

} // namespace dataparallel::detail::os
