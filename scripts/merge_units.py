"""Usage: merge_units.py BUILD_FOLDER OUT_FOLDER [SOURCE...]

Joins the programs of a build, and the further sources, into a few units with a compile_commands.json of their own.
clang-tidy spends most of its time on a program in the headers that all programs share.

Each program gets a namespace. The headers that cannot stand in one are included first: those in angle brackets, and
ours that several programs use.
"""

import json
import re
import shlex
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
UNITS_OF = {"tests": 2}  # the other kinds get one each
# A `main` in a namespace is an ordinary function, and a program's names may hide those of another's headers.
MERGED_FLAGS = ["-Wno-return-type", "-Wno-shadow", "-Wno-unused-function", "-Wno-unknown-warning-option"]


@dataclass
class Program:
    source: Path
    flags: list[str]
    files: list[Path] = field(default_factory=list)  # ours, each after those that it includes
    libraries: list[str] = field(default_factory=list)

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
        if self.holds(r"^#(define|undef) "):  # The sequence of its includes matters, so it stands alone.
            return re.sub(r"\W", "_", str(self.source.relative_to(ROOT)))
        if "<nanobind/nanobind.h>" in self.libraries:  # It specialises templates, which a namespace would not allow.
            return "python"
        if any(re.search(r"torch/|c10/|arrow", name) for name in self.libraries):
            return "heavy"
        if self.holds("TEST_CASE"):
            return "tests"
        return "examples" if any(path.is_relative_to(ROOT / "examples") for path in self.files) else "others"


def flags_of(command: str) -> list[str]:
    joined = command.replace("-isystem ", "-isystem")
    return [word for word in shlex.split(joined) if re.match(r"-(I|isystem|D|std=|W|pthread)", word)]


def unit_text(programs: list[Program]) -> str:
    users = Counter(path for program in programs for path in program.files)
    libraries = dict.fromkeys(["<utility>", *(name for program in programs for name in program.libraries)])
    lines = [f"#include {name}" for name in libraries]
    lines += [f'#include "{path}"' for path in users if path.suffix == ".hpp" and users[path] > 1]
    replacing_new = [program for program in programs if program.holds(r"void\* operator new\(")]
    for number, program in enumerate(programs):
        if program not in replacing_new:
            lines += [f"namespace program_{number} {{", f'#include "{program.source}"', "}"]
    lines += [f'#include "{program.source}"' for program in replacing_new]
    return "\n".join(lines) + "\n"


def main(build: Path, out: Path, further: list[str]) -> None:
    entries = json.loads((build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]): flags_of(entry["command"]) for entry in entries}
    kinds = defaultdict(list)
    for source in dict.fromkeys([*flags, *(Path(name).resolve() for name in further)]):
        program = Program(source, flags.get(source, []))
        program.read(source)
        kinds[program.kind()].append(program)

    commands = []
    for kind, programs in kinds.items():
        units = UNITS_OF.get(kind, 1)
        for part in range(units):
            chosen = programs[part::units]
            unit = out / f"{kind}_{part}.cpp"
            unit.write_text(unit_text(chosen) if len(chosen) > 1 else f'#include "{chosen[0].source}"\n')
            joined = dict.fromkeys(flag for program in chosen for flag in program.flags)
            arguments = ["clang++", *joined, *MERGED_FLAGS, "-c", str(unit)]
            commands.append({"directory": str(out), "file": str(unit), "arguments": arguments})
    (out / "compile_commands.json").write_text(json.dumps(commands, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
