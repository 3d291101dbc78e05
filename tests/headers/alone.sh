#!/usr/bin/env bash
# Usage: alone.sh light|heavy PART PARTS CLANG FLAG...
# Compiles each public header as the only include of a unit; this run takes part PART, from 0, of PARTS.
# Two economies hide no missing include. A unit starts from a precompiled header only if its header includes that one
# anyway. A header needs no unit if it is the first include of another that starts from the same.
# shellcheck source=tests/headers/common.sh
source "$(dirname "$0")/common.sh"
which=$1 part=$2 parts=$3
compile=("${@:4}" -fpch-instantiate-templates)
mapfile -t public < <(headers "$which" | grep -vE '^os/|/detail/')

# Worth precompiling, the largest first.
bases=(torch/communicator.hpp plan/plan.hpp comm/guards.hpp comm/detail/protocol.hpp order/order.hpp
       storage/storage.hpp core/detail/view.hpp core/error.hpp)

declare -A base_of # the place in `bases` of the first that a header is or includes
find_base() {
  local header=$1 best=${#bases[@]} place other
  [[ ! -v base_of[$header] ]] || return 0
  for place in "${!bases[@]}"; do
    if [[ ${bases[place]} == "$header" ]]; then best=$place; fi
  done
  base_of[$header]=$best
  for other in $(own_includes_of "$header"); do
    find_base "$other"
    if ((${base_of[$other]} < best)); then best=${base_of[$other]}; fi
  done
  base_of[$header]=$best
}

declare -A covered
for header in "${public[@]}"; do
  find_base "$header"
  first=$(includes_of "$header" | sed -n '1s|^dataparallel/||p')
  if [[ -n $first && ${base_of[$first]} == "${base_of[$header]}" ]]; then covered[$first]=1; fi
done
mapfile -t units < <(for header in "${public[@]}"; do
  [[ -v covered[$header] ]] || echo "${base_of[$header]} $header"
done | sort -n)

status=0 from=$((${#units[@]} * part / parts)) to=$((${#units[@]} * (part + 1) / parts))
for unit in "${units[@]:from:to-from}"; do
  read -r place header <<<"$unit"
  start=()
  if ((place < ${#bases[@]})); then
    start=(-include-pch "$work/$place.pch")
    if [[ ! -e $work/$place.pch ]]; then
      echo "#include <dataparallel/${bases[place]}>" >"$work/$place.hpp"
      "${compile[@]}" -x c++-header "$work/$place.hpp" -o "$work/$place.pch"
    fi
  fi
  echo "$header"
  echo "#include <dataparallel/$header>" | "${compile[@]}" "${start[@]}" -fsyntax-only -x c++ - || status=1
done
echo "$((to - from)) of the ${#units[@]} units that cover ${#public[@]} headers"
((to > from && status == 0))
