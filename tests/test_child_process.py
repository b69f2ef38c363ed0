"""The messages between a parent and its child, and the end of either."""

import logging
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from swarmnode.child_process import ChildProcess
from swarmnode.errors import SwarmnodeError
from swarmnode.types import Message, Turn
from tests.support.processes import wait_for

CHILD = """
import collections, logging, pathlib, subprocess, sys, time
from swarmnode.child_process import Parent

parent = Parent()
parent.forward_logs()
while message := parent.receive():
    kind, body = message
    print("printing does not disturb the messages")
    if kind == "echo":
        logging.getLogger("swarmnode.child").warning("echoing")
        parent.send(kind, body)
    elif kind == "count":
        parent.send(kind, collections.Counter(body))
    elif kind == "path":
        parent.send(kind, pathlib.PurePath(body))
    elif kind == "start":
        parent.send(kind, subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
    elif kind == "hang":
        parent.exit_with_parent()
        parent.send(kind)
        time.sleep(600)
"""


@pytest.fixture
def child(tmp_path, monkeypatch):
    (tmp_path / "a_child.py").write_text(CHILD)
    monkeypatch.syspath_prepend(tmp_path)
    started = ChildProcess("a_child", stderr=subprocess.DEVNULL, log_prefix="child: ")
    yield started
    started.stop()


def wait_until_ended(pid):
    with suppress(psutil.NoSuchProcess):
        wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)


def test_records_arrive_as_their_own_types_and_logs_reach_the_parent(child, caplog):
    body = [Message("user", "hello"), Turn("hi", True), {"bytes": b"\0", "pair": (1, 2.5)}]
    child.send("echo", body)
    with caplog.at_level(logging.WARNING):
        kind, echoed = child.receive()
    assert (kind, echoed) == ("echo", body) and list(map(type, echoed)) == [Message, Turn, dict]
    assert caplog.messages == ["child: echoing"]
    child.send("echo", SwarmnodeError("It broke."))
    assert isinstance(error := child.receive()[1], SwarmnodeError) and str(error) == "It broke."


def test_a_subclass_of_a_plain_type_arrives_as_the_plain_type(child):
    child.send("count", "aab")
    counts = child.receive()[1]
    assert counts == {"a": 2, "b": 1} and type(counts) is dict


def test_anything_but_plain_data_is_refused(child, caplog):
    child.send("path", "folder")
    assert child.receive() is None and "which is not plain data" in caplog.text


def test_a_child_that_has_ended_gives_no_message_and_takes_none(child):
    child.close_input()
    assert child.receive() is None and child.stop(grace_seconds=30) == 0
    child.send("echo", 1)
    assert child.receive() is None


def test_stopping_a_child_stops_what_it_started(child):
    child.send("start")
    _, grandchild = child.receive()
    assert child.stop() == -signal.SIGKILL
    wait_until_ended(grandchild)


def test_a_busy_child_ends_when_its_parent_goes(child):
    child.send("hang")
    assert child.receive() == ("hang", None)
    child.close_input()
    assert child.stop(grace_seconds=30) == 0


# Python kills a daemon thread at exit, which aborts the process if the thread is inside pydantic's Rust.
ENDS_WITH_A_BUSY_THREAD = """
import atexit, sys, threading, time
from typing import Annotated
from pydantic import AfterValidator, TypeAdapter
from swarmnode.child_process import exiting_safely

is_inside = threading.Event()

def stay_inside(_):
    is_inside.set()
    while True:
        time.sleep(0.0001)

with exiting_safely():
    atexit.register(print, "cleaned up", end="")
    validate = TypeAdapter(Annotated[int, AfterValidator(stay_inside)]).validate_python
    threading.Thread(target=validate, args=[1], daemon=True).start()
    is_inside.wait()
    {ending}
"""


@pytest.mark.parametrize(("ending", "code"), [("pass", 0), ("sys.exit(3)", 3), ("raise KeyError", 1)])
def test_a_program_exits_cleanly_while_a_daemon_thread_is_in_native_code(ending, code):
    program = ENDS_WITH_A_BUSY_THREAD.format(ending=ending)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, "cleaned up") and "FATAL" not in done.stderr
    assert ("KeyError" in done.stderr) == (code == 1)
