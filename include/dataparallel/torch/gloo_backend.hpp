#pragma once

// Needs a libtorch with Gloo, and -DUSE_C10D_GLOO.

#include <dataparallel/comm/connect.hpp>
#include <dataparallel/torch/detail/addresses.hpp>
#include <dataparallel/torch/detail/rendezvous.hpp>
#include <dataparallel/torch/subgroups.hpp>

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <chrono>
#include <cstdint>
#include <sstream>
#include <string>

#ifndef USE_C10D_GLOO
#error "libtorch declares its Gloo back end only with -DUSE_C10D_GLOO; add that to the flags of this file"
#endif

namespace dataparallel {

/// Options of `gloo_backend`. One that is left out is read from the variable that PyTorch reads.
struct gloo_backend_options {
    /// Of rank 0's machine; `MASTER_ADDR`.
    std::string address = {};
    /// Of the store in which the ranks meet; `MASTER_PORT`.
    count port = 0;
    /// The network interfaces that join the ranks, with commas between them; `GLOO_SOCKET_IFNAME`, or else the one
    /// that leads to `address`.
    std::string interface = {};
};

namespace detail {

class gloo_joiner {
public:
    gloo_joiner(gloo_backend_options const& options, launch_site const& site)
        : place_(site.place.value_or(launch_info())), timeout_(site.timeout.value_or(std::chrono::minutes(10))) {
        constexpr std::uint64_t last_port = 65535;
        std::uint64_t const port = options.port != 0 ? options.port : count(site.env.number("MASTER_PORT").value_or(0));
        if (port == 0 || port > last_port)
            fail<config_error>("connect: MASTER_PORT is ", port, "; it must be from 1 to ", last_port);
        at_ = {options.address.empty() ? std::string(site.env.text("MASTER_ADDR")) : options.address,
               static_cast<std::uint16_t>(port)};
        interfaces_ = options.interface.empty() ? site.env.text("GLOO_SOCKET_IFNAME") : options.interface;
        agent_serves_ = site.env.text("TORCHELASTIC_USE_AGENT_STORE") == "True" &&
                        site.env.number_if_valid("MASTER_PORT") == int{at_.port};
    }

    static std::string obstacle(gloo_backend_options const& options, launch_site const& site) {
        if (!site.place) return "Gloo needs RANK and WORLD_SIZE";
        if (options.address.empty() && !site.env.has("MASTER_ADDR"))
            return "Gloo needs MASTER_ADDR, the name of rank 0's machine, and MASTER_PORT, a free port there";
        if (options.port == 0 && !site.env.has("MASTER_PORT"))
            return "Gloo needs MASTER_PORT, a free port on rank 0's machine";
        return "";
    }

    any_communicator join() const {
        auto const store =
            explained(message(serves() ? "cannot serve a store at " : "cannot meet in the store at ", at_.text()),
                      "MASTER_ADDR must be rank 0's machine, and MASTER_PORT a port there that no other job uses",
                      [&] { return store_rendezvous(open_store(), place_.rank, place_.ranks, timeout_).meet(); });
        auto group = explained("Gloo cannot join the ranks",
                               "set GLOO_SOCKET_IFNAME on each machine to the network interface that joins them",
                               [&] { return make_group(store, place_.rank, place_.ranks); });
        auto comm = with_subgroups(
            torch_communicator(std::move(group)), store,
            [self = *this](auto const& keys, int rank, int ranks) { return self.make_group(keys, rank, ranks); });
        barrier(comm); // Gloo fails a rank that is still connecting when another leaves.
        return comm;
    }

private:
    bool serves() const { return place_.rank == 0 && !agent_serves_; }

    template <class Work>
    std::invoke_result_t<Work> explained(std::string const& what, char const* remedy, Work const& work) const {
        std::string cause;
        try {
            return work();
        } catch (error const&) {
            throw;
        } catch (c10::Error const& problem) {
            cause = problem.what_without_backtrace();
        } catch (std::exception const& problem) {
            cause = problem.what();
        }
        fail<comm_error>("connect: rank ", place_.rank, ": ", what, " (", cause, "); ", remedy);
    }

    c10::intrusive_ptr<c10d::Store> open_store() const {
        c10d::TCPStoreOptions options;
        options.port = at_.port;
        options.isServer = serves();
        options.timeout = timeout_;
        options.multiTenant = true;
        options.useLibUV = false; // Some builds lack it, and a client works with either server.
        if (serves()) options.masterListenFd = listen_at(at_);
        return c10::make_intrusive<c10d::TCPStore>(at_.host, options);
    }

    c10::intrusive_ptr<c10d::Backend> make_group(c10::intrusive_ptr<c10d::Store> const& store, int rank,
                                                 int ranks) const {
        using gloo = c10d::ProcessGroupGloo;
        auto const options = gloo::Options::create(timeout_);
        std::istringstream names(interfaces_);
        for (std::string name; std::getline(names, name, ',');)
            options->devices.push_back(gloo::createDeviceForInterface(name));
        if (options->devices.empty()) options->devices = {gloo::createDeviceForHostname(own_address_towards(at_))};
        return c10::make_intrusive<gloo>(store, rank, ranks, options);
    }

    launch_info place_;
    std::chrono::milliseconds timeout_;
    store_address at_;
    std::string interfaces_;
    bool agent_serves_ = false;
};

} // namespace detail

/// Lets `connect` use Gloo, under any launcher that gives ranks their places. They meet in a store at `MASTER_ADDR`
/// and `MASTER_PORT`, which torchrun's agent or else rank 0 serves. The communicator can make subgroups.
inline backend gloo_backend(gloo_backend_options const& options = {}) {
    return backend({backend_kind::gloo,
                    [options](detail::launch_site const& site) { return detail::gloo_joiner::obstacle(options, site); },
                    [options](detail::launch_site const& site) { return detail::gloo_joiner(options, site).join(); }});
}

} // namespace dataparallel
