#pragma once

// Needs Boost.Interprocess.

#include <dataparallel/os/file.hpp>

#include <boost/interprocess/mapped_region.hpp>

#include <cstddef>
#include <memory>
#include <span>

namespace dataparallel::detail::os {

/// The whole of a file in memory, whose pages all processes share. Copies share one mapping, and need no open file.
class mapping {
public:
    enum class access { read, write };

    mapping() = default;

    explicit mapping(file const& whole, access wanted = access::read) {
        namespace ipc = boost::interprocess;
        auto const status = whole.status();
        if (S_ISDIR(status.st_mode)) whole.refuse("map", EISDIR);
        if (status.st_size == 0) return;
        try {
            region_ = std::make_shared<ipc::mapped_region const>(
                mappable{whole.number()}, wanted == access::read ? ipc::read_only : ipc::read_write);
        } catch (ipc::interprocess_exception const& problem) {
            whole.refuse("map", problem.get_native_error());
        }
    }

    /// Writing to them needs `access::write`.
    std::span<std::byte> bytes() const {
        if (!region_) return {};
        return {static_cast<std::byte*>(region_->get_address()), region_->get_size()};
    }

private:
    struct mappable {
        int number;
        boost::interprocess::mapping_handle_t get_mapping_handle() const { return {number, false}; }
    };

    std::shared_ptr<boost::interprocess::mapped_region const> region_;
};

} // namespace dataparallel::detail::os
