#!/usr/bin/env bash
# Usage: misuse.sh COMPILER FLAG...
# Each mistake fails to compile with one error, in a short message that names the cause. Its correction compiles.
# The mistakes of a group share a unit, so that the headers are parsed once. A static_assert fails only once for the
# same types, so no two of them may have those in common. clang stops at 20 errors.
# shellcheck source=tests/headers/common.sh
source "$(dirname "$0")/common.sh"
export LC_ALL=C
compile=("$@")
max_lines=20 # for each mistake, on average

status=0 code='' mistakes=0
declare -A causes=()

# refused CAUSE MISTAKE [CORRECTION]. The other tests compile correct loaders and feeds, which take long.
refused() {
  code+="void mistake_$((++mistakes))($parameters) { (void)($2); }"$'\n'
  code+="void correction_$mistakes($parameters) { (void)(${3:-0}); }"$'\n'
  causes[$1]=$((${causes[$1]:-0} + 1))
}

# check HEADER...: compiles the mistakes so far. A correction that failed would be one error too many.
check() {
  local faults='' cause
  {
    printf '#include <dataparallel/%s.hpp>\n' "$@"
    echo "namespace dp = dataparallel; $types"
    echo "$code"
  } >"$work/use.cpp"
  "${compile[@]}" -Wno-unused-parameter -fsyntax-only "$work/use.cpp" 2>&1 |
    grep -vE '^(In file included| +) from ' >"$work/said" || true
  grep ' error:' "$work/said" >"$work/errors" || true
  for cause in "${!causes[@]}"; do
    (($(grep -cF -- "$cause" "$work/errors") == ${causes[$cause]})) ||
      faults+="expected ${causes[$cause]} errors that say: $cause"$'\n'
  done
  (($(wc -l <"$work/errors") == mistakes)) || faults+="expected $mistakes errors in all"$'\n'
  (($(wc -l <"$work/said") <= mistakes * max_lines)) || faults+="expected at most $max_lines lines for each"$'\n'
  echo "$mistakes mistakes are refused in $(wc -l <"$work/said") lines"
  if [[ -n $faults ]]; then cat "$work/said"; printf %s "$faults"; status=1; fi
  code='' mistakes=0 causes=()
}

types='template <int> struct plain { int id; };
struct holder { plain<0> inner; void serialize(auto& archive) { archive(inner); } };
// A user may overload our names for types that we refuse.
int all_gather(dp::any_communicator const&, plain<5> const&);
int gather(dp::communicator auto&, plain<5> const&);
int broadcast(dp::any_communicator&, plain<5> const&);
int all_to_all(dp::any_communicator&, std::vector<plain<5>> const&);'

parameters='dp::any_communicator& comm, std::string text, int* pointer, holder outer'
refused 'barrier' 'dp::barrier(text)' 'dp::barrier(comm)'
refused 'void serialize' 'dp::all_gather(comm, pointer)' 'dp::all_gather(comm, *pointer)'
refused 'void serialize' 'dp::broadcast(comm, *new plain<1>)' 'dp::broadcast(comm, *pointer)'
refused 'void serialize' 'dp::gather(comm, std::vector<plain<2>>()).size()' 'gather(comm, plain<5>())'
refused 'void serialize' 'dp::all_to_all(comm, std::vector<plain<3>>()).size()' 'all_to_all(comm, std::vector<plain<5>>())'
refused 'void serialize' 'dp::to_bytes(plain<4>()).size()' 'all_gather(comm, plain<5>())'
refused 'void serialize' 'dp::broadcast(comm, outer)' 'broadcast(comm, *new plain<5>)'

parameters='dp::order order, std::vector<int> lengths, std::vector<double> seconds, dp::plan plan, dp::mesh mesh'
refused 'a shard ends a pipeline' 'order | dp::shard({}) | dp::batch({.size = 4})' 'order | dp::batch({.size = 4})'
refused 'range of integers' 'order | dp::batch(seconds, {.size = 4})' 'order | dp::batch(lengths, {.size = 4})'
refused 'this takes a plan' 'order | dp::deal({})' 'order | dp::batch({.size = 4}) | dp::deal({})'
refused 'deleted' 'dp::costliest_batch(order | dp::batch({}))' 'dp::costliest_batch(plan)'
refused 'cp_shard' 'dp::deal(mesh.cp_shard())' 'dp::deal(mesh.data_shard())'
check comm/{all_to_all,collectives,object_bytes} mesh/mesh order/shard plan/{batch,cost,deal}

types='using tokens = dp::computed_records<std::vector<int>>;
using plans = dp::plan (*)(std::uint64_t);
using floats = std::vector<std::vector<float>>;
struct example {};
int collate(dp::batch_view const&, std::span<example const>, dp::token_batch<>&);
int collate(std::vector<example> const&, dp::token_batch<>&);'

parameters='dp::batch_view batch, dp::load_context context, dp::token_batch<> out'
refused 'collate takes' 'dp::collate(batch, floats(), out).shape' 'collate(batch, std::vector<example>(), out)'
refused 'collate takes' 'dp::collate(batch, [](dp::index) { return 1; }, out)'
refused 'collate takes' 'dp::collate(context, std::vector<double>(), out, {.pad_token = 1})'
refused 'collate takes' 'dp::collate(std::vector<int>(), out)' 'collate(std::vector<example>(), out)'

parameters='plans plan_of, tokens source, std::identity same, dp::collate_tokens<> collate'
refused 'collated as tokens' 'dp::loader(plan_of, source, [](auto const&) { return 1.0; }, collate)'
refused 'a collation takes' 'dp::loader(plan_of, source, same, [](std::vector<int> const& one) { return one; })'
refused 'a collation must return' 'dp::loader(plan_of, source, same, [](std::span<std::vector<int>>) {})'
refused 'a transform takes' 'dp::loader(plan_of, source, [](int) { return 1; }, collate)'
refused 'reads a record source' 'dp::loader(plan_of, floats(), same, collate)'
refused "loader's plan_of" 'dp::loader([] { return dp::plan(); }, source, same, collate)'

parameters='dp::any_communicator& comm, dp::mesh mesh, plans plan_of, tokens source'
refused 'collated as tokens' 'dp::feed(comm, mesh, plan_of, dp::computed_records(1, [](dp::index) { return 1.0F; }))'
refused 'a collation takes' 'dp::feed(comm, mesh, plan_of, source, [](int) { return 1; })'
refused 'takes a record source' 'dp::feed(comm, mesh, plan_of, floats())'
refused 'takes a record source' 'dp::feed(comm, mesh, plan_of, [] { return 1; }, {.loader = {.workers = 1}})'
refused "feed's plan_of" 'dp::feed(comm, mesh, [=](std::uint64_t epoch) { return plan_of(epoch) | dp::deal({}); }, source)'
refused "feed's plan_of" 'dp::feed(comm, mesh, plan_of(0), source)'
check load/feed plan/deal records/computed_records
exit $status
