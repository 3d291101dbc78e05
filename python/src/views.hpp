#pragma once

// Steps and batches as Python holds them. In C++ they are valid while their plan is; here they keep it alive.

#include <dataparallel/plan/step_view.hpp>

#include <cstdint>
#include <memory>

namespace dataparallel::python {

template <class View>
struct owning {
    std::shared_ptr<void const> owner;
    View view;

    std::uint64_t size() const { return view.size(); }
};

using owning_step = owning<step_view>;
using owning_batch = owning<batch_view>;

} // namespace dataparallel::python
