#!/usr/bin/env bash
# What the checks of headers share. It moves to include/dataparallel, and makes the scratch folder $work.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cd "$here/../../include/dataparallel"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# headers light|heavy|all. The heavy ones need libtorch or Arrow.
headers() {
  local -A keep=([light]='-vE' [heavy]='-E')
  find . -name '*.hpp' -printf '%P\n' | sort |
    if [[ $1 == all ]]; then cat; else grep "${keep[$1]}" '^torch/|^storage/(detail/)?arrow|^format/(detail/)?(table\.hpp|arrow_|parquet_)'; fi
}

# The names in the #include lines of some files.
includes_of() { sed -nE 's/^\s*#\s*include\s*[<"]([^>"]+).*/\1/p' "$@"; }

# Our own headers among them.
own_includes_of() { includes_of "$@" | sed -n 's|^dataparallel/||p'; }
