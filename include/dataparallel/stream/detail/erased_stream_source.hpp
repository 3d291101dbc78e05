#pragma once

#include <dataparallel/stream/stream_options.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace dataparallel::detail {

/// Holds a stream's records, of whatever type, as they pass from a part through the shuffle buffer into a window.
class record_mover {
public:
    record_mover() = default;
    record_mover(record_mover const&) = delete;
    record_mover& operator=(record_mover const&) = delete;
    virtual ~record_mover() = default;

    /// Returns how many of the part's first `skip` records it has passed over.
    virtual std::uint64_t open(std::uint64_t part, std::uint64_t skip) = 0;
    /// Makes the open part's next record the current one; false at its end.
    virtual bool read() = 0;
    /// Exchanges the current record with a slot of the buffer. Either may be empty.
    virtual void exchange(std::size_t slot) = 0;
    /// Appends the current record to the window, and returns its length.
    virtual std::uint64_t keep() = 0;
    /// A digest of the record that was kept last.
    virtual std::uint64_t content() const = 0;
    /// The window's `std::vector<Record>`. The next starts empty.
    virtual std::shared_ptr<void const> close_window() = 0;
};

/// A `stream_source` and its length function, without the record's type.
class erased_stream_source {
public:
    erased_stream_source() = default;
    erased_stream_source(erased_stream_source const&) = delete;
    erased_stream_source& operator=(erased_stream_source const&) = delete;
    virtual ~erased_stream_source() = default;

    virtual std::uint64_t parts() const = 0;
    virtual std::span<std::uint64_t const> sizes() const = 0;
    /// The source must outlive it.
    virtual std::unique_ptr<record_mover> new_mover() const = 0;

    /// Whether the next two work.
    virtual bool can_send() const = 0;
    /// One record of a window's `std::vector<Record>`.
    virtual std::string to_bytes(void const* records, index place) const = 0;
    /// A window's `std::vector<Record>`.
    virtual std::shared_ptr<void const> from_bytes(std::vector<std::string> const& records, int sender) const = 0;
};

} // namespace dataparallel::detail
