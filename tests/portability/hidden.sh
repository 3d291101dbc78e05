#!/usr/bin/env bash
# Usage: hidden.sh COMPILER FLAG...
# Builds a shared library and a program with hidden visibility, as Python extensions and plug-ins are, and runs them.
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
compile=("$@" -fvisibility=hidden -fvisibility-inlines-hidden)
"${compile[@]}" -shared -fPIC hidden_library.cpp -o "$work/libhidden.so"
"${compile[@]}" hidden_program.cpp "$work/libhidden.so" -o "$work/program"
timeout 60 "$work/program"
