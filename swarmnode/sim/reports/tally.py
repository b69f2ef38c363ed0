"""Adds up a run's metrics line by line. The report and the live dashboard share it, so they agree."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from swarmnode.sim.layout import RunResult
from swarmnode.sim.reports.summary import Figures
from swarmnode.sim.scenario import NodeGroup
from swarmnode.storage.metrics.totals import Checks
from swarmnode.storage.records import HeldOutCheck, RoundMetrics

ALL_TASKS = "all"


def curve_name(task: str) -> str:
    """Keeps a task called `all` apart from ALL_TASKS. No task's id has a space, so nothing else clashes."""
    return f"task {task}" if task == ALL_TASKS else task


@dataclass
class _Node:
    group: NodeGroup
    rounds: int = 0
    # The latest rewards, repeated in rounds with no samples. Failing nodes skip sampling most, so leaving
    # those rounds out would raise the mean.
    rewards: dict[str, float] = field(default_factory=dict)
    cumulative_reward: float = 0.0
    cpu_seconds: float = 0.0
    checks: Checks = field(default_factory=Checks)
    measured: dict[int, HeldOutCheck] = field(default_factory=dict)  # by round, even if rolled back


class Tally:
    """Faulty and unmeasured nodes are left out of every figure."""

    def __init__(self, groups: Iterable[NodeGroup]) -> None:
        self._groups = {group.name: group for group in groups if group.counts}
        self._nodes = {name: _Node(group) for group in self._groups.values() for name in group.node_names()}
        self._sums: defaultdict[tuple[str, str], dict[int, tuple[float, int]]] = defaultdict(dict)

    @property
    def round(self) -> int:
        """The most rounds that any node has played."""
        return max(node.rounds for node in self._nodes.values())

    def add(self, line: RoundMetrics) -> None:
        if (node := self._nodes.get(line.node)) is None:
            return
        node.rounds += 1
        node.rewards = _by_curve_name(line.reward_local, line.reward_by_task) or node.rewards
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
            heldout=self.final_mean("heldout", result, group),
            cpu_seconds=fmean(node.cpu_seconds for node in nodes) + result.network_cpu_seconds,
        )

    def final_mean(self, field: str, result: RunResult, group: str | None = None) -> float | None:
        """The mean of one field of the nodes' last held-out checks."""
        return self._weighted_by_group(
            (node.group.name, getattr(result.final_of(name) or node.checks.present(HeldOutCheck()), field))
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
            round: self._weighted_by_group(
                (group, _by_curve_name(one.heldout, one.heldout_by_task).get(task))
                for group, one in checks[round]
            )
            for round in sorted(checks)
        }
        return {round: mean for round, mean in means.items() if mean is not None}

    def _weighted_by_group(self, values: Iterable[tuple[str, float | None]]) -> float | None:
        """The mean of the groups' means, weighted by size, since only some nodes of a group are checked."""
        known = defaultdict(list)
        for group, value in values:
            if value is not None and group in self._groups:
                known[group].append(value)
        sizes = [self._groups[group].count for group in known]
        return fmean(map(fmean, known.values()), sizes) if known else None


def _by_curve_name(overall: float | None, by_task: dict[str, float]) -> dict[str, float]:
    named = {curve_name(task): value for task, value in by_task.items()}
    return {} if overall is None else named | {ALL_TASKS: overall}
