#pragma once

#include <dataparallel/core/detail/digest.hpp>
#include <dataparallel/core/detail/shared_table.hpp>
#include <dataparallel/order/order.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

namespace dataparallel::detail {

using table_maker = std::function<std::vector<std::uint64_t>()>;

/// Keeps the tables that are worked out from one column. Any thread may call it, and it does not communicate.
class table_store {
public:
    table_store() = default;
    table_store(table_store const&) = delete;
    table_store& operator=(table_store const&) = delete;
    virtual ~table_store() = default;

    /// Stands for the column's values.
    virtual std::uint64_t column_digest() const = 0;

    /// Calls `make` unless the table is kept already.
    virtual shared_table<std::uint64_t> get(std::string_view kind, std::uint64_t key,
                                            table_maker const& make) const = 0;
};

/// Where a planner gets a table that takes a pass over the data, and the key of all that the table depends on.
/// Unless the lengths come from `cached_lengths`, tables are made anew and no key is worked out.
class plan_tables {
public:
    plan_tables() = default;

    explicit plan_tables(column const& lengths, column const& groups = {}) : store_(lengths.tables()) {
        if (!store_) return;
        lengths_ = lengths;
        key_.add(groups.size());
        key_.add(groups.tables() ? groups.tables()->column_digest() : lazy_digest().of(groups, "groups"));
    }

    bool are_stored() const { return store_ != nullptr; }

    /// Empty unless the tables are stored.
    column const& lengths() const { return lengths_; }

    [[nodiscard]] plan_tables of(order const& samples) const {
        if (!store_) return *this;
        plan_tables more = with(samples.size(), samples.source().digest(), samples.changes().size());
        for (index const change : samples.changes()) more.key_.add(change);
        return more;
    }

    template <class... Options>
    [[nodiscard]] plan_tables with(Options const&... options) const {
        plan_tables more = *this;
        more.key_.add(digest_of(options...));
        return more;
    }

    /// `kind` names the table, and holds a version that changes with its layout or with the code of `make`.
    shared_table<std::uint64_t> get(std::string_view kind, table_maker const& make) const {
        return store_ ? store_->get(kind, key_.value(), make) : shared_table<std::uint64_t>(make());
    }

private:
    std::shared_ptr<table_store const> store_;
    column lengths_;
    digest key_;
};

} // namespace dataparallel::detail
