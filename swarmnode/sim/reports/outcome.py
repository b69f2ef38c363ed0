"""What happened in one run. Faulty and unmeasured nodes are left out of every figure."""

from collections import defaultdict
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.sim.layout import Run
from swarmnode.sim.reports.estimates import mean_of
from swarmnode.sim.reports.summary import Figures
from swarmnode.storage.records import HeldOutCheck, RoundMetrics

ALL_TASKS = "all"


def curve_name(task: str) -> str:
    """A task may itself be called `all`. No task's id has a space."""
    return f"task {task}" if task == ALL_TASKS else task


Curves = dict[tuple[str, str], dict[int, float]]  # by measure and task, the value at each round


class Solution(NamedTuple):
    task: str
    node: str
    round: int
    time: float
    taught_by: list[str]


class Outcome:
    def __init__(self, run: Run) -> None:
        self.run, self._result = run, run.result()
        self._groups = {name: spec for name, spec, _ in run.arm.nodes() if spec.counts}
        self._wanted = {
            spec.name: LoadedRecipe(settings).external_groups for spec, settings in run.arm.groups
        }
        self._lines = [line for line in run.rounds() if line.node in self._groups]
        self._by_node: dict[str, list[RoundMetrics]] = {name: [] for name in self._groups}
        for line in self._lines:
            self._by_node[line.node].append(line)
        self.curves = self._curves()

    def figures(self) -> Figures:
        lines, result = self._lines, self._result
        return Figures(
            **self.figures_of(None).as_json(),
            useful_groups=mean_of(one.groups_local - one.groups_flat + one.groups_external for one in lines),
            external_share=mean_of(
                one.groups_external >= self._wanted[self._groups[one.node].name] for one in lines
            ),
            end_over_peak=self._end_over_peak(),
            completion_length=mean_of(one.heldout_length for one in result.final.values()),
            marker_rate=mean_of(one.marker_rate for one in result.final.values()),
            network_cpu_seconds=result.network_cpu_seconds,
            bytes_sent=result.bytes_sent,
        )

    def figures_of(self, group: str | None) -> Figures:
        result = self._result
        nodes = {
            name: lines for name, lines in self._by_node.items() if group in (None, self._groups[name].name)
        }
        return Figures(
            cumulative_reward=fmean(map(_cumulative_reward, nodes.values())),
            heldout=mean_of(result.final[name].heldout for name in nodes if name in result.final),
            cpu_seconds=fmean(sum(one.cpu_seconds for one in lines) for lines in nodes.values())
            + result.network_cpu_seconds,
        )

    def cpu_by_round(self) -> dict[int, float]:
        """A node's mean CPU time up to the end of each round, with its share of the network's."""
        each = self.curves.get(("cpu_seconds", ALL_TASKS), {})
        network = self._result.network_cpu_seconds / max(len(each), 1)
        return dict(enumerate(accumulate((each[n] + network for n in sorted(each)), initial=0.0)))

    def solutions(self) -> list[Solution]:
        """Each node's first right answer on each task, in order, and whose groups on it the node had used."""
        found: dict[tuple[str, str], Solution] = {}
        teachers: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for line in self._lines:
            node = line.node
            for task, reward in line.reward_by_task.items():
                if reward > 0 and (task, node) not in found:
                    found[task, node] = Solution(
                        task, node, line.round, line.time, list(teachers[task, node])
                    )
            for origin, task in zip(line.origins, line.origin_tasks, strict=True):
                teachers[task, node][origin] = None
        return list(found.values())

    @property
    def honest_nodes(self) -> int:
        return len(self._groups)

    def _curves(self) -> Curves:
        points: defaultdict[tuple[str, str], defaultdict[int, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )

        def note(measure: str, round: int, overall: float | None, by_task: dict[str, float]) -> None:
            named = {curve_name(task): value for task, value in by_task.items()}
            for task, value in ({} if overall is None else named | {ALL_TASKS: overall}).items():
                points[measure, task][round].append(value)

        checks = [(0, check) for check in self._result.base.values()]
        for name, lines in self._by_node.items():
            own: dict[int, HeldOutCheck] = {line.round: line for line in lines if line.heldout is not None}
            if name in self._result.final:
                own[len(lines)] = self._result.final[name]
            checks += own.items()
        for round, check in checks:
            note("heldout", round, check.heldout, check.heldout_by_task)
        for line in self._lines:
            note("local", line.round, line.reward_local, line.reward_by_task)
            note("cpu_seconds", line.round, line.cpu_seconds, {})
        return {key: {n: fmean(by_round[n]) for n in sorted(by_round)} for key, by_round in points.items()}

    def _end_over_peak(self) -> float | None:
        """Local reward in the last fifth of the rounds, over that in the best stretch of the same length."""
        rewards = list(self.curves.get(("local", ALL_TASKS), {}).values())
        width = max(1, len(rewards) // 5)
        stretches = [fmean(rewards[start : start + width]) for start in range(len(rewards) - width + 1)]
        return stretches[-1] / max(stretches) if any(stretches) else None


def _cumulative_reward(lines: list[RoundMetrics]) -> float:
    """A round in which the node sampled nothing counts as the last in which it did."""
    rewards = (line.reward_local for line in lines)
    return sum(accumulate(rewards, lambda last, reward: last if reward is None else reward, initial=0.0))
