#!/usr/bin/env bash
# Usage: connect.sh JOB LAUNCHER...
# What `connect` chooses under an MPI's launcher. The number of ranks follows the words of LAUNCHER.
set -euo pipefail
job=$1
launcher=("${@:2}")

gives() { # OUTPUT RANKS COMMAND...
  diff <(echo "$1") <(timeout 120 "${launcher[@]}" "${@:2}" || echo "status $?")
}
refused() { # MESSAGE RANKS COMMAND...
  local output status=0
  output=$(timeout 120 "${launcher[@]}" "${@:2}" 2>&1) || status=$?
  if ((status == 0 || status == 124)) || [[ $output != *"$1"* ]]; then
    echo "${*:2}: expected a failure that says '$1', but got status $status and: $output" >&2
    exit 1
  fi
}

gives single:1 1 "$job" connect
gives mpi:2 2 "$job" connect mpi
gives shm:3 3 "$job" connect mpi shm
# shellcheck disable=SC2016 # each rank's shell expands these
rank='${OMPI_COMM_WORLD_RANK:-$PMI_RANK}'
# Behind wrappers, ranks have different parents.
gives shm:2 2 sh -c "'$job' connect shm; exit \$?"
gives mpi:2 2 sh -c "RANK=$rank WORLD_SIZE=2 '$job' connect shm mpi"
refused "but MPI says rank" 2 sh -c "RANK=\$((1 - $rank)) WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 '$job' connect mpi"
refused "or mpi_backend() from <dataparallel/comm/mpi_backend.hpp>" 2 "$job" connect
refused "rank 1 gives up" 2 "$job" connect_and_fail
