"""The process that runs a Python task: its limits, and what it must leave alone."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from swarmnode.envs.python import worker
from swarmnode.envs.python.worker import CallFailed, Worker
from tests.support.processes import is_gone, wait_for

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")

# `generate` runs the method that is named in place of a level, and returns its result as the answer.
PROBE = """
import contextlib, os, pathlib, re, subprocess, sys, threading, time

class Probe:
    kept = []

    def generate(self, dice, level):
        return "?", str(getattr(self, level)())

    def score(self, question, answer, given):
        return float(given)

    def pid(self):
        return os.getpid()

    def environment(self):
        threads = os.environ["OMP_NUM_THREADS"], os.environ["OPENBLAS_NUM_THREADS"]
        return sys.flags.hash_randomization, *threads, "torch" in sys.modules

    def chatter(self):
        print("noise", flush=True)
        print("noise", file=sys.stderr, flush=True)
        os.write(1, b"noise")
        return len(sys.stdin.read())

    def child(self):
        return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"]).pid

    def thread(self):
        threading.Thread(target=time.sleep, args=(60,)).start()

    def grow(self):
        self.kept.append(b"x" * 2**27)
        time.sleep(0.4)

    def grow_in_children(self):
        code = "import time; kept = b'x' * 2**27; time.sleep(60)"
        for child in [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]:
            child.wait()

    def hang(self):
        pathlib.Path(__file__).with_name("hanging").touch()
        re.match("(a+)+b", "a" * 99)  # holds the GIL

    def crash(self):
        os._exit(1)

    def leak_memory(self):
        self.kept.append(bytes(2**26))

    def leak_files(self):
        self.kept += [open(os.devnull) for _ in range(100)]

    def leak_threads(self):
        for _ in range(4):
            self.thread()

    def leak_processes(self):
        for _ in range(6):
            if not os.fork():
                os._exit(0)

    def __getattr__(self, name):
        if not name.startswith("quietly_"):
            raise AttributeError(name)
        def call():
            with contextlib.suppress(Exception):
                return getattr(self, name.removeprefix("quietly_"))() or "scored"
        return call

    def burst(self):
        self.kept.append(bytes(600 * 2**20))

    def exit_the_second_time(self):
        self.kept.append(1)
        return os._exit(0) if len(self.kept) > 1 else "scored"

    def break_state(self):
        self.score = None

    def fork(self):
        if child := os.fork():
            os.waitpid(child, 0)
        return bool(child)

    def scribble(self):
        os.write(4, b"noise\\n")

    def flood(self):
        return "x" * 2**21
