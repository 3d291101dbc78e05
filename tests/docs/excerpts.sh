#!/usr/bin/env bash
# Usage: excerpts.sh [PAGE...]
# A block of the manual that opens with ```LANGUAGE file=PATH quotes that file, which is built and run elsewhere. This
# checks that the block's lines follow each other there. Indentation and blank lines do not count, and a line of
# "// ..." or "# ..." stands for any lines that are left out.
set -euo pipefail
cd "$(dirname "$0")/../.."
pages=("$@")
((${#pages[@]} > 0)) || mapfile -t pages < <(find ./*.md docs -name '*.md' | sort)

awk '
  function bare(line) { gsub(/^[ \t]+|[ \t\r]+$/, "", line); return line }
  function fail(why) { print FILENAME ":" FNR ": " why >"/dev/stderr"; failed = 1; quoting = 0 }
  FNR == 1 { quoting = 0 }
  /^ *```[a-z+]+ file=/ {
    path = bare(substr($0, index($0, "=") + 1))
    rest = "\n"
    while ((getline line <path) > 0) if (bare(line) != "") rest = rest bare(line) "\n"
    close(path)
    quoting = 1; quoted = "\n"; found = 0; ++blocks
    if (rest == "\n") fail("cannot read " path)
    next
  }
  !quoting || bare($0) == "" { next }
  /^ *```/ { quoting = 0; next }
  bare($0) ~ /^(\/\/|#) \.\.\.$/ {
    if (found) rest = substr(rest, found + length(quoted) - 1)
    quoted = "\n"; found = 0
    next
  }
  {
    quoted = quoted bare($0) "\n"
    if (!(found = index(rest, quoted))) fail(path " does not go on with: " bare($0))
  }
  END {
    print blocks + 0 " excerpts"
    exit failed || !blocks
  }' "${pages[@]}"
