#!/usr/bin/env bash
# Usage: misuse.sh COMPILER FLAG...
# Each mistake fails to compile with one error, in a short message that names the cause. Its correction compiles.
# shellcheck source=tests/headers/common.sh
source "$(dirname "$0")/common.sh"
export LC_ALL=C
compile=("$@")
max_lines=30

# compiles STATEMENTS, after the headers in $included. What the compiler says goes to $work/said.
compiles() {
  {
    printf '#include <dataparallel/%s.hpp>\n' "${included[@]}"
    echo "namespace dp = dataparallel; void use($parameters) { $1 }"
  } >"$work/use.cpp"
  "${compile[@]}" -Wno-unused-parameter -fsyntax-only "$work/use.cpp" >"$work/said" 2>&1
}

status=0 corrections=''
# refused CAUSE MISTAKE CORRECTION
refused() {
  local fault=''
  corrections+="(void)($3); "
  if compiles "(void)($2);"; then
    fault='compiles'
  elif ! grep -qF -- "$1" "$work/said"; then
    fault="does not say: $1"
  elif (($(grep -c 'error:' "$work/said") != 1 || $(wc -l <"$work/said") > max_lines)); then
    fault="gives several errors, or more than $max_lines lines"
  fi
  echo "$2: ${fault:-refused in $(wc -l <"$work/said") lines}"
  if [[ -n $fault ]]; then cat "$work/said"; status=1; fi
}

check_corrections() {
  compiles "$corrections" || { cat "$work/said"; status=1; }
  corrections=''
}

included=(comm/collectives)
parameters='dp::any_communicator& comm, std::string text, int* pointer'
refused 'c.rank()' 'dp::barrier(text)' 'dp::barrier(comm)'
refused 'sendable' 'dp::all_gather(comm, pointer)' 'dp::all_gather(comm, *pointer)'
refused 'sendable' 'dp::broadcast(comm, pointer)' 'dp::broadcast(comm, *pointer)'
check_corrections

included=(order/shard plan/batch plan/cost plan/deal)
parameters='dp::order order, std::vector<int> lengths, std::vector<double> seconds, dp::plan plan'
refused 'a shard ends a pipeline' 'order | dp::shard({}) | dp::batch({.size = 4})' 'order | dp::batch({.size = 4})'
refused 'range of integers' 'order | dp::batch(seconds, {.size = 4})' 'order | dp::batch(lengths, {.size = 4})'
refused 'this takes a plan' 'order | dp::deal({})' 'order | dp::batch({.size = 4}) | dp::deal({})'
refused 'deleted' 'dp::costliest_batch(order | dp::batch({}))' 'dp::costliest_batch(plan)'
check_corrections

included=(mesh/mesh plan/deal)
parameters='dp::mesh mesh'
refused 'cp_shard' 'dp::deal(mesh.cp_shard())' 'dp::deal(mesh.data_shard())'
check_corrections
exit $status
