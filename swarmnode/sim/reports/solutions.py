"""Finds when each node first solved each task, and which peers had taught it that task."""

from collections import defaultdict
from typing import NamedTuple

from swarmnode.sim.layout import Run


class Solution(NamedTuple):
    task: str
    node: str
    round: int
    time: float
    taught_by: list[str]


def first_solutions(run: Run) -> list[Solution]:
    measured = run.arm.measured
    found: dict[tuple[str, str], Solution] = {}
    teachers: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for line in run.rounds():
        if (node := line.node) not in measured:
            continue
        for task, reward in line.reward_by_task.items():
            if reward > 0 and (task, node) not in found:
                found[task, node] = Solution(task, node, line.round, line.time, list(teachers[task, node]))
        for origin, task in zip(line.origins, line.origin_tasks, strict=True):
            teachers[task, node][origin] = None
    return list(found.values())
