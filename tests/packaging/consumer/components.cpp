// Uses what the components bring: Boost, xxHash, libarchive, libcurl and MPI.

#include <archive.h>
#include <boost/version.hpp>
#include <curl/curl.h>
#include <mpi.h>
#include <nlohmann/json_fwd.hpp>
#include <xxhash.h>

int main() {
    int is_running = 1;
    MPI_Initialized(&is_running);
    return is_running == 0 && curl_version() != nullptr && archive_version_number() > 0 ? 0 : 1;
}
