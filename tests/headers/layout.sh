#!/usr/bin/env bash
# Includes point one way, the umbrella needs no other library, and no header changes with the user's flags or packages.
# shellcheck source=tests/headers/common.sh
source "$(dirname "$0")/common.sh"

# A folder may include these, and whatever they may.
declare -A may_include=(
  [core]='' [os]='core' [order]='core' [plan]='order os' [comm]='os' [storage]='os' [mesh]='comm' [cache]='comm'
  [records]='storage cache' [format]='records' [collate]='plan mesh' [stream]='plan comm'
  [load]='collate records stream' [peer]='storage comm' [torch]='load format peer'
)
standard='^[a-z_]+$|^range/v3/'
system='^(sys/[a-z]+|unistd|fcntl|dirent|pthread|immintrin)\.h$'

status=0
complain() { echo "$*"; status=1; }

reaches() {
  local next
  [[ $1 != "$2" ]] || return 0
  for next in ${may_include[$1]}; do reaches "$next" "$2" && return 0; done
  return 1
}

declare -A in_umbrella
visit() {
  local part
  [[ -z ${in_umbrella[$1]:-} ]] || return 0
  in_umbrella[$1]=1
  for part in $(own_includes_of "$1"); do visit "$part"; done
}
visit dataparallel.hpp

for header in $(headers all); do
  folder=${header%%[/.]*}
  # A released header that has moved is one line.
  [[ $(<"$header") != "#include <dataparallel/$(own_includes_of "$header" | head -n 1)>" ]] || continue
  [[ $(head -n 1 "$header") == '#pragma once' ]] || complain "$header does not start with #pragma once"
  if [[ $header == */* && $folder != testing && ! -v may_include[$folder] ]]; then
    complain "$header is in a folder that the layout does not have"
    continue
  fi
  for name in $(includes_of "$header"); do
    part=${name#dataparallel/}
    if [[ $part == "$name" ]]; then
      [[ -n ${in_umbrella[$header]:-} || $folder == testing ]] || continue
      [[ $name =~ $standard|$system ]] || complain "$header must need only the standard library and range-v3, not <$name>"
    elif [[ $folder == testing ]]; then
      [[ $part =~ ^(testing/|os/thread_pool) || -n ${in_umbrella[$part]:-} ]] || complain "$header includes $part, not of the umbrella"
    elif [[ $header != */* ]]; then
      [[ $part != testing* ]] || complain "the umbrella includes $part"
    else
      reaches "$folder" "${part%%/*}" || complain "$header includes $part, which $folder/ may not"
    fi
  done
done

if grep -rnE '^\s*#\s*include\s*"' .; then complain "those includes need angle brackets and the whole path"; fi
if grep -rnE '__has_include|NDEBUG|__AVX|__SSE|__BMI|\bassert\(' .; then
  complain "those lines depend on the user's flags or packages"
fi
exit $status
