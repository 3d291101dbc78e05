#pragma once

#include <dataparallel/comm/detail/launch_site.hpp>
#include <dataparallel/comm/single_communicator.hpp>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace dataparallel {

/// The ways in which `connect` joins ranks, from the one that it prefers.
enum class backend_kind { single, shm, mpi, gloo };

/// Options of `connect`.
struct connect_options {
    /// The longest wait for another rank, to join or in a collective. By default it is 10 minutes, and none on MPI.
    std::optional<std::chrono::milliseconds> timeout = std::nullopt;
    /// Where the launcher's variables are read.
    environment_lookup environment = [](char const* name) -> char const* { return std::getenv(name); };
};

namespace detail {

/// The base of what a back end's header gives to `connect`.
struct backend_functions {
    backend_kind kind;
    /// Why it cannot serve the launch; empty if it can. Unless it is the last choice, the answer must not depend on
    /// anything that can differ between the ranks.
    std::function<std::string(launch_site const&)> obstacle;
    std::function<any_communicator(launch_site const&)> join;
};

} // namespace detail

/// A back end that `connect` may use: the result of `shm_backend`, `mpi_backend` or `gloo_backend`.
class backend {
public:
    /// For the library's own use.
    explicit backend(detail::backend_functions given) : functions_(std::move(given)) {}
    /// For the library's own use.
    detail::backend_functions const& functions() const { return functions_; }

private:
    detail::backend_functions functions_;
};

namespace detail {

[[noreturn]] inline void refuse_launch(launch_site const& site, std::vector<backend> const& backends) {
    std::string reasons;
    for (backend const& given : backends) reasons += ". " + given.functions().obstacle(site);
    std::string missing;
    auto const suggest = [&](backend_kind kind, bool would_serve, char const* text) {
        auto const is_of_kind = [&](backend const& given) { return given.functions().kind == kind; };
        if (would_serve && std::ranges::none_of(backends, is_of_kind))
            missing += message(missing.empty() ? ". Add " : ", or ", text);
    };
    suggest(backend_kind::shm, site.is_on_one_node(), "shm_backend() from <dataparallel/comm/shm_backend.hpp>");
    suggest(backend_kind::mpi, site.speaks_to_mpi(), "mpi_backend() from <dataparallel/comm/mpi_backend.hpp>");
    suggest(backend_kind::mpi, site.starter == launcher::slurm && !site.speaks_to_mpi(),
            "mpi_backend() from <dataparallel/comm/mpi_backend.hpp> with srun --mpi=pmix or pmi2");
    suggest(backend_kind::gloo, site.place.has_value(), "gloo_backend() from <dataparallel/torch/gloo_backend.hpp>");
    fail<config_error>("connect: ", site.describe(), ", and no back end that was passed can join them", reasons,
                       missing);
}

/// Null for a job of one rank.
inline backend_functions const* choose_backend(launch_site const& site, std::vector<backend> const& backends) {
    if (site.place && site.place->ranks == 1) return nullptr;
    for (auto const kind : {backend_kind::shm, backend_kind::mpi, backend_kind::gloo})
        for (backend const& given : backends)
            if (given.functions().kind == kind && given.functions().obstacle(site).empty()) return &given.functions();
    refuse_launch(site, backends);
}

inline launch_site site_of(connect_options const& options) {
    if (!options.environment) fail<config_error>("connect: environment is empty; leave it at its default");
    if (options.timeout && options.timeout->count() <= 0)
        fail<config_error>("connect: timeout is ", options.timeout->count(), " ms; make it positive or leave it unset");
    return {options.environment, options.timeout};
}

} // namespace detail

/// Collective. The communicator of the whole job, whatever started it. One process needs no back end. For several,
/// it takes the first of shared memory, MPI and Gloo that is in `backends` and can serve the launch. If none can, it
/// throws a `config_error` that says which to add.
[[nodiscard]] inline any_communicator connect(std::vector<backend> const& backends = {},
                                              connect_options const& options = {}) {
    auto const site = detail::site_of(options);
    auto const* const chosen = detail::choose_backend(site, backends);
    if (chosen == nullptr) return single_communicator();
    return chosen->join(site);
}

/// What `connect` would use, or the error with which it would refuse the launch. It waits for no other rank.
[[nodiscard]] inline backend_kind chosen_backend(std::vector<backend> const& backends,
                                                 connect_options const& options = {}) {
    auto const* const chosen = detail::choose_backend(detail::site_of(options), backends);
    return chosen == nullptr ? backend_kind::single : chosen->kind;
}

} // namespace dataparallel
