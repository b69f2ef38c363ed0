"""What happened in one run. Faulty and unmeasured nodes are left out of every figure."""

from collections import defaultdict
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.sim.layout import Run
from swarmnode.sim.reports.estimates import mean_of
from swarmnode.sim.reports.summary import Figures
from swarmnode.sim.reports.tally import ALL_TASKS, Tally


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
        self._tally = Tally(spec for spec, _ in run.arm.groups)
        for line in self._lines:
            self._tally.add(line)

    def curve(self, measure: str, task: str = ALL_TASKS) -> dict[int, float]:
        return self._tally.curve(measure, self._result, task)

    def figures(self) -> Figures:
        lines, result = self._lines, self._result
        return Figures(
            **self.figures_of(None).as_json(),
            useful_groups=mean_of(one.groups_local - one.groups_flat + one.groups_external for one in lines),
            external_share=mean_of(
                one.groups_external >= self._wanted[self._groups[one.node].name] for one in lines
            ),
            end_over_peak=self._end_over_peak(),
            completion_length=self._tally.of_last_checks(lambda check: check.heldout_length, result),
            marker_rate=self._tally.of_last_checks(lambda check: check.marker_rate, result),
            network_cpu_seconds=result.network_cpu_seconds,
            bytes_sent=result.bytes_sent,
        )

    def figures_of(self, group: str | None) -> Figures:
        return self._tally.figures(self._result, group)

    def cpu_by_round(self) -> dict[int, float]:
        """A node's mean CPU time up to the end of each round, with its share of the network's."""
        each = self.curve("cpu_seconds")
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

    def _end_over_peak(self) -> float | None:
        """Local reward in the last fifth of the rounds, over that in the best stretch of the same length."""
        rewards = list(self.curve("local").values())
        width = max(1, len(rewards) // 5)
        stretches = [fmean(rewards[start : start + width]) for start in range(len(rewards) - width + 1)]
        return stretches[-1] / max(stretches) if any(stretches) else None
