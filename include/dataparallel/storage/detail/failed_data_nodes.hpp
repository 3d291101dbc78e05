#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <mutex>
#include <string>

namespace dataparallel::detail {

/// The DataNodes that reads avoid. A NameNode goes on sending readers to a dead one for about ten minutes.
class failed_data_nodes {
public:
    /// A name or an IPv4 address. WebHDFS would take the colon of an IPv6 address for the start of a port.
    void add(std::string const& host) {
        if (host.empty() || host.find_first_of("[:") != std::string::npos) return;
        std::scoped_lock const lock(mutex_);
        std::erase_if(nodes_, [&](node const& known) { return known.host == host; });
        nodes_.push_back({host, std::chrono::steady_clock::now() + std::chrono::minutes(10)});
        if (nodes_.size() > max_nodes) nodes_.pop_front();
    }

    void clear() {
        std::scoped_lock const lock(mutex_);
        nodes_.clear();
    }

    /// With commas between them.
    std::string hosts() {
        std::scoped_lock const lock(mutex_);
        while (!nodes_.empty() && nodes_.front().until < std::chrono::steady_clock::now()) nodes_.pop_front();
        std::string all;
        for (node const& failed : nodes_) all.append(all.empty() ? "" : ",").append(failed.host);
        return all;
    }

private:
    static constexpr std::size_t max_nodes = 32; // They go into a URL.

    struct node {
        std::string host;
        std::chrono::steady_clock::time_point until;
    };

    std::mutex mutex_;
    std::deque<node> nodes_;
};

} // namespace dataparallel::detail
