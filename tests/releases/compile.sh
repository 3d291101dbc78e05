#!/usr/bin/env bash
# Usage: compile.sh COMMIT CLANG FLAG...
# Compiles the manual's code blocks and the examples of a release, from git's history, against today's headers.
set -euo pipefail
cd "$(dirname "$0")/../.."
commit=$1 compile=("${@:2}" -fpch-instantiate-templates)
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "skipped: this checkout's history lacks the release, $commit"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git archive "$commit" README.md docs examples tests/docs | tar -x -C "$work"

git ls-tree -r --name-only "$commit" include | grep -v /detail/ | while read -r header; do
  [[ -e $header ]] || { echo "the released header $header is gone"; exit 1; }
done

# The umbrella is most of each unit.
echo '#include <dataparallel/dataparallel.hpp>' >"$work/umbrella.hpp"
"${compile[@]}" -x c++-header "$work/umbrella.hpp" -o "$work/umbrella.pch"
umbrella=(-include-pch "$work/umbrella.pch")

for pages in light heavy; do "$work/tests/docs/compile.sh" $pages "${compile[@]}" "${umbrella[@]}"; done
for example in "$work"/examples/*/*.cpp; do
  echo "${example#"$work/"}"
  start=()
  if grep -q '<dataparallel/dataparallel.hpp>' "$example"; then start=("${umbrella[@]}"); fi
  "${compile[@]}" "${start[@]}" -I"$work/examples" -fsyntax-only "$example"
done
