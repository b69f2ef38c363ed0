"""Runs a Python task or a scorer in a subprocess (worker_main.py), with limits on time and memory.

This guards against mistakes in code that the user chose to run. It is not a sandbox.
"""

import atexit
import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import psutil
from pydantic import BaseModel

from swarmnode.envs.python.lanes import LANES, this_thread
from swarmnode.envs.python.worker_main import MAX_REPLY_BYTES
from swarmnode.errors import RepeatedWarnings, first_line

log = logging.getLogger(__name__)

CALL_SECONDS = 3.0
LOAD_SECONDS = 60.0
MEMORY_BYTES = 2**30
_FAILURES_BEFORE_RESTART = 8  # in a row; the worker restarts again after 16, 32, ...
_POLL_SECONDS = 0.05
_CALLS_THAT_WAIT = 4  # waiting calls in a row before copies start; one may just be a slow disk
_MEMORY_FOR_COPIES = 2**30  # the memory that a worker and its copies may take together

_check_for_stop = ContextVar[Callable[[], None]]("check_for_stop", default=lambda: None)


class CallFailed(Exception):
    """The message is a clause for use inside a sentence, such as "its process crashed"."""


class _ProcessLost(CallFailed):
    """The process crashed or ran out of a resource. If earlier calls caused that, a new process will work."""


class _Reply(BaseModel, extra="forbid"):
    result: Any = None
    error: str | None = None
    exhausted: bool = False  # the error is a lack of memory, files or threads
    leak: str = ""  # the resource that the process is about to run out of
    waited: bool = False  # the call slept, as when it waits for a server
    max_workers: int = 0  # the user's limit on parallel workers, or 0


