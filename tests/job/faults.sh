#!/usr/bin/env bash
# Usage: faults.sh PROGRAM FIRST_SEED ROUNDS
# Runs test_job_faults on a small file system of its own.
set -euo pipefail
export INODES=1000
# shellcheck disable=SC2016 # the inner shell expands it
exec "$(dirname "$0")/../cache/on-small-disk" bash -c 'exec "$0" "$SMALL_DISK" "$@"' "$@"
