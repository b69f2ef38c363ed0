import os
import subprocess
from contextlib import closing

import pytest

from tests.support.lab import ROOT

pytest.register_assert_rewrite("tests.compatibility.versions", "tests.compatibility.comparing")


def unpacked(commit, tmp_path_factory):
    from tests.compatibility.versions import Version

    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs commit {commit}; try `git fetch --unshallow`. {archive.stderr.decode().strip()}")
    source = tmp_path_factory.mktemp("release-source")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    return closing(Version(source, tmp_path_factory.mktemp("release")))


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """It wrote version 1 of the home, task file, manifest, invite and simulation folder."""
    with unpacked("f6422df", tmp_path_factory) as version:
        yield version


@pytest.fixture(scope="session")
def second_release(tmp_path_factory):
    """It wrote version 2 of the task file and manifest, and the first archives, boards and flags."""
    with unpacked("862bb18", tmp_path_factory) as version:
        yield version


@pytest.fixture(scope="session")
def today(tmp_path_factory):
    from tests.compatibility.versions import Version

    with closing(Version(ROOT, tmp_path_factory.mktemp("today"))) as version:
        yield version
