#!/usr/bin/env python3
"""Checks that the links and anchors in the Markdown files resolve, and that the manual's index lists every page."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs/README.md"


@cache
def prose_of(page: Path) -> str:
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page: Path) -> list[str]:
    """As GitHub names them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return [f"{name}-{names[:k].count(name)}" if name in names[:k] else name for k, name in enumerate(names)]


def links_of(page: Path) -> Iterator[tuple[str, Path, str]]:
    """Each link within the repository, with its file and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page))):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            yield link, (page.parent / file).resolve() if file else page, anchor


def faults() -> Iterator[str]:
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
    for page in sorted(pages):
        for link, file, anchor in links_of(page):
            if not file.exists() or (anchor and file.suffix == ".md" and anchor not in anchors_of(file)):
                yield f"{page.relative_to(ROOT)}: {link} leads nowhere"
    listed = {file for index in (INDEX, ROOT / "docs/benchmarks.md") for _, file, _ in links_of(index)}
    for page in sorted(set(ROOT.glob("docs/**/*.md")) - listed - {INDEX}):
        yield f"{page.relative_to(ROOT)} is in neither docs/README.md nor docs/benchmarks.md"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