"""


@pytest.fixture
def target(save):
    return {"path": save("probe.py", PROBE), "class": ""}


@pytest.fixture
def probe(target):
    one = Worker(target)
    yield one
    one.stop()


def ask(probe, method):
    return probe.call("generate", [], method)[1]


@pytest.fixture
def node(target, save):
    """Runs code in a script that has a worker and, like a user's script, no `__main__` guard."""

    @contextmanager
    def run(code):
        start = f"""
from swarmnode.envs.python import worker
one = worker.Worker({target!r})
def ask(method): return one.call("generate", [], method)[1]
"""
        command = [sys.executable, save("script/node.py", start + code)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    return run


def test_the_worker_has_a_fixed_hash_seed_one_thread_and_no_torch(probe, monkeypatch):
    for name in ("PYTHONHASHSEED", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "7")
    assert ask(probe, "environment") == "(0, '1', '1', False)"
    assert os.environ["OMP_NUM_THREADS"] == "7"


def test_the_callers_script_runs_once_and_keeps_its_standard_streams(node):
    with node("print('started')\nprint(ask('chatter'))\nprint(input())") as process:
        assert process.communicate("a message\n", timeout=60) == ("started\n0\na message\n", "")


def test_modules_in_the_working_directory_are_not_imported(node, save, tmp_path, monkeypatch):
    for name in ("json", "signal"):
        save(f"here/{name}.py", "raise SystemExit('imported')")
    monkeypatch.chdir(tmp_path / "here")
    with node("print(ask('chatter'))") as process:
        assert process.communicate(timeout=60) == ("0\n", "")


@posix_only
def test_the_node_is_never_forked(node):
    code = "import os\nos.register_at_fork(before=lambda: print('forked'))\nprint(ask('chatter'))"
    with node(code) as process:
        assert process.communicate(timeout=60) == ("0\n", "")


@pytest.mark.parametrize(
    ("failure", "message"),
    [("hang", "more than 1 s"), pytest.param("crash", "crashed", marks=posix_only)],
)
def test_a_failed_worker_is_killed_with_its_children(failure, message, probe, monkeypatch):
    processes = [psutil.Process(int(ask(probe, method))) for method in ("pid", "child")]
    monkeypatch.setattr(worker, "CALL_SECONDS", 1.0)
    with pytest.raises(CallFailed, match=message):
        ask(probe, failure)
    assert wait_for(lambda: all(map(is_gone, processes)), seconds=5)


@pytest.mark.slow
def test_a_reload_gets_the_load_time(probe, target, monkeypatch):
    Path(target["path"]).write_text(PROBE + "time.sleep(1)")
    monkeypatch.setattr(worker, "CALL_SECONDS", 0.5)
    with pytest.raises(CallFailed, match=r"more than 0\.5 s"):
        ask(probe, "hang")
    assert probe.call("score", "?", "1", "1") == 1


def test_loading_has_a_time_limit(probe, target, monkeypatch):
    Path(target["path"]).write_text(PROBE + "time.sleep(60)")
    monkeypatch.setattr(worker, "LOAD_SECONDS", 1.0)
    with pytest.raises(CallFailed, match="more than 1 s"):
        probe.describe()


def test_a_worker_that_died_while_idle_costs_no_call(probe):
    process = psutil.Process(int(ask(probe, "pid")))
    process.kill()
    wait_for(lambda: is_gone(process), seconds=5)
    assert int(ask(probe, "pid")) != process.pid


def test_a_task_that_changed_is_not_reloaded(probe, target):
    probe.describe()
    probe.stop()
    Path(target["path"]).write_text(PROBE + "Probe.version = 2")
    for _ in range(2):
        with pytest.raises(CallFailed, match="changed while the node was running"):
            ask(probe, "pid")


@pytest.mark.slow
def test_a_task_may_grow_within_the_memory_limit(probe):
    pid = ask(probe, "pid")
    for _ in range(5):
        ask(probe, "grow")
    assert ask(probe, "pid") == pid


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not limit untouched memory")
@pytest.mark.parametrize(
    ("leak", "named"),
    [("memory", "memory"), ("files", "open files"), ("threads", "memory"), ("processes", "child processes")],
)
@pytest.mark.slow
def test_a_leak_is_ended_before_code_that_hides_its_errors_meets_the_limit(leak, named, probe, told):
    assert {ask(probe, f"quietly_leak_{leak}") for _ in range(60)} == {"scored"}
    assert f"probe.py is started again: 'it keeps taking more {named}'" in told.text


@pytest.mark.parametrize(("method", "answer"), [("burst", "None"), ("exit_the_second_time", "scored")])
def test_a_call_that_fails_because_of_earlier_ones_is_made_again(method, answer, probe):
    assert [ask(probe, method) for _ in range(3)] == [answer] * 3


def test_a_worker_that_keeps_failing_is_replaced(probe):
    ask(probe, "break_state")
    for _ in range(8):
        with pytest.raises(CallFailed, match="TypeError"):
            probe.call("score", "?", "1", "1")
    assert probe.call("score", "?", "1", "1") == 1


@posix_only
def test_only_the_worker_itself_replies_after_a_fork(probe):
    assert ask(probe, "fork") == "True"
    assert probe.call("score", "?", "1", "0.5") == 0.5


@pytest.mark.parametrize(("method", "message"), [("scribble", "crashed"), ("flood", "more than 1,048,576")])
def test_a_reply_that_cannot_be_read_costs_one_call(method, message, probe):
    with pytest.raises(CallFailed, match=message):
        ask(probe, method)
    assert probe.call("score", "?", "1", "0.5") == 0.5


def test_children_count_towards_the_memory_limit(probe, monkeypatch):
    monkeypatch.setattr(worker, "MEMORY_BYTES", 2**28)
    monkeypatch.setattr(worker, "CALL_SECONDS", 30.0)
    with pytest.raises(CallFailed, match="more than 256 MiB"):
        ask(probe, "grow_in_children")


def test_each_thread_gets_its_own_reply(probe):
    scores = [number / 200 for number in range(200)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda score: probe.call("score", "?", "1", str(score)), scores)) == scores


@posix_only
def test_ctrl_c_does_not_reach_the_worker(node):
    code = """
import signal
before = ask("pid")
signal.signal(signal.SIGINT, lambda *_: None)
print(flush=True)
input()
print(ask("pid") == before)
"""
    with node(code) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate("\n", timeout=60) == ("True\n", "")


def test_a_tasks_threads_and_children_end_with_the_node(node):
    with node("ask('thread')\nprint(ask('child'), flush=True)\ninput()") as process:
        child = psutil.Process(int(process.stdout.readline()))
        assert process.communicate("\n", timeout=20) == ("", "")
    assert wait_for(lambda: is_gone(child), seconds=5)


@pytest.mark.parametrize("method", ["hang", "thread"])
@pytest.mark.slow
def test_a_killed_nodes_pipes_close_at_once_and_silently(method, node, tmp_path):
    with node(f"print(ask('pid'), flush=True)\nask({method!r})\ninput()") as process:
        child = psutil.Process(int(process.stdout.readline()))
        wait_for(lambda: method != "hang" or (tmp_path / "hanging").exists(), seconds=20)
        process.kill()
        assert process.communicate(timeout=2) == ("", "")
    assert wait_for(lambda: is_gone(child), seconds=20)
