#!/usr/bin/env bash
# Usage: backends.sh EXAMPLE MPIRUN
# An example prints the same on every back end and number of ranks, and refuses a launch that contradicts its options.
set -euo pipefail
example=$1
mpirun=$2

alone=$("$example" --ranks 1)
echo "$alone"
[[ $alone =~ ^[1-9][0-9]*\ of\ [1-9][0-9]*\ texts\ right ]]

same() { diff <(echo "$alone") <("$@"); }
same "$example" --ranks 4
same "$example" --backend shm --ranks 5
same "$mpirun" 2 "$example"
same "$mpirun" 2 "$example" --backend shm
same "$mpirun" 2 "$example" --backend mpi

refused() { # MESSAGE COMMAND...
  local output
  if output=$("${@:2}" 2>&1) || [[ $output != *"$1"* ]]; then
    echo "${*:2}: expected a failure that says '$1', but got: $output" >&2
    exit 1
  fi
}
refused "--ranks is 3 but the job was started with 1" "$example" --backend mpi --ranks 3
refused "drop --backend threads" env RANK=0 WORLD_SIZE=2 "$example" --backend threads
refused "Add gloo_backend()" env RANK=0 WORLD_SIZE=2 "$example"
refused 'RANK is "3x"' env RANK=3x WORLD_SIZE=8 "$example"
