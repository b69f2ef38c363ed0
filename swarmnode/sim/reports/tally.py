"""A run's main figures, from its lines one at a time, so that the report and the live dashboard agree."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean

from swarmnode.sim.layout import RunResult
from swarmnode.sim.reports.summary import Figures
from swarmnode.sim.scenario import NodeGroup
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from swarmnode.storage.totals import Checks

ALL_TASKS = "all"


def curve_name(task: str) -> str:
    """A task may itself be called `all`. No task's id has a space."""
    return f"task {task}" if task == ALL_TASKS else task


@dataclass
class _Node:
    group: NodeGroup
    rounds: int = 0
    # A round in which it sampled nothing counts as the last in which it did. It is failing nodes that rest.
    rewards: dict[str, float] = field(default_factory=dict)
    cumulative_reward: float = 0.0
    cpu_seconds: float = 0.0
    checks: Checks = field(default_factory=Checks)
    measured: dict[int, HeldOutCheck] = field(default_factory=dict)  # by round, discarded weights' too


class Tally:
    """Faulty and unmeasured nodes are left out of every figure."""

    def __init__(self, groups: Iterable[NodeGroup]) -> None:
        self._groups = {group.name: group for group in groups if group.counts}
        self._nodes = {name: _Node(group) for group in self._groups.values() for name in group.node_names()}
        self._sums: defaultdict[tuple[str, str], dict[int, tuple[float, int]]] = defaultdict(dict)

    @property
    def round(self) -> int:
        """Of the node that is furthest on."""
        return max(node.rounds for node in self._nodes.values())

    def add(self, line: RoundMetrics) -> None:
        if (node := self._nodes.get(line.node)) is None:
            return
        node.rounds += 1
        node.rewards = _named(line.reward_local, line.reward_by_task) or node.rewards
        node.cumulative_reward += node.rewards.get(ALL_TASKS, 0.0)
        node.cpu_seconds += line.cpu_seconds
        node.checks.add(line)
        if line.heldout is not None:
            node.measured[line.round] = line.figures()
        values = {("local", task): reward for task, reward in node.rewards.items()}
        for key, value in (values | {("cpu_seconds", ALL_TASKS): line.cpu_seconds}).items():
            total, count = self._sums[key].get(line.round, (0.0, 0))
            self._sums[key][line.round] = total + value, count + 1

    def figures(self, result: RunResult, group: str | None = None) -> Figures:
        nodes = [node for node in self._nodes.values() if group in (None, node.group.name)]
        return Figures(
            cumulative_reward=fmean(node.cumulative_reward for node in nodes),
            heldout=self.of_last_checks(lambda check: check.heldout, result, group),
            cpu_seconds=fmean(node.cpu_seconds for node in nodes) + result.network_cpu_seconds,
        )

    def of_last_checks(
        self, value_of: Callable[[HeldOutCheck], float | None], result: RunResult, group: str | None = None
    ) -> float | None:
        return self._by_group_size(
            (node.group.name, value_of(result.final_of(name) or node.checks.present(HeldOutCheck())))
            for name, node in self._nodes.items()
            if group in (None, node.group.name)
        )

    def curve(self, measure: str, result: RunResult, task: str = ALL_TASKS) -> dict[int, float]:
        if measure != "heldout":
            sums = self._sums.get((measure, task), {})
            return {round: total / count for round, (total, count) in sorted(sums.items())}
        checks = defaultdict(list, {0: list(result.base.items())})
        for name, node in self._nodes.items():
            final = {node.rounds: result.final[name]} if name in result.final else {}
            for round, check in (node.measured | final).items():
                checks[round].append((node.group.name, check))
        means = {
            round: self._by_group_size(
                (group, _named(one.heldout, one.heldout_by_task).get(task)) for group, one in checks[round]
            )
            for round in sorted(checks)
        }
        return {round: mean for round, mean in means.items() if mean is not None}

    def _by_group_size(self, values: Iterable[tuple[str, float | None]]) -> float | None:
        """Only a few nodes of each group are checked, and they stand for all of it."""
        known = defaultdict(list)
        for group, value in values:
            if value is not None and group in self._groups:
                known[group].append(value)
        sizes = [self._groups[group].count for group in known]
        return fmean(map(fmean, known.values()), sizes) if known else None


def _named(overall: float | None, by_task: dict[str, float]) -> dict[str, float]:
    named = {curve_name(task): value for task, value in by_task.items()}
    return {} if overall is None else named | {ALL_TASKS: overall}
