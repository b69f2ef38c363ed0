"""The folder that the dashboard shows. It may start empty, so each request checks what it holds."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cachetools import LRUCache

from swarmnode.dashboard.sources.home_source import HomeSource
from swarmnode.dashboard.sources.records import CachedRecord
from swarmnode.dashboard.sources.run_source import RunSource
from swarmnode.dashboard.sources.source import NotFound, Source
from swarmnode.dashboard.sources.sweep_source import SweepSource
from swarmnode.sim.layout import RESULT_FILE, ROUNDS_FILE, RUN_FILE, RunSpec, run_names
from swarmnode.storage.home import Home

Json = Mapping[str, object]  # part of an API answer, which no Python code reads again
_SLICE_SECONDS = (0.03, 0.03, 0.25)  # reading time per request; short at first, so the page appears quickly


@dataclass(frozen=True)
class Reading:
    """The data that one request is answered from."""

    source: Source
    progress: float  # the share of the history that has been read
    run: str | None
    runs: list[str]
    sweep: SweepSource
    deadline: Callable[[], float]  # when a view that reads more files must stop
    home: Home  # the folder itself, for the commands that a page offers


class Folder:
    """Nothing is read until it is asked for, so a dashboard that nobody looks at costs nothing."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._home = HomeSource(path)
        self._slices = itertools.chain(_SLICE_SECONDS, itertools.repeat(_SLICE_SECONDS[-1]))
        self._specs: dict[str, CachedRecord[RunSpec]] = {}
        self._sources: LRUCache[str, RunSource] = LRUCache(maxsize=2)
        self._sweep = SweepSource(path, self._spec)

    @contextmanager
    def reading(self, run: str | None, partial: bool) -> Iterator[Reading]:
        """Reads what is new in the files. With `partial` it stops early, and the next request continues."""

        def deadline() -> float:
            return time.monotonic() + next(self._slices) if partial else math.inf

        with self._lock:
            runs = run_names(self._path)
            if run and run not in runs:
                raise NotFound("This folder has no such run. Choose another.")
            run = run or min(runs, key=self._rank, default=None)
            source: Source = self._run_source(run) if run else self._home
            yield Reading(
                source, source.refresh(deadline()), run, runs, self._sweep, deadline, Home(self._path)
            )

    def _rank(self, run: str) -> tuple[bool, ...]:
        """Orders runs for choosing the default: first those in progress, then swarms before lone nodes."""
        folder = self._path / "runs" / run
        alone = self._spec(run).arm.world.alone
        return not (folder / ROUNDS_FILE).exists(), (folder / RESULT_FILE).exists(), alone

    def _spec(self, run: str) -> RunSpec:
        if run not in self._specs:
            self._specs[run] = CachedRecord(self._path / "runs" / run / RUN_FILE, RunSpec.model_validate)
        return self._specs[run].get()

    def _run_source(self, run: str) -> RunSource:
        spec = self._spec(run)
        if run not in self._sources or self._sources[run].spec != spec:
            self._sources[run] = RunSource(self._path, self._path / "runs" / run, spec)
        return self._sources[run]
