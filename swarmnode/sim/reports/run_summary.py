"""Averages the summaries of a run's nodes. The report and the live dashboard share this, so they agree."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from statistics import fmean
from typing import Self

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.sim.layout import Run, RunResult
from swarmnode.sim.reports.summary_file import Figures
from swarmnode.sim.scenario import Arm, NodeGroup
from swarmnode.storage.metrics.summary import NodeSummary
from swarmnode.storage.records import HeldOutCheck, RoundMetrics

ALL_TASKS = "all"


def curve_name(task: str) -> str:
    """Keeps a task called `all` apart from ALL_TASKS. No task's id has a space, so nothing else clashes."""
    return f"task {task}" if task == ALL_TASKS else task


class RunSummary:
    """The figures and curves of one run. Faulty and unmeasured nodes are left out."""

    def __init__(self, groups: Iterable[NodeGroup]) -> None:
        groups = list(groups)
        self.result = RunResult()  # empty until the run has finished
        self.node_count = sum(group.count for group in groups)  # with the faulty and unmeasured
        self._groups = {group.name: group for group in groups if group.counts}
        self._group_of = {name: group.name for group in self._groups.values() for name in group.node_names()}
        self.nodes = {name: NodeSummary(keep_origins=False) for name in self._group_of}
        self._checks: dict[str, dict[int, HeldOutCheck]] = {name: {} for name in self.nodes}
        # (measure, task) -> round -> (sum, count) over the nodes
        self._sums: defaultdict[tuple[str, str], dict[int, tuple[float, int]]] = defaultdict(dict)
        # Rounds, by node group and number of peers' groups.
        self._rounds_by_intake: Counter[tuple[str, int]] = Counter()

    @classmethod
    def of(cls, run: Run) -> Self:
        summary = cls(group for group, _ in run.arm.groups)
        summary.result = run.result()
        for line in run.rounds():
            summary.add(line)
        return summary

    @property
    def finished(self) -> bool:
        return bool(self.result.model_fields_set)

    @property
    def round(self) -> int:
        """The most rounds that any node has played, without a round that other nodes are still playing."""
        played = {node.rounds for node in self.nodes.values()}
        last = max(played)
        return last - 1 if last - 1 in played and not self.finished else last

    def add(self, line: RoundMetrics) -> None:
        if (node := self.nodes.get(line.node)) is None:
            return
        node.add(line)
        self._rounds_by_intake[self._group_of[line.node], line.groups_external] += 1
        if line.heldout is not None:
            self._checks[line.node][line.round] = line.figures()
        values = {("cpu_seconds", ALL_TASKS): line.cpu_seconds}
        if sampled := node.last_sampled:
            rewards = _by_curve_name(sampled.reward_local, sampled.reward_by_task)
            values |= {("local", task): reward for task, reward in rewards.items()}
        for key, value in values.items():
            total, count = self._sums[key].get(line.round, (0.0, 0))
            self._sums[key][line.round] = total + value, count + 1

    def main_figures(self, group: str | None = None) -> Figures:
        """The mean reward, held-out score and CPU time of one group's nodes, or of all."""
        nodes = [self.nodes[name] for name in self._names_in(group)]
        return Figures(
            cumulative_reward=fmean(node.cumulative_reward for node in nodes),
            heldout=self._final_mean("heldout", group),
            cpu_seconds=fmean(node.cpu_seconds for node in nodes) + self.result.network_cpu_seconds,
        )

    def all_figures(self, arm: Arm) -> Figures:
        """Every figure of a finished run. This loads the arm's recipes, so the dashboard does not call it."""
        wanted = {group.name: LoadedRecipe(settings).external_groups for group, settings in arm.groups}
        rounds = self._rounds_by_intake.total()
        full = sum(count for (group, used), count in self._rounds_by_intake.items() if used >= wanted[group])
        useful = sum(
            node.counts["groups_sampled"] - node.counts["groups_flat"] + node.counts["groups_used"]
            for node in self.nodes.values()
        )
        return Figures(
            **self.main_figures().as_json(),
            useful_groups=useful / rounds if rounds else None,
            external_share=full / rounds if rounds else None,
            end_over_peak=self._end_over_peak(),
            completion_length=self._final_mean("heldout_length"),
            marker_rate=self._final_mean("marker_rate"),
            network_cpu_seconds=self.result.network_cpu_seconds,
            bytes_sent=self.result.bytes_sent,
        )

    def curve(self, measure: str, task: str = ALL_TASKS) -> dict[int, float]:
        """The nodes' mean "local" reward, "heldout" score or "cpu_seconds", by round."""
        if measure != "heldout":
            sums = self._sums.get((measure, task), {})
            return {round: total / count for round, (total, count) in sorted(sums.items())}
        checks = defaultdict(list, {0: list(self.result.base.items())})
        for name, node in self.nodes.items():
            final = {node.rounds: self.result.final[name]} if name in self.result.final else {}
            for round, check in (self._checks[name] | final).items():
                checks[round].append((self._group_of[name], check))
        means = {
            round: self._weighted_by_group(
                (group, _by_curve_name(one.heldout, one.heldout_by_task).get(task))
                for group, one in checks[round]
            )
            for round in sorted(checks)
        }
        return {round: mean for round, mean in means.items() if mean is not None}

    def heldout_by_round(self) -> dict[int, float]:
        """The held-out curve. At the end of a finished run, it has the score of the final weights."""
        final = self._final_mean("heldout") if self.finished else None
        return self.curve("heldout") | ({} if final is None else {self.round: final})

    def cpu_by_round(self) -> dict[int, float]:
        """The mean CPU seconds per node up to the end of each round. Networking is spread evenly."""
        per_round = self.curve("cpu_seconds").values()
        network = self.result.network_cpu_seconds / max(len(per_round), 1)
        return dict(enumerate(accumulate((seconds + network for seconds in per_round), initial=0.0)))

    def _names_in(self, group: str | None) -> list[str]:
        return [name for name in self.nodes if group in (None, self._group_of[name])]

    def _final_mean(self, field: str, group: str | None = None) -> float | None:
        """The mean of one field of the nodes' last held-out checks."""
        values = []
        for name in self._names_in(group):
            check = self.result.final_of(name) or self.nodes[name].checks.present(HeldOutCheck())
            values.append((self._group_of[name], getattr(check, field)))
        return self._weighted_by_group(values)

    def _end_over_peak(self) -> float | None:
        """Mean local reward in the last fifth of the rounds, divided by the best mean of any fifth."""
        rewards = list(self.curve("local").values())
        width = max(1, len(rewards) // 5)
        stretches = [fmean(rewards[start : start + width]) for start in range(len(rewards) - width + 1)]
        return stretches[-1] / max(stretches) if any(stretches) else None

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
