"""Sets torch's thread count to the number of cores that other programs leave free.

torch's threads wait for each other after every operation, so a single thread that has to share its core slows
all of them several times over.
"""

import time

import psutil
import torch

from swarmnode.machine import usable_cores

_WINDOW_SECONDS = 1.0
_TOLERATED_LOAD = 0.35  # other programs may use this share of one core


class Threads:
    def __init__(self, fixed: int | None) -> None:
        self._fixed = fixed
        self._cores = usable_cores()
        process = psutil.Process()
        self._cpus = process.cpu_affinity() if hasattr(process, "cpu_affinity") else None
        self._since, self._available = time.monotonic(), self._available_seconds()
        torch.set_num_threads(fixed or self._cores)

    def adjust(self) -> None:
        now = time.monotonic()
        if self._fixed or now - self._since < _WINDOW_SECONDS:
            return
        available = self._available_seconds()
        threads = threads_for((available - self._available) / (now - self._since), self._cores)
        self._since, self._available = now, available
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)

    def _available_seconds(self) -> float:
        """The CPU seconds so far that this process used, or that its cores spent idle."""
        times = psutil.cpu_times(percpu=True)
        ours = [
            cpu for number, cpu in enumerate(times) if self._cpus is None or number in self._cpus
        ] or times
        return time.process_time() + sum(cpu.idle + getattr(cpu, "iowait", 0.0) for cpu in ours)


def threads_for(free_cores: float, cores: int) -> int:
    return max(1, min(cores, int(free_cores + _TOLERATED_LOAD)))
