"""The pages name only commands, flags and files that exist, and every page can be found."""

import re
import shlex
from pathlib import Path

import click
import pytest

from swarmnode.cli.main import cli

ROOT = Path(__file__).parents[2]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def flags_of(command):
    own = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def mistakes_in(line):
    """The unknown command, or else the unknown flags, of a line that starts with `swarmnode`."""
    command, words = cli, shlex.split(line, comments=True)[1:]
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        if (command := command.commands.get(name := words.pop(0))) is None:
            return [name]
    known = flags_of(command) | {"--help", "--help-all"}
    return [word for word in words if word.startswith("--") and word not in known]


def test_mistakes_are_noticed():
    assert mistakes_in("swarmnode jion --home run") == ["jion"]
    assert mistakes_in("swarmnode tasks check a.csv --strict --epochs 3  # --gone") == ["--epochs"]


@pytest.mark.parametrize(
    "page", [page for page in GUIDES if page.stem != "commands"], ids=lambda page: page.stem
)
def test_every_example_uses_real_commands_and_flags(page):
    text = page.read_text().replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ |    )?(swarmnode [a-z]+ .*--.*)", text, re.MULTILINE)
    lines += re.findall(r"`(swarmnode [^`]+)`", text)
    assert {line: found for line in lines if (found := mistakes_in(line))} == {}


def test_every_page_is_in_the_readme_and_the_sites_navigation():
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    assert pages - set(re.findall(r"docs/[\w-]+\.md", (ROOT / "README.md").read_text())) == set()
    pages |= {f"protocol/{page.name}" for page in ROOT.glob("protocol/*.md")}
    assert pages - set((ROOT / "mkdocs.yml").read_text().split()) == set()


def test_every_page_that_the_source_names_exists():
    files = [path for pattern in ("swarmnode/**/*.py", "examples/*.toml") for path in ROOT.glob(pattern)]
    files += [*ROOT.glob("tests/benchmarks/*.py"), *ROOT.glob("docker/*")]
    named = {name for path in files for name in re.findall(r"(?:docs|protocol)/[\w-]+\.md", path.read_text())}
    assert "docs/recipes.md" in named and [name for name in named if not (ROOT / name).is_file()] == []
