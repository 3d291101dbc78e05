#!/usr/bin/env bash
# Usage: scripts/on-loopback launchers.sh TESTS torchrun PYTHON
#        scripts/slurm launchers.sh TESTS slurm
# `connect` with shared memory and Gloo under real launchers. Rank 0 adds a line to a file for each job that it joins.
set -euo pipefail
rank=("$1" '[.launched]')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export JOINED_JOBS=$work/joined OMP_NUM_THREADS=1

expect() { # JOBS COMMAND...
  : >"$JOINED_JOBS"
  if ! "${@:2}" &>"$work/output" || [[ $(xargs <"$JOINED_JOBS") != "$1" ]]; then
    cat "$work/output"
    echo "${*:2}: expected success and '$1', and found '$(xargs <"$JOINED_JOBS")'" >&2
    exit 1
  fi
}

if [[ $2 == slurm ]]; then
  export MASTER_ADDR=localhost MASTER_PORT=29500
  expect gloo:3 srun -N2 -n3 "${rank[@]}"
  expect gloo:4 sbatch --wait -N2 -n4 --ntasks-per-node=2 --output="$work/batch" \
    --wrap="mpirun.openmpi --bind-to none ${rank[*]@Q}"
  exit
fi

torchrun=(timeout 200 "$3" -m torch.distributed.run --no-python --nproc-per-node 2 --local-addr 127.0.0.1)
two_agents() { # OPTION...
  local first status=0
  "${torchrun[@]}" --nnodes 2 --node-rank 0 "$@" "${rank[@]}" &
  first=$!
  "${torchrun[@]}" --nnodes 2 --node-rank 1 "$@" "${rank[@]}" || status=1
  wait $first && return $status
}

expect shm:2 "${torchrun[@]}" --master-addr 127.0.0.1 --master-port 29500 "${rank[@]}"
expect gloo:4 two_agents --master-addr 127.0.0.1 --master-port 29501
# The store outlives the first attempt, and only the agent whose rank failed counts the restart.
FAIL_ONCE=$work/failed expect "gloo:4 gloo:4" \
  two_agents --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:29502 --rdzv-id job --max-restarts 1
