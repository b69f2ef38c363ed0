import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest

from swarmnode.dashboard.server import serving
from swarmnode.storage.home import Home


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def home(tmp_path, stack):
    """Locked, as a running node's is."""
    stack.enter_context(Home(tmp_path / "home").locked())
    return tmp_path / "home"


@pytest.fixture
def client(stack):
    def of(folder):
        url = stack.enter_context(serving(folder, 0))
        return stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))

    return of


@pytest.fixture
def paste(tmp_path):
    """Runs a page's command in a shell, in a folder of its own. Returns the process, which may still run."""
    folder, started = tmp_path / "terminal", []
    folder.mkdir()

    def run(command):
        variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        started.append(subprocess.Popen(command, shell=True, cwd=folder, env=variables, process_group=0))
        return started[-1]

    yield run
    for process in started:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def browser():
    from tests.dashboard.browsers import CHROMIUM, launched

    if not CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `chromium` on the PATH")
    with launched() as browser:
        yield browser


@pytest.fixture
def open_tab(browser, stack):
    """Takes a folder to serve, or a URL. Any console error or outside request fails the test."""
    from tests.dashboard.browsers import Tab

    tabs = []

    def open(target, **options):
        url = target if isinstance(target, str) else stack.enter_context(serving(target, 0))
        tabs.append(Tab(browser, url, **options))
        return tabs[-1]

    yield open
    for tab in tabs:
        tab.page.close()
    assert [fault for tab in tabs for fault in tab.faults] == []
