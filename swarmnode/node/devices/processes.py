"""Starting the devices' processes, and calling several of them at once."""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

from swarmnode.errors import StepFailed, SwarmnodeError

log = logging.getLogger(__name__)

_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


class DeviceProcess:
    def __init__(self, devices: Sequence[str]) -> None:
        """It sees only its own cards, and calls the first of them `cuda`."""
        self.name, self._thread = ", ".join(devices), ThreadPoolExecutor(1)
        environment = {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK} | dict(os.environ)
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        if cards := [int(one.partition(":")[2]) for one in devices if ":" in one]:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(100)))).split(",")
            environment["CUDA_VISIBLE_DEVICES"] = ",".join((visible[card:] or ["-1"])[0] for card in cards)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "swarmnode.node.devices.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # out of Ctrl-C's reach: a stopping node still has to save
        )

    def submit(self, *request: object) -> Future[Any]:
        return self._thread.submit(self._exchange, request)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _exchange(self, request: tuple[object, ...]) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump(request, self._process.stdin)
            self._process.stdin.flush()
            result, said = pickle.load(self._process.stdout)  # noqa: S301 - from our own child
        except (OSError, EOFError, pickle.UnpicklingError):
            raise SwarmnodeError(
                f"The process on {self.name} ended, with the status {self._process.wait()}.",
                "The same command resumes from the last checkpoint.",
            ) from None
        for level, message in said:
            log.log(level, "%s: %s", self.name, message)
        if isinstance(result, Exception):
            raise result
        return result


class ProcessGroup:
    """Each of its processes gets calls in the same order, whichever threads make them."""

    def __init__(self, processes: Sequence[DeviceProcess]) -> None:
        self.processes, self.lock = processes, threading.RLock()
        self._broken: SwarmnodeError | None = None

    def submit(self, requests: Iterable[Sequence[object]]) -> list[Future[Any]]:
        """A request for each process, or for the first few."""
        if self._broken:
            raise self._broken
        with self.lock:
            return [one.submit(*request) for one, request in zip(self.processes, requests, strict=False)]

    def results(self, futures: Sequence[Future[Any]], check: Callable[[], None] = lambda: None) -> list[Any]:
        try:
            while wait(futures, 0.1).not_done:
                check()
                for future in filter(Future.done, futures):
                    with suppress(StepFailed, OSError):  # after these, the others end their call too
                        future.result()
            return [future.result() for future in futures]
        except SwarmnodeError as error:
            self._broken = None if isinstance(error, StepFailed) else error
            raise

    def call(self, *request: object, check: Callable[[], None] = lambda: None) -> list[Any]:
        return self.results(self.submit([request] * len(self.processes)), check)
