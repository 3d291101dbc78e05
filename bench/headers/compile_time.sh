#!/usr/bin/env bash
# Usage: bench/headers/compile_time.sh [COMPILER [FLAG...]]
# CPU seconds to compile a file that packs a plan, by what it includes, against one that includes only
# <range/v3/view.hpp>. The files take turns, and the least of $RUNS runs (3) counts.
set -euo pipefail
cd "$(dirname "$0")/../.."
compile=("${@:-g++}" -std=c++20 -Iinclude -c -o /dev/null -x c++ -)
export LC_ALL=C TIMEFORMAT='%U %S'

whole=$(<bench/headers/plan.cpp)
names=('range/v3/view.hpp alone' 'two headers, and a plan' 'plan.hpp, and a plan' 'the umbrella, and a plan')
sources=(
  '#include <range/v3/view.hpp>'
  "$whole"
  "#include <dataparallel/plan.hpp>${whole##*.hpp>}"
  "#include <dataparallel/dataparallel.hpp>${whole##*.hpp>}"
)

for _ in $(seq "${RUNS:-3}"); do
  for k in "${!sources[@]}"; do
    seconds=$({ time "${compile[@]}" <<<"${sources[k]}" 2>&3; } 2>&1)
    echo "$seconds ${names[k]}"
  done
done 3>&2 | awk '
  { seconds = $1 + $2; name = $0; sub(/^[^ ]+ [^ ]+ /, "", name) }
  !(name in least) { names[++files] = name; least[name] = seconds }
  seconds < least[name] { least[name] = seconds }
  END { for (k = 1; k <= files; ++k) printf "%-26s %5.2f s  %4.2fx\n", names[k], least[names[k]], least[names[k]] / least[names[1]] }'
