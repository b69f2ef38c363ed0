"""The installed package runs by itself. Its dependencies are borrowed from the test environment."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.processes import read_metrics

ROOT = Path(__file__).parents[2]


def call(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_join_runs_from_outside_the_checkout(route, pupil, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(ROOT / "swarmnode", source / "swarmnode", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        call(sys.executable, "-m", "build", "--no-isolation", cwd=source)
        (target,) = source.glob("dist/swarmnode_rl-*.whl")
    else:
        author = (
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        )
        for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            call("git", *author, *step, cwd=source)
        target = f"git+{source.as_uri()}"

    call(sys.executable, "-m", "venv", "--without-pip", environment, cwd=tmp_path)
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin/python"
    only_this = ("--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed")
    call(python, "-m", "pip", "install", *only_this, target, cwd=tmp_path)
    shutil.rmtree(source)

    assert call(python, "-c", "import swarmnode; print(swarmnode.__file__)", cwd=tmp_path).startswith(
        str(packages)
    )
    call(
        environment / "bin/swarmnode", "join", "--model", pupil, "--home", "home", "--rounds", 2, cwd=tmp_path
    )
    assert len(read_metrics(tmp_path / "home")) == 2
