#!/usr/bin/env bash
# Usage: quickstart.sh QUICKSTART
root=$(dirname "$0")/../..
# shellcheck source=tests/examples/expect.sh
source "$root/tests/examples/expect.sh"
quickstart=$1

# What the demo runs. The model learns: its last loss is well below its first.
"$root/examples/quickstart/stop-and-resume" "$quickstart" /usr/share/games/fortunes/computers | tee "$work/demo"
awk '/^epoch/ { last = $NF; if (!first) first = last } END { exit !(last < 0.6 * first) }' "$work/demo"

# The tensors are those of the text, however it was saved. One process needs no launcher.
printf 'abc\n' >"$work/clean.txt"
printf '\xef\xbb\xbfabc\r\n\r\n' >"$work/saved.txt"
"$quickstart" "$work/clean.txt" "$work/clean" | tee "$work/clean.log"
grep -qE '^ +tokens +4 x +97 +98 +99 +10$' "$work/clean.log"
grep -qE '^ +labels +4 x +98 +99 +10 +-100$' "$work/clean.log"
"$quickstart" "$work/saved.txt" "$work/saved" | diff - "$work/clean.log"
prints "after 0 more steps" "$quickstart" "$work/clean.txt" "$work/clean"

printf 'xyz\n' >"$work/other.txt"
refuses "checkpoint" "$quickstart" "$work/other.txt" "$work/clean"
gzip "$work/other.txt"
refuses "compressed_line_records" "$quickstart" "$work/other.txt.gz" "$work/refused"
refuses "missing.txt" "$quickstart" "$work/missing.txt" "$work/refused"
refuses "positive number" "$quickstart" "$work/clean.txt" "$work/refused" -1
printf '\n' >"$work/blank.txt"
refuses "has no text" "$quickstart" "$work/blank.txt" "$work/refused"
