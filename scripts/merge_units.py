"""Usage: merge_units.py BUILD_FOLDER OUT_FOLDER [SOURCE...]
       merge_units.py UNIT.cpp SOURCE...

Compilers and clang-tidy spend most of their time on a program in the headers that all programs share.
The first form joins the programs of a build, and the further sources, into a few units with a compile_commands.json
of their own. The second joins tests into one unit, taking the sources of each folder as a program.

Each program gets a namespace. The headers that cannot stand in one are included first: those in angle brackets, and
ours that several programs use.
"""

import json
import re
import shlex
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# A `main` in a namespace is an ordinary function, and a program's names may hide those of another's headers.
MERGED_FLAGS = ["-Wno-return-type", "-Wno-shadow", "-Wno-unused-function", "-Wno-unknown-warning-option"]


@dataclass
class Program:
    sources: list[Path]
    flags: list[str]
    files: list[Path] = field(default_factory=list)  # ours, each after those that it includes
    libraries: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        for source in self.sources:
            self.read(source)

    def includes(self) -> list[str]:
        return [f'#include "{source}"' for source in self.sources]

    def read(self, path: Path) -> None:
        if path in self.files:
            return
        text = path.read_text()
        self.libraries += re.findall(r"^#include (<.*>)", text, re.MULTILINE)
        for name in re.findall(r'^#include "(.*)"', text, re.MULTILINE):
            folders = [path.parent, *(ROOT / top for top in ("tests", "bench", "examples"))]
            self.read(next(folder / name for folder in folders if (folder / name).exists()).resolve())
        self.files.append(path)

    def holds(self, pattern: str) -> bool:
        return any(re.search(pattern, path.read_text(), re.MULTILINE) for path in self.files)

    def kind(self) -> str:
        if self.holds(r"^#(define|undef) (?!XXH_)"):  # The sequence of its includes matters, so it stands alone.
            return re.sub(r"\W", "_", str(self.sources[0].relative_to(ROOT)))
        if "<nanobind/nanobind.h>" in self.libraries:  # It specialises templates, which a namespace would not allow.
            return "python"
        if any(re.search(r"torch/|c10/|arrow", name) for name in self.libraries):
            return "heavy"
        return "tests" if self.holds("TEST_CASE") else "programs"


def flags_of(command: str) -> list[str]:
    joined = command.replace("-isystem ", "-isystem")
    return [word for word in shlex.split(joined) if re.match(r"-(I|isystem|D|std=|W|pthread)", word)]


def unit_text(programs: list[Program]) -> str:
    if len(programs) == 1:
        return "\n".join(programs[0].includes()) + "\n"
    users = Counter(path for program in programs for path in program.files)
    libraries = dict.fromkeys(["<utility>", *(name for program in programs for name in program.libraries)])
    lines = [f"#include {name}" for name in libraries]
    lines += [f'#include "{path}"' for path in users if path.suffix == ".hpp" and users[path] > 1]
    replacing_new = [program for program in programs if program.holds(r"void\* operator new\(")]
    for number, program in enumerate(programs):
        if program not in replacing_new:
            lines += [f"namespace program_{number} {{", *program.includes(), "}"]
    lines += [line for program in replacing_new for line in program.includes()]
    return "\n".join(lines) + "\n"


def merge_tests(unit: Path, sources: list[Path]) -> None:
    folders = groupby(sources, key=lambda source: source.parent)
    unit.write_text(unit_text([Program(list(files), []) for _, files in folders]))


def merge_build(build: Path, out: Path, further: list[Path]) -> None:
    entries = json.loads((build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]): flags_of(entry["command"]) for entry in entries}
    kinds = defaultdict(list)
    for source in dict.fromkeys([*flags, *further]):
        program = Program([source], flags.get(source, []))
        kinds[program.kind()].append(program)

    commands = []
    for kind, programs in kinds.items():
        unit = out / f"{kind}.cpp"
        unit.write_text(unit_text(programs))
        joined = dict.fromkeys(flag for program in programs for flag in program.flags)
        arguments = ["clang++", *joined, *MERGED_FLAGS, "-c", str(unit)]
        commands.append({"directory": str(out), "file": str(unit), "arguments": arguments})
    (out / "compile_commands.json").write_text(json.dumps(commands, indent=1))


if __name__ == "__main__":
    first, *rest = (Path(name).resolve() for name in sys.argv[1:])
    if first.suffix == ".cpp":
        merge_tests(first, rest)
    else:
        merge_build(first, rest[0], rest[1:])