class Worker:
    """A subprocess with limits. It starts on first use, and again after a hang, crash or leak."""

    def __init__(self, target: dict[str, str], memory: int | None = None) -> None:
        """`target` is passed to the runner's `load`. target["runner"] names the runner class, if any."""
        self._target, self._given_memory = target, memory
        self._process: subprocess.Popen[bytes] | None = None
        self._description: dict[str, Any] | None = None
        self._lock = threading.Lock()
        self._waits_in_a_row, self._max_workers = 0, 0
        self._calls_served = self._failures_in_a_row = 0
        self._warnings = RepeatedWarnings(log)
        self._lanes: list[Worker] = []  # this worker and its copies, once its calls are known to wait
        atexit.register(self.stop)

    @property
    def _memory(self) -> int:
        return self._given_memory or MEMORY_BYTES

    def describe(self) -> dict[str, Any]:
        """What the runner's `load` returned. Starts the process if it has never run."""
        with self._lock:
            return self._description or self._start()

    def call(self, *request: object, seconds: float | None = None) -> Any:
        if self._lanes:
            this_thread.waited = True
            return self._lanes[this_thread.lane % len(self._lanes)]._call(request, seconds)
        result = self._call(request, seconds)
        if self._waits_in_a_row >= _CALLS_THAT_WAIT and (process := self._process):
            count = min(
                LANES, self._max_workers or LANES, _MEMORY_FOR_COPIES // (_resident_bytes(process.pid) or 1)
            )
            copies = [Worker(self._target, self._given_memory) for _ in range(count - 1)]
            for copy in copies:
                copy._description = self._description
            self._lanes = [self, *copies]
        return result

    def _call(self, request: tuple[object, ...], seconds: float | None) -> Any:
        with self._lock:
            try:
                result = self._call_with_one_retry(request, seconds or CALL_SECONDS)
            except CallFailed:
                self._failures_in_a_row += 1
                count = self._failures_in_a_row
                if count >= _FAILURES_BEFORE_RESTART and count.bit_count() == 1:  # a power of two
                    self.stop()  # the process may hold broken state, such as a closed connection
                raise
            self._failures_in_a_row = 0
            return result

    def _call_with_one_retry(self, request: tuple[object, ...], seconds: float) -> Any:
        if self._process is None or self._process.poll() is not None:
            self._start()
        self._calls_served += 1
        try:
            return self._exchange(request, seconds)
        except _ProcessLost as failure:
            if self._calls_served == 1:
                raise
            self._warn_of_restart(str(failure))
        return self._call_with_one_retry(request, seconds)

    def _warn_of_restart(self, cause: str) -> None:
        name = self._target.get("path") or next(iter(self._target.values()))
        self._warnings.warn("The process that runs %s is started again: %r.", name, cause)

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        if process.returncode is None:  # after wait(), the pid may belong to another process
            with suppress(OSError, psutil.Error):
                if sys.platform == "win32":
                    for child in psutil.Process(process.pid).children(recursive=True):
                        child.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
        with suppress(OSError):
            assert process.stdin
            process.stdin.close()

    def _start(self) -> dict[str, Any]:
        self.stop()
        # A fixed hash seed gives every node the same set order. BLAS threads would use up the memory limit.
        overrides = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        runner = self._target.get("runner", "")
        # Not a pool: pebble reruns the caller's script, and loky's helper processes keep our stdout open.
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "swarmnode.envs.python.worker_main", str(self._memory), runner],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | overrides | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # out of Ctrl-C's reach: a stopping node may still need scores
            )
        except OSError as error:
            raise CallFailed(f"its process could not be started ({first_line(error)})") from None
        self._calls_served = 0
        try:
            described = dict(self._exchange(("load", self._target), LOAD_SECONDS))
            if self._description and described != self._description:
                raise CallFailed("its name, version or levels changed while the node was running")
        except CallFailed:
            self.stop()
            raise
        self._description = described
        return described

    def _exchange(self, request: tuple[object, ...], seconds: float) -> Any:
        process, replies = self._process, list[bytes]()
        assert process

        def send_and_receive() -> None:
            assert process.stdin and process.stdout
            with suppress(OSError, ValueError):
                process.stdin.write(json.dumps([seconds, *request]).encode() + b"\n")
                process.stdin.flush()
                replies.append(process.stdout.readline(2 * MAX_REPLY_BYTES))

        thread, deadline = threading.Thread(target=send_and_receive, daemon=True), time.monotonic() + seconds
        try:
            thread.start()
            thread.join(_POLL_SECONDS)
            while thread.is_alive():
                _check_for_stop.get()()
                if time.monotonic() > deadline:
                    raise CallFailed(f"it took more than {seconds:g} s")
                if _resident_bytes(process.pid) > self._memory:  # macOS and Windows enforce no rlimit
                    raise _ProcessLost(f"it took more than {self._memory // 2**20} MiB of memory")
                thread.join(_POLL_SECONDS)
            reply = _parsed(replies[0] if replies else b"")
            if reply.exhausted:
                raise _ProcessLost(reply.error)
        except BaseException:  # otherwise the next call would read this call's late reply
            self.stop()
            raise
        self._max_workers = reply.max_workers
        self._waits_in_a_row = self._waits_in_a_row + 1 if reply.waited else 0
        if reply.leak:
            self._warn_of_restart(f"it keeps taking more {reply.leak}")
            self.stop()
        if reply.error is not None:
            raise CallFailed(reply.error)
        return reply.result


def _parsed(line: bytes) -> _Reply:
    try:
        return _Reply.model_validate(json.loads(line))  # pydantic's own parser refuses lone surrogates
    except ValueError:
        raise _ProcessLost("its process crashed") from None


@contextmanager
def stoppable_calls(check_for_stop: Callable[[], None]) -> Iterator[None]:
    """Lets a stop interrupt this thread's worker calls: waiting polls `check_for_stop`, which may raise."""
    token = _check_for_stop.set(check_for_stop)
    try:
        yield
    finally:
        _check_for_stop.reset(token)


def shared_worker(memory: int | None = None, /, **target: str) -> Worker:
    """The worker for `target`, shared by all task sets in this process. A forked child starts its own."""
    return _worker_of(os.getpid(), memory, tuple(target.items()))


@cache
def _worker_of(_pid: int, memory: int | None, target: tuple[tuple[str, str], ...]) -> Worker:
    return Worker(dict(target), memory)


def _resident_bytes(pid: int) -> int:
    try:
        process = psutil.Process(pid)
        return sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0
