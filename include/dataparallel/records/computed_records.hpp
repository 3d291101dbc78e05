#pragma once

#include <dataparallel/records/record_source.hpp>

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace dataparallel {

/// What `computed_records` tells errors and the loader of its records.
struct computed_records_options {
    /// Stands for the file in origins and errors.
    std::string name = "computed";
    /// About the memory of one record, which a loader counts against its `max_bytes_ahead`.
    count record_bytes = 0;
};

/// A record source made of a function from an index to a record: data in memory, or made on the spot.
/// Several threads may call the function at once. If it throws `data_error`, that record alone is bad.
template <class Record>
class computed_records {
public:
    computed_records(count size, std::function<Record(index)> compute, computed_records_options options = {})
        : size_(size), state_(std::make_shared<state const>(state{std::move(compute), std::move(options)})) {
        if (!state_->compute) detail::fail<config_error>("computed_records: the function is empty");
    }

    std::uint64_t size() const { return size_; }
    record_origin origin(index record) const { return {state_->options.name, record}; }
    std::uint64_t bytes(record_run run) const { return run.size * state_->options.record_bytes; }
    record_run unit(index record) const { return {record, 1}; }
    /// For the library's own use: a loader computes no record before its batch is due.
    std::vector<record_run> single_reads() const { return {{0, size_}}; }

    auto read(record_run run) const {
        if (run.first > size_ || run.size > size_ - run.first)
            detail::fail<config_error>("computed_records: ", run.size, " records from ", run.first,
                                       " on were asked for, but there are ", size_);
        block result;
        result.records.reserve(run.size);
        for (index record = run.first; record < run.end(); ++record) {
            try {
                result.records.push_back({state_->compute(record), nullptr});
            } catch (data_error const&) {
                result.records.push_back({std::nullopt, std::current_exception()});
            }
        }
        return result;
    }

private:
    struct state {
        std::function<Record(index)> compute;
        computed_records_options options;
    };

    struct outcome {
        std::optional<Record> record;
        std::exception_ptr failure;
    };

    struct block {
        std::vector<outcome> records;

        Record const& operator[](std::size_t k) const {
            outcome const& found = records[k];
            if (!found.record) std::rethrow_exception(found.failure);
            return *found.record;
        }
    };

    std::uint64_t size_;
    std::shared_ptr<state const> state_;
};

template <class Compute>
computed_records(count, Compute, computed_records_options = {})
    -> computed_records<std::remove_cvref_t<std::invoke_result_t<Compute&, index>>>;

} // namespace dataparallel
