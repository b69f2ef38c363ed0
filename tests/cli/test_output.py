"""`export`, `fetch`, `dataset` and `eval --save` write through one draft, which a kill cannot jam."""

import signal
import subprocess
import sys

import pytest

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.output import drafting, require_new, require_unused

NAMES = ["README.md", "templates", "train.jsonl"]
# Kills itself after so many files have moved into place, or with -1 while it writes.
KILLED = """
import os, sys
from pathlib import Path
from swarmnode.storage.output import drafting

out, number, moves = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])

def die_if_due(*_):
    if len(list(out.glob("[!.]*"))) == moves:
        os.kill(os.getpid(), number)

sys.addaudithook(lambda event, _: event in ("os.rename", "os.remove") and die_if_due())
with drafting(out) as draft:
    (draft / "templates").mkdir()
    for name in ("README.md", "templates/tools", "train.jsonl"):
        (draft / name).write_text("first")
    if moves < 0:
        os.kill(os.getpid(), number)
"""


def kill_a_command(out, number, moves):
    done = subprocess.run([sys.executable, "-c", KILLED, out, str(int(number)), str(moves)], check=False)
    assert done.returncode == -number and len(list(out.glob("[!.]*"))) == max(moves, 0)


def contents(folder):
    return {one.name: one.is_file() and one.read_text() for one in folder.iterdir()}


@pytest.mark.parametrize(
    ("number", "moves"), [(signal.SIGTERM, -1), *((signal.SIGKILL, n) for n in range(4))]
)
def test_a_killed_command_can_be_run_again(tmp_path, number, moves):
    kill_a_command(tmp_path, number, moves)
    require_unused(tmp_path)
    with drafting(tmp_path) as draft:
        (draft / "README.md").write_text("second")
    assert contents(tmp_path) == {"README.md": "second"}


def test_a_file_that_the_user_has_edited_since_the_kill_stays(tmp_path):
    kill_a_command(tmp_path, signal.SIGKILL, 2)
    (tmp_path / "README.md").write_text("my notes")
    with pytest.raises(SwarmnodeError, match=r"it holds README\.md"):
        require_unused(tmp_path)
    assert contents(tmp_path) == {"README.md": "my notes"}


def test_in_a_shared_folder_only_the_same_command_clears_its_files(tmp_path):
    kill_a_command(tmp_path, signal.SIGKILL, 1)
    (tmp_path / "train.jsonl.tmp").write_text("mine")
    require_new(tmp_path, ["other.jsonl"])
    assert (tmp_path / "README.md").exists()
    require_new(tmp_path, NAMES)
    assert contents(tmp_path) == {"train.jsonl.tmp": "mine"}


def test_a_running_commands_draft_is_left_alone(tmp_path):
    with drafting(tmp_path) as draft:
        (draft / "a").write_text("whole")
        require_new(tmp_path, ["a"])
        with pytest.raises(SwarmnodeError, match="Another command is writing"):
            require_unused(tmp_path)
    assert contents(tmp_path) == {"a": "whole"}


def test_a_file_that_appears_during_the_work_is_not_replaced(tmp_path):
    with pytest.raises(SwarmnodeError, match="b exists"), drafting(tmp_path) as draft:
        for name in "ab":
            (draft / name).write_text("ours")
        (tmp_path / "b").write_text("mine")
    assert contents(tmp_path) == {"b": "mine"}
