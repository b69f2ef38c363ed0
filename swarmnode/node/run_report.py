"""Tells the user how far a run has come, what it achieved, and what to do next."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

from swarmnode.envs.taskset import TaskSet
from swarmnode.handover.next_steps import log_next_steps
from swarmnode.node.health import next_steps, reward_text
from swarmnode.node.run_end import RunEnd
from swarmnode.node.train_loop import TrainLoop
from swarmnode.progress import Work, working
from swarmnode.storage.home import Home
from swarmnode.storage.records import NodeStatus, RoundMetrics

log = logging.getLogger(__name__)


class RunBars:
    """One bar for each of --rounds, --epochs and --minutes that was given, or else a count of the rounds."""

    def __init__(self, loop: TrainLoop, end: RunEnd) -> None:
        self._loop, self._end, self._open = loop, end, ExitStack()
        self._bars: list[tuple[Work, Callable[[], float]]] = []
        self._figures: dict[str, float] = {}

    def begin(self, tasks: TaskSet) -> None:
        """Opens the bars. Later calls do nothing."""
        if self._bars:
            return
        loop, end = self._loop, self._end
        if rows := end.rows_to_see(tasks):
            self._add_bar(rows, "rows", lambda: loop.state.sampling.rows_seen, loop.clock)
        if end.settings.minutes:
            self._add_bar(end.seconds, "s", lambda: time.monotonic() - end.started, time.monotonic)
        if end.settings.rounds or not self._bars:
            self._add_bar(end.settings.rounds, "rounds", lambda: loop.round, loop.clock)

    def add(self, line: RoundMetrics) -> None:
        latest = {"reward": line.reward_local, "held out": line.heldout}
        self._figures |= {name: value for name, value in latest.items() if value is not None}
        for work, done in self._bars:
            work.update(done())
        self._bars[0][0].note = ", ".join(f"{name} {value:.3f}" for name, value in self._figures.items())

    def close(self) -> None:
        self._open.close()

    def _add_bar(
        self, total: float | None, unit: str, done: Callable[[], float], clock: Callable[[], float]
    ) -> None:
        self._bars.append((self._open.enter_context(working("Training", total, unit, done(), clock)), done))


def report_result(loop: TrainLoop, status: NodeStatus) -> None:
    if (best := loop.state.watchdog).questions:
        base, score = status.heldout_base, reward_text(best.good_score, status)
        start = "was not measured" if base is None else f"gave {reward_text(base, status)}"
        log.info(
            "The best held-out check gave %s, at round %d. The starting model %s.",
            score,
            best.good_round,
            start,
        )
    elif loop.round and loop.settings.role != "contribute":
        if status.reward_recent is not None:
            log.info("The reward in the last rounds was %s.", reward_text(status.reward_recent, status))
        log.info("The model has not been measured on held-out questions yet.")


def suggest_next_steps(home: Home, publishes: bool) -> None:
    """Call this once the node has stopped. `status` and the dashboard suggest the same commands."""
    steps = {step.purpose: step.command for step in next_steps(home.status(), home)}
    if publishes:
        steps["Keep offering its adapter, without training"] = home.command_line("seed --publish")
    log_next_steps(steps)
