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
    replaces_new: bool = False

    def read(self, path: Path) -> None:
        if path in self.files:
            return
        text = path.read_text()
        self.replaces_new |= "void* operator new(" in text
        self.libraries += re.findall(r"^#include (<.*>)", text, re.MULTILINE)
        for name in re.findall(r'^#include "(.*)"', text, re.MULTILINE):
            folders = [path.parent, *(ROOT / top for top in ("tests", "bench", "examples"))]
            self.read(next(folder / name for folder in folders if (folder / name).exists()).resolve())
        self.files.append(path)

    def kind(self) -> str:
        if any(re.search(r"torch/|c10/|arrow", name) for name in self.libraries):
            return "heavy"
        if any("TEST_CASE" in path.read_text() for path in self.files):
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
    for number, program in enumerate(sorted(programs, key=lambda program: program.replaces_new)):
        include = f'#include "{program.source}"'
        lines += [include] if program.replaces_new else [f"namespace program_{number} {{", include, "}"]
    return "\n".join(lines) + "\n"


def main(build: Path, out: Path, further: list[str]) -> None:
    entries = json.loads((build / "compile_commands.json").read_text())
    flags = {Path(entry["file"]): flags_of(entry["command"]) for entry in entries}
    # Catch2's main configures that library, so it cannot share a unit.
    catch_main = ROOT / "tests/support/main.cpp"
    kinds = defaultdict(list)
    for source in dict.fromkeys([*flags, *(Path(name).resolve() for name in further)]):
        program = Program(source, flags.get(source, []))
        program.read(source)
        kinds["catch_main" if source == catch_main else program.kind()].append(program)

    commands = []
    for kind, programs in kinds.items():
        units = UNITS_OF.get(kind, 1)
        for part in range(units):
            chosen = programs[part::units]
            unit = out / f"{kind}_{part}.cpp"
            unit.write_text(f'#include "{catch_main}"\n' if kind == "catch_main" else unit_text(chosen))
            joined = dict.fromkeys(flag for program in chosen for flag in program.flags)
            arguments = ["clang++", *joined, *MERGED_FLAGS, "-c", str(unit)]
            commands.append({"directory": str(out), "file": str(unit), "arguments": arguments})
    (out / "compile_commands.json").write_text(json.dumps(commands, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:])
