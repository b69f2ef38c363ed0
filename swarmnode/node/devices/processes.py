"""Starts a process for each device, and calls several of those processes at once."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from swarmnode.child_process import ChildProcess
from swarmnode.errors import StepFailed, SwarmnodeError

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_INTERFACE_VARIABLES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


class DeviceProcess:
    def __init__(self, devices: Sequence[str]) -> None:
        """Starts a process that sees only the GPUs in `devices`, and calls the first of them `cuda`."""
        self.name, self._thread = ", ".join(devices), ThreadPoolExecutor(1)
        variables = {name: os.environ.get(name, _LOOPBACK) for name in _INTERFACE_VARIABLES}
        if cards := [int(one.partition(":")[2]) for one in devices if ":" in one]:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(100)))).split(",")
            variables["CUDA_VISIBLE_DEVICES"] = ",".join((visible[card:] or ["-1"])[0] for card in cards)
        self._process = ChildProcess(
            "swarmnode.node.devices.worker", variables=variables, log_prefix=f"{self.name}: "
        )

    def submit(self, method: object, *arguments: object) -> Future[Any]:
        """Calls a method of the process's `DeviceWorker`."""
        return self._thread.submit(self._call, str(method), arguments)

    def close(self) -> None:
        self._process.stop()

    def _call(self, method: str, arguments: tuple[object, ...]) -> Any:
        self._process.send(method, arguments)
        if (message := self._process.receive()) is None:
            raise SwarmnodeError(
                f"The process on {self.name} ended, with the status {self._process.stop(grace_seconds=5)}.",
                "The same command resumes from the last checkpoint.",
            )
        kind, body = message
        if kind == "error":
            raise body
        return body


class ProcessGroup:
    """Processes that work together. They all get calls in the same order, whichever threads make them."""

    def __init__(self, processes: Sequence[DeviceProcess]) -> None:
        self.processes, self.lock = processes, threading.RLock()
        self._broken: SwarmnodeError | None = None

    def submit(self, requests: Iterable[Sequence[object]]) -> list[Future[Any]]:
        """Sends request i to process i. There may be fewer requests than processes."""
        if self._broken:
            raise self._broken
        with self.lock:
            return [one.submit(*request) for one, request in zip(self.processes, requests, strict=False)]

    def results(self, futures: Sequence[Future[Any]], check: Callable[[], None] = lambda: None) -> list[Any]:
        try:
            while wait(futures, 0.1).not_done:
                check()
                for future in filter(Future.done, futures):
                    # After these errors, the other processes end their call too.
                    with suppress(StepFailed, OSError):
                        future.result()
            return [future.result() for future in futures]
        except SwarmnodeError as error:
            self._broken = None if isinstance(error, StepFailed) else error
            raise

    def call(self, *request: object, check: Callable[[], None] = lambda: None) -> list[Any]:
        return self.results(self.submit([request] * len(self.processes)), check)
