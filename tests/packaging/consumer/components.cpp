// Uses what the components bring: Boost, xxHash, libcurl and MPI.

#include <dataparallel/comm/detail/mpi_calls.hpp>
#include <dataparallel/core/detail/checksum.hpp>

#include <boost/version.hpp>
#include <curl/curl.h>
#include <nlohmann/json_fwd.hpp>

int main() { return !dataparallel::detail::mpi_is_running() && curl_version() != nullptr ? 0 : 1; }
