#!/usr/bin/env bash
# Usage: compile.sh light|heavy COMPILER FLAG...
# Compiles the ```cpp blocks of the manual as one unit. The heavy pages are those that include libtorch or Arrow.
# The #include lines go to the top, and the rest of a page's blocks, in order, into a namespace of its own.
set -euo pipefail
cd "$(dirname "$0")/../.."
declare -A select=([light]=--files-without-match [heavy]=--files-with-matches)
mapfile -t pages < <(find ./*.md docs -name '*.md' -print0 | sort -z |
  xargs -0 grep "${select[$1]}" -E '^\s*#include <(dataparallel/)?(torch/|ATen/|arrow/|storage/arrow|format/table)')
shift
((${#pages[@]} > 0))

awk '
  function close_page() {
    if (inside) { print page ": a block does not end" >"/dev/stderr"; failed = 1 }
    if (page) code = code "}\n"
  }
  FNR == 1 { close_page(); page = FILENAME; inside = 0; code = code "namespace page_" ++pages " {\n" }
  inside && /^ *```/ { inside = 0; next }
  inside && /^ *#include/ { includes = includes "#line " FNR " \"" page "\"\n" $0 "\n"; code = code "\n"; next }
  inside { code = code $0 "\n" }
  /^ *```(cpp|c\+\+)[ \r]*$/ { inside = 1; ++blocks; code = code "#line " FNR + 1 " \"" page "\"\n" }
  END {
    close_page()
    printf "#include <dataparallel/dataparallel.hpp>\n%snamespace dp = dataparallel;\n%s", includes, code
    print blocks + 0 " blocks on " pages " pages" >"/dev/stderr"
    exit failed || !blocks
  }' "${pages[@]}" | "$@" -fsyntax-only -x c++ -
