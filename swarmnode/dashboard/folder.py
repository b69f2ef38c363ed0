"""The folder being served. What it holds is decided at each request, since it may start out empty."""

import itertools
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from swarmnode.dashboard.home_source import HomeSource
from swarmnode.dashboard.records import Watched
from swarmnode.dashboard.run_source import RunSource
from swarmnode.dashboard.source import NotFound, Source
from swarmnode.dashboard.sweep_source import SweepSource
from swarmnode.sim.layout import RESULT_FILE, ROUNDS_FILE, RUN_FILE, RunSpec, run_names

_SLICE_SECONDS = (0.03, 0.03, 0.25)  # short at first, so that a page is drawn at once
_RUNS_IN_MEMORY = 2


@dataclass(frozen=True)
class Reading:
    source: Source
    progress: float
    run: str | None
    runs: list[str]
    sweep: SweepSource
    deadline: Callable[[], float]  # for reading a further slice


class Folder:
    """Nothing is read until it is asked for, so a dashboard that nobody looks at costs nothing."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._home = HomeSource(path)
        self._slices = itertools.chain(_SLICE_SECONDS, itertools.repeat(_SLICE_SECONDS[-1]))
        self._specs: dict[str, Watched[RunSpec]] = {}
        self._sources: dict[str, RunSource] = {}
        self._sweep = SweepSource(path, self._spec)

    @contextmanager
    def reading(self, run: str | None, partial: bool) -> Iterator[Reading]:
        """With `partial`, a long history is read a slice further, and not to its end."""

        def deadline() -> float:
            return time.monotonic() + next(self._slices) if partial else math.inf

        with self._lock:
            runs = run_names(self._path)
            if run and run not in runs:
                raise NotFound("This folder has no such run. Choose another.")
            run = run or min(runs, key=self._rank, default=None)
            source: Source = self._run_source(run) if run else self._home
            yield Reading(source, source.refresh(deadline()), run, runs, self._sweep, deadline)

    def _rank(self, run: str) -> tuple[bool, ...]:
        """The default run is one in progress, and a swarm sooner than lone nodes."""
        folder = self._path / "runs" / run
        alone = self._spec(run).arm.world.alone
        return not (folder / ROUNDS_FILE).exists(), (folder / RESULT_FILE).exists(), alone

    def _spec(self, run: str) -> RunSpec:
        if run not in self._specs:
            self._specs[run] = Watched(self._path / "runs" / run / RUN_FILE, RunSpec.model_validate)
        return self._specs[run].get()

    def _run_source(self, run: str) -> RunSource:
        source, spec = self._sources.pop(run, None), self._spec(run)
        if source is None or source.spec != spec:
            source = RunSource(self._path, self._path / "runs" / run, spec)
        self._sources = dict([*self._sources.items(), (run, source)][-_RUNS_IN_MEMORY:])
        return source
