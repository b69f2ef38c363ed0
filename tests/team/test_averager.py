"""Runs averager_checks.py apart, since hivemind and py-libp2p define the same protobuf names."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_all_reduce_copes_with_weights_that_do_not_arrive(tmp_path):
    checks = Path(__file__).with_name("averager_checks.py")
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--basetemp", tmp_path, checks]
    done = subprocess.run(command, capture_output=True, text=True, cwd=checks.parents[2])
    assert done.returncode == 0 and "4 passed" in done.stdout, done.stdout + done.stderr
