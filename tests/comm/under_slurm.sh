#!/usr/bin/env bash
# Usage: scripts/slurm under_slurm.sh JOB MPICH_JOB
# Checks what `JOB place` finds out, and what `JOB connect` chooses, under real srun and sbatch, and under MPI's
# launchers inside an allocation.
set -euo pipefail
job=$1
mpich_job=$2

expect() { # PLACES COMMAND...
  local found
  found=$("${@:2}" | sort | xargs)
  if [[ $found != "$1" ]]; then
    echo "${*:2}: expected '$1' but found '$found'" >&2
    exit 1
  fi
}

# Runs a script in an allocation of four tasks on two nodes, and prints its output.
batch() { # SCRIPT
  sbatch --quiet -N2 -n4 --ntasks-per-node=2 --output=/run/batch.out --wrap="$1; touch /run/batch.done"
  wait_for_batch
}

wait_for_batch() {
  local end=$((SECONDS + 200))
  until [[ -e /run/batch.done ]] || ((SECONDS > end)); do sleep 0.2; done
  cat /run/batch.out
  rm /run/batch.{out,done}
}

submit_from_a_step() {
  srun -N1 -n2 sh -c "[ \$SLURM_PROCID = 1 ] ||
    sbatch --quiet --output=/run/batch.out --wrap='\"$job\" place; touch /run/batch.done'"
  wait_for_batch
}

two_by_two() { echo "$1:0/4:0/2 $1:1/4:1/2 $1:2/4:0/2 $1:3/4:1/2"; }

expect "slurm:0/4:0/3 slurm:1/4:1/3 slurm:2/4:2/3 slurm:3/4:0/1" srun -N2 -n4 --distribution=plane=3 "$job" place
expect "slurm:0/2:0/1 slurm:1/2:0/1" srun -N2 -n2 --mpi=pmi2 "$job" place
expect "none:0/1:0/1" batch "'$job' place"
expect "none:0/1:0/1" submit_from_a_step
expect "$(two_by_two slurm)" batch "srun '$job' place"
expect "$(two_by_two open_mpi)" batch "mpirun.openmpi --bind-to none '$job' place"
expect "$(two_by_two mpich)" batch "mpirun.mpich -iface lo '$job' place"
srun -N1 -n3 --mpi=pmix "$job" conforms 3 3

expect "single:1" batch "'$job' connect shm mpi"
expect "shm:3" srun -N1 -n3 "$job" connect shm mpi
expect "mpi:2" srun -N2 -n2 --mpi=pmi2 env UCX_TLS=self,sm "$mpich_job" connect shm mpi
expect "mpi:3" srun -N1 -n3 --mpi=pmix "$job" connect mpi
if refusal=$(srun -N2 -n2 "$job" connect shm mpi 2>&1); then exit 1; fi
[[ $(grep -c 'MPI needs srun --mpi=pmix.*Add gloo_backend' <<<"$refusal") == 2 ]]
