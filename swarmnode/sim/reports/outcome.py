"""The figures and curves of one finished run. Faulty and unmeasured nodes are left out of every figure."""

from collections import defaultdict
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from swarmnode.algorithm.loading import LoadedRecipe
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
        self._external_wanted = {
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
                one.groups_external >= self._external_wanted[self._groups[one.node].name] for one in lines
            ),
            end_over_peak=self._end_over_peak(),
            completion_length=self._tally.final_mean("heldout_length", result),
            marker_rate=self._tally.final_mean("marker_rate", result),
            network_cpu_seconds=result.network_cpu_seconds,
            bytes_sent=result.bytes_sent,
        )

    def figures_of(self, group: str | None) -> Figures:
        return self._tally.figures(self._result, group)

    def cpu_by_round(self) -> dict[int, float]:
        """The mean CPU seconds per node up to the end of each round. Networking is spread evenly."""
        per_round = self.curve("cpu_seconds").values()
        network = self._result.network_cpu_seconds / max(len(per_round), 1)
        return dict(enumerate(accumulate((seconds + network for seconds in per_round), initial=0.0)))

    def solutions(self) -> list[Solution]:
        """Each node's first right answer to each task, with the peers it had learned that task from."""
        found: dict[tuple[str, str], Solution] = {}
        teachers: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for line in self._lines:
            node = line.node
            for task, reward in line.reward_by_task.items():
                if reward > 0 and (task, node) not in found:
                    taught_by = list(teachers[task, node])
                    found[task, node] = Solution(task, node, line.round, line.time, taught_by)
            for origin, task in zip(line.origins, line.origin_tasks, strict=True):
                teachers[task, node][origin] = None
        return list(found.values())

    @property
    def honest_nodes(self) -> int:
        return len(self._groups)

    def _end_over_peak(self) -> float | None:
        """Mean local reward in the last fifth of the rounds, divided by the best mean of any fifth."""
        rewards = list(self.curve("local").values())
        width = max(1, len(rewards) // 5)
        stretches = [fmean(rewards[start : start + width]) for start in range(len(rewards) - width + 1)]
        return stretches[-1] / max(stretches) if any(stretches) else None
