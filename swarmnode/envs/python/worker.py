"""Runs a Python task or a scorer in a subprocess (worker_main.py), with limits on time and memory.

This guards against mistakes in code that the user chose to run. It is not a sandbox.
"""

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from subprocess import DEVNULL
from typing import Any

import psutil

from swarmnode.child_process import ChildProcess
from swarmnode.envs.python.lanes import LANES, this_thread
from swarmnode.envs.python.worker_main import CallResult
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


class Worker:
    """A subprocess with limits. It starts on first use, and again after a hang, crash or leak."""

    def __init__(self, target: dict[str, str], memory: int | None = None) -> None:
        """`target` is passed to the runner's `load`. target["runner"] names the runner class, if any."""
        self._target, self._given_memory = target, memory
        self._process: ChildProcess | None = None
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
        if self._process is None or not self._process.is_running():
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
        if process:
            process.stop()

    def _start(self) -> dict[str, Any]:
        self.stop()
        # A fixed hash seed gives every node the same set order. BLAS threads would use up the memory limit.
        overrides = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        runner = self._target.get("runner", "")
        try:
            self._process = ChildProcess(
                "swarmnode.envs.python.worker_main", self._memory, runner, variables=overrides, stderr=DEVNULL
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
        process, replies = self._process, list[CallResult]()
        assert process

        def send_and_receive() -> None:
            process.send("call", (seconds, *request))
            if message := process.receive():
                replies.append(CallResult(**message[1]))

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
            if not replies:
                raise _ProcessLost("its process crashed")
            reply = replies[0]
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
