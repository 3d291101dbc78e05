#!/usr/bin/env python3
"""Builds the reference, and checks the headers' comments and the manual's option tables against it.

An option table is one whose first heading names option structs, as in | `pack_options` | default | meaning |.
Its first column must have all their fields and no others, in an order that designated initialisers accept.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

ROOT = Path(__file__).resolve().parents[2]


def is_documented(entity: Element) -> bool:
    parts = entity.findall("briefdescription") + entity.findall("detaileddescription")
    return any(text.strip() for part in parts for text in part.itertext())


def place_of(entity: Element) -> tuple[str, str]:
    location = entity.find("location")
    assert location is not None
    return f"include/{location.get('file')}", location.get("line", "")


def name_of(entity: Element) -> str:
    return (entity.findtext("name") or entity.findtext("compoundname", "")).split("::")[-1]


def fields_of(struct: Element) -> list[Element]:
    return struct.findall(".//memberdef[@kind='variable'][@prot='public'][@static='no']")


def is_options(compound: Element) -> bool:
    return compound.get("kind") == "struct" and name_of(compound).endswith(("_options", "_recipe"))


def is_usable(member: Element) -> bool:
    """Not a deleted overload, nor a deduction guide, which has no type."""
    is_guide = member.get("kind") == "function" and not any(member.findall("type")[0].itertext())
    return not is_guide and not member.findtext("argsstring", "").endswith("=delete")


def entities_to_document(compounds: list[Element]) -> Iterator[Element]:
    for compound in compounds:
        if compound.get("kind") in ("class", "struct", "concept") and compound.get("prot", "public") == "public":
            yield compound
        if compound.get("kind") in ("namespace", "group"):
            yield from filter(is_usable, compound.findall(".//memberdef[@prot='public']"))
        if is_options(compound):
            yield from fields_of(compound)


def undocumented(compounds: list[Element]) -> Iterator[str]:
    for entity in entities_to_document(compounds):
        if not is_documented(entity):
            yield "{}:{}: {} has no /// comment".format(*place_of(entity), name_of(entity))


def hidden_names() -> Iterator[str]:
    """The reference does not look into detail folders."""
    for header in sorted(ROOT.glob("include/**/detail/*.hpp")):
        if re.search(
            r"^namespace dataparallel \{\n+(?!\n|class \w+;|namespace detail)", header.read_text(), re.MULTILINE
        ):
            yield f"{header.relative_to(ROOT)}: move its public names out of the detail folder"


def tables_in(page: Path) -> Iterator[tuple[int, str, list[str]]]:
    """The line of each table, its first heading, and the names in its first column."""
    text = page.read_text()
    for table in re.finditer(r"^\|([^|]*)\|.*\n\| *-.*\n((?:\|.*\n?)*)", text, re.MULTILINE):
        cells = [row.split("|")[1] for row in table[2].splitlines()]
        yield text.count("\n", 0, table.start()) + 1, table[1].strip(), re.findall(r"`(\w+)`", " ".join(cells))


def wrong_tables(compounds: list[Element]) -> Iterator[str]:
    options = {name_of(each): [name_of(field) for field in fields_of(each)] for each in compounds if is_options(each)}
    for page in sorted(ROOT.glob("docs/**/*.md")):
        for line, heading, listed in tables_in(page):
            place = f"{page.relative_to(ROOT)}:{line}"
            structs = re.findall(r"`(?:dp::)?(\w+_(?:options|recipe))`", heading)
            if heading == "option" or any(struct not in options for struct in structs):
                yield f"{place}: head this table with the name of its option struct"
            elif structs:
                for struct in structs:
                    if [name for name in listed if name in options[struct]] != options[struct]:
                        yield f"{place}: {struct} has, in this order: {', '.join(options[struct])}"
                for name in set(listed).difference(*(options[struct] for struct in structs)):
                    yield f"{place}: {name} is no such option"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ROOT / "scripts/reference", folder], check=True, stdout=subprocess.DEVNULL)
        files = sorted(Path(folder).glob("xml/*.xml"))
        compounds = [each for file in files for each in ElementTree.parse(file).findall("compounddef")]
    assert any(map(is_options, compounds)), "the reference is empty"
    faults = [*dict.fromkeys(undocumented(compounds)), *hidden_names(), *wrong_tables(compounds)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
