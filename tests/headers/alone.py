"""Usage: alone.py CLANG FLAG...

Compiles each header as the only include of a unit. The unit starts from the precompiled form of the largest header
that it includes anyway, which hides no missing include and leaves little to parse.
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

INCLUDE = Path(__file__).resolve().parents[2] / "include"
HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.hpp"))


@cache
def includes(header):
    if header not in HEADERS:
        return []
    return re.findall(r"^#include <(.*)>", (INCLUDE / header).read_text(), re.MULTILINE)


@cache
def reached(header):
    return {header}.union(*map(reached, includes(header)))


def size(header):
    return sum(100 if re.match("torch/|ATen/|c10/|arrow/|parquet/|boost/", name) else 1 for name in reached(header))


def compile_from(base, flags, units_from, work):
    """Compiles the headers that start from `base`, then those that start from them. Gives the number that passed."""
    passed = 0
    for header in units_from[base]:
        unit = work / header.replace("/", "-")
        unit.write_text(f"#include <{header}>\n")
        precompiled = unit.with_suffix(".pch")
        output = ["-o", precompiled] if units_from[header] else ["-fsyntax-only"]
        command = [*sys.argv[1:], "-fpch-instantiate-templates", *flags, "-x", "c++-header", unit, *output]
        if subprocess.run(command, check=False).returncode == 0:
            passed += 1 + compile_from(header, ["-include-pch", precompiled], units_from, work)
        precompiled.unlink(missing_ok=True)
    return passed


def main():
    units_from = defaultdict(list)
    for header in HEADERS:
        ours = [name for name in includes(header) if name in HEADERS]
        units_from[max(ours, key=size, default=None)].append(header)
    with tempfile.TemporaryDirectory() as work:
        passed = compile_from(None, [], units_from, Path(work))
    print(f"{passed} of {len(HEADERS)} headers compile alone")
    return 0 if 0 < passed == len(HEADERS) else 1


if __name__ == "__main__":
    sys.exit(main())
