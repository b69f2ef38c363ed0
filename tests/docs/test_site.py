"""The site that `make docs` builds, and its check of links."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.extra("docs")

ROOT = Path(__file__).parents[2]


@pytest.fixture
def build(tmp_path):
    """Builds a small repository with the project's own script and settings, and the given README."""
    (tmp_path / "docs").mkdir()
    shutil.copy(ROOT / "docs/build_site.py", tmp_path / "docs")
    (tmp_path / "mkdocs.yml").write_text((ROOT / "mkdocs.yml").read_text().partition("\nnav:")[0])
    (tmp_path / "docs/loss.md").write_text("# The loss\n\n## `join`, twice\n\n```math\n\\frac{1}{T}\n```\n")
    (tmp_path / "mine.py").write_text("print('mine')\n")

    def run(readme):
        (tmp_path / "README.md").write_text(f"# Overview\n\n{readme}\n")
        command = [sys.executable, tmp_path / "docs/build_site.py"]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    return run


def test_links_and_formulas_that_work_on_github_work_on_the_site(build, tmp_path):
    result = build("[A heading](docs/loss.md#join-twice), [a script](mine.py), and `code[0](no link)`.")
    assert result.returncode == 0, result.stdout
    site = tmp_path / "site"
    links = re.findall(r'href="([^"]+)"', (site / "index.html").read_text())
    assert {"docs/loss.html#join-twice", "mine.py.txt"} <= set(links)
    assert (site / "mine.py.txt").read_text() == "print('mine')\n"
    assert "<mfrac>" in (site / "docs/loss.html").read_text()


@pytest.mark.parametrize(
    ("link", "complaint"),
    [
        ("[a page](docs/gone.md)", "README.md links to docs/gone.md"),
        ("[a script](gone.py)", "README.md links to gone.py"),
        ("![a picture](docs/gone.png)", "README.md links to docs/gone.png"),
        ("[a heading](docs/loss.md#gone)", "anchor does not exist"),
        ("[a heading here](#gone)", "anchor does not exist"),
    ],
)
def test_a_broken_link_fails_the_build(build, link, complaint):
    result = build(link)
    assert result.returncode != 0 and complaint in result.stdout
