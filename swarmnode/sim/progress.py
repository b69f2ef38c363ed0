"""Reports how far a simulation has come: in all, and for each run that is being played."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import fmean

from swarmnode.inference.scripted import SCRIPTED
from swarmnode.progress import Work, working
from swarmnode.sim.layout import ROUNDS_FILE, Run
from swarmnode.storage.records import RoundMetrics
from swarmnode.storage.tail import Tail


class RunProgress:
    """Follows the log of a run that another process plays."""

    def __init__(self, run: Run, has_virtual_clock: bool) -> None:
        self.run, self._has_virtual_clock = run, has_virtual_clock
        self._nodes = sum(spec.count for spec, _ in run.arm.groups if not spec.fault)
        self._rewards = deque[float](maxlen=2 * len(run.arm.measured))
        self._title = f"{run.arm.name}, seed {run.seed}"
        self._open_work = ExitStack()
        self._bar: Work | None = None
        self._restart()
        self._tail = Tail([run.folder / ROUNDS_FILE], self._take, self._restart)
        self._tail.advance(math.inf)
        self._lines_before = self._lines

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Shows a wait until the run's first round, and then a bar. So loading is not in the time left."""
        with self._open_work:
            self._open_work.enter_context(working(f"{self._title}: {self._start_note()}"))
            yield

    def refresh(self) -> None:
        self._tail.advance(math.inf)
        total = self.run.arm.world.rounds
        if self._bar is None:
            if self._lines in (0, self._lines_before):
                return
            self._open_work.close()
            self._bar = self._open_work.enter_context(working(self._title, total, "rounds", self.rounds))
        if self._bar.done != self.rounds:
            self._bar.update(self.rounds)
        if self.rounds == total:
            self._bar.note = "finishing, with the last held-out checks"
        elif self._rewards:
            self._bar.note = f"local reward {fmean(self._rewards):.3f}"

    def _start_note(self) -> str:
        groups = self.run.arm.groups
        if self._lines:
            return "resuming from the checkpoint"
        if any(spec.knows for spec, _ in groups):
            return "loading the model, and teaching the nodes what they start with"
        if all(settings.model == SCRIPTED for _, settings in groups):
            return "starting the nodes"
        checks = any(settings.eval_every for _, settings in groups)
        return "loading the model, and checking it untrained" if checks else "loading the model"

    def _restart(self) -> None:
        self.rounds = self._lines = 0

    def _take(self, text: bytes, _offset: int) -> None:
        line, world = RoundMetrics.model_validate_json(text), self.run.arm.world
        self._lines += 1
        # The virtual clock also serves for nodes that differ in speed, or come and go.
        rounds = line.time / world.round_seconds if self._has_virtual_clock else self._lines / self._nodes
        self.rounds = min(int(rounds), world.rounds)
        if line.reward_local is not None and line.node in self.run.arm.measured:
            self._rewards.append(line.reward_local)


class SweepProgress(ExitStack):
    """The rounds of all the runs that are left to play. One run alone needs no such bar."""

    def __init__(self, runs: Sequence[Run], has_virtual_clock: bool) -> None:
        super().__init__()
        self.runs = [RunProgress(run, has_virtual_clock) for run in runs]
        self._work: Work | None = None
        if len(runs) > 1:
            total = sum(run.arm.world.rounds for run in runs)
            self._work = self.enter_context(working(f"All {len(runs)} runs", total, "rounds", self._rounds()))

    def refresh(self) -> None:
        if self._work and self._work.done != self._rounds():
            self._work.update(self._rounds())

    def _rounds(self) -> int:
        return sum(one.rounds for one in self.runs)
