"""The suite's own rules: which skips CI accepts, and how long a wait lasts on a busy machine."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.support import processes
from tests.support.lab import ROOT

TESTS = """
import pytest
def test_plain(): pass
@pytest.mark.extra("gym")
def test_gym(): pass
def test_gpu(): pytest.skip("no CUDA device")
def test_tool(): pytest.importorskip("absent_tool")
"""


@pytest.mark.parametrize(
    ("ci", "flags", "outcome"),
    [
        ("", [], "1 passed, 3 skipped"),
        ("1", [], "1 failed, 1 passed, 2 skipped"),
        ("1", ["--extras"], "3 deselected, 1 error"),
    ],
)
@pytest.mark.slow
def test_ci_fails_a_test_that_neither_step_would_run(ci, flags, outcome, save, tmp_path):
    hide_gym = "import sys\nsys.modules['reasoning_gym'] = None"
    save("test_some.py", hide_gym + TESTS)
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "temporary", *flags]
    variables = os.environ | {"CI": ci, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith(f"{outcome} in"), done.stdout


@pytest.mark.parametrize(("idle", "ours", "lasts"), [(2, 0, 20), (0, 2, 20), (0, 0.5, 80), (0, 0, 100)])
def test_a_wait_lasts_longer_by_the_share_of_two_cores_that_others_take(idle, ours, lasts, monkeypatch):
    clock = SimpleNamespace(now=0)
    clock.monotonic, clock.sleep = lambda: clock.now, lambda _: setattr(clock, "now", clock.now + 1)
    monkeypatch.setattr(processes, "time", clock)
    monkeypatch.setattr(
        processes.Stopwatch, "_reading", lambda _: [rate * clock.now for rate in (1, 2, idle, ours)]
    )
    with pytest.raises(AssertionError, match="never held"):
        processes.wait_for(lambda: False, seconds=19.99)
    assert clock.now == lasts
