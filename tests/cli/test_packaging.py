"""The installed package runs by itself. Its dependencies are borrowed from the test environment."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support.processes import read_metrics

ROOT = Path(__file__).parents[2]


def call(*command, cwd):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("python", "with_wheels"),
    [("3.11", "2.13.0+cpu"), ("3.14", "2.13.0"), ("3.14", "2.11.0"), ("3.15", "2.15.0")],  # 2.11: macOS 13
)
def test_the_pins_allow_a_torch_that_has_wheels_and_none_that_is_untested(python, with_wheels):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if line.startswith("torch")]
    (pin,) = [one for one in pins if not one.marker or one.marker.evaluate({"python_version": python})]
    assert with_wheels in pin.specifier and "2.16.0" not in pin.specifier


def test_make_test_installs_nothing_that_is_known_to_need_a_compiler():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"])
    names = {one.name for one in wanted if not one.marker or one.marker.evaluate({"sys_platform": "linux"})}
    assert "pytest" in names and not names & {"libp2p", "reasoning-gym"}


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_refuses_an_old_python_before_it_makes_an_environment(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 9, 6)")
    python = f"PYTHON=PYTHONPATH=. {sys.executable}"
    made = subprocess.run(["make", ".venv/bin/pip", python], cwd=tmp_path, capture_output=True, text=True)
    assert made.returncode and "Python 3.11 or later" in made.stderr and not (tmp_path / ".venv").exists()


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
