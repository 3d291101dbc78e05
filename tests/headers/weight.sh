#!/usr/bin/env bash
# Usage: weight.sh G++
# The umbrella and a plan take g++ at most twice the work of <range/v3/view.hpp>. The work is counted as the memory that
# the compiler allocates, which follows its time and is the same in every run.
# shellcheck source=tests/headers/common.sh
source "$(dirname "$0")/common.sh"
export LC_ALL=C

# megabytes FILE FLAG...
megabytes() {
  "${@:2}" -std=c++20 -I.. -c -o /dev/null -ftime-report "$1" 2>&1 | sed -nE 's/^ *TOTAL.* ([0-9]+)M$/\1/p' | grep .
}

echo '#include <range/v3/view.hpp>' >"$work/baseline.cpp"
baseline=$(megabytes "$work/baseline.cpp" "$@")
ours=$(megabytes "$here/../../bench/headers/umbrella_and_plan.cpp" "$@")
echo "the umbrella and a plan: $ours MB; range/v3/view.hpp: $baseline MB"
((ours <= 2 * baseline))
