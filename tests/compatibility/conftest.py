import os
import subprocess
from contextlib import closing

import pytest

from tests.support.lab import ROOT

pytest.register_assert_rewrite("tests.compatibility.versions", "tests.compatibility.comparing")

RELEASE = "f6422df"


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    from tests.compatibility.versions import Version

    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"needs commit {RELEASE}; try `git fetch --unshallow`. {archive.stderr.decode().strip()}")
    source = tmp_path_factory.mktemp("release-source")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    with closing(Version(source, tmp_path_factory.mktemp("release"))) as version:
        yield version


@pytest.fixture(scope="session")
def today(tmp_path_factory):
    from tests.compatibility.versions import Version

    with closing(Version(ROOT, tmp_path_factory.mktemp("today"))) as version:
        yield version
