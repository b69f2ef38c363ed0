"""Builds the docs as a site with search, in site/, and fails on a broken link. `make docs` runs this.

The pages are written for GitHub, and link across the whole repository. So they are first copied to
build/pages under their own paths, with every file that they link to. Zensical then builds that folder as
mkdocs.yml says, and checks the links between pages and to their headings.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from latex2mathml.converter import convert

PAGES = ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/*.md", "protocol/*.md")
PICTURES = (".png", ".svg")
FORMULA = re.compile(r"^```math\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|(?<=\]\()(?!\w+:)(?P<target>[^)#]+)", re.DOTALL)


def as_mathml(formula: re.Match[str]) -> str:
    """Browsers draw MathML themselves, so a formula needs no script."""
    return f'<div style="overflow-x: auto; padding: 0.5em">{convert(formula[1], display="block")}</div>'


def stage(root: Path, page: Path, staged: Path) -> list[str]:
    """Copies one page and the files that it links to. Returns its links to files that do not exist."""
    broken = []

    def with_file(found: re.Match[str]) -> str:
        if not (target := found["target"]):
            return found[0]
        path = Path(os.path.normpath(page.parent / target))
        if not (path.is_file() and path.is_relative_to(root)):
            broken.append(f"{page.relative_to(root)} links to {target}, which is no file of the repository.")
        elif path.suffix != ".md":
            # With .txt added, a browser shows a source file instead of downloading it.
            added = "" if path.suffix in PICTURES else ".txt"
            write(staged / f"{path.relative_to(root)}{added}", path.read_bytes())
            return target + added
        return target

    text = CODE_OR_LINK.sub(with_file, page.read_text(encoding="utf-8"))
    write(staged / page.relative_to(root), FORMULA.sub(as_mathml, text).encode())
    return broken


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def main(root: Path) -> int | str:
    staged = root / "build/pages"
    shutil.rmtree(staged, ignore_errors=True)
    pages = sorted(page for pattern in PAGES for page in root.glob(pattern))
    if broken := [link for page in pages for link in stage(root, page, staged)]:
        return "\n".join(broken)
    return subprocess.call([sys.executable, "-m", "zensical", "build", "--clean", "--strict"], cwd=root)


if __name__ == "__main__":
    sys.exit(main(Path(__file__).resolve().parents[1]))
