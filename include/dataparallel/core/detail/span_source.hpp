#pragma once

#include <dataparallel/core/count.hpp>

#include <cstdint>
#include <span>

namespace dataparallel::detail {

/// Refers to a function that takes the tokens [first, end) of a sample.
class span_visitor {
public:
    template <class Visit>
    explicit span_visitor(Visit const& visit)
        : visit_(&visit), call_([](void const* function, std::uint64_t first, std::uint64_t end) {
              (*static_cast<Visit const*>(function))(first, end);
          }) {}

    void operator()(std::uint64_t first, std::uint64_t end) const { call_(visit_, first, end); }

private:
    void const* visit_;
    void (*call_)(void const*, std::uint64_t, std::uint64_t);
};

/// Some spans of each sample's tokens: those that carry a loss, or its sequences. Any thread may call it.
class span_source {
public:
    virtual ~span_source() = default;

    /// Visits them in ascending order, and none overlaps another. Throws `data_error` for a sample that it lacks.
    virtual void visit(index sample, span_visitor visitor) const = 0;

    /// Says that the samples are about to be visited. Asking for many at once overlaps their misses of the cache.
    virtual void prefetch(std::span<index const> /*samples*/) const {}

    template <class Visit>
    void for_each(index sample, Visit const& each) const {
        visit(sample, span_visitor(each));
    }
};

} // namespace dataparallel::detail
