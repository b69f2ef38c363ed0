"""Simulated teams, on the tiny model."""

import pytest

from swarmnode.errors import SwarmnodeError
from swarmnode.sim.in_process import InProcessRun
from swarmnode.sim.layout import Run
from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.tables import arms_table
from tests.support.models import PUPIL_TASKS
from tests.support.simulations import load

SCENARIO = f"""
tasks = "{PUPIL_TASKS}"
round_seconds = 2
rounds = 16
eval_every = 2
eval_nodes = 1
baseline = "alone"
target = 0.55
[arms.alone]
alone = true
nodes = 1
rounds = 48
[arms.team]
shared_model = true
megabits = 1
partitions = [{{ start = 4, end = 7 }}]
nodes = [
    {{ name = "steady", count = 3 }},
    {{ name = "slow", speed = 0.25, measured = false }},
    {{ name = "lost", leaves = 3, measured = false }},
    {{ name = "late", joins = 13, measured = false }},
]
"""


def test_a_team_with_slow_late_and_lost_members_reaches_the_target_in_fewer_rounds(tmp_path, pupil):
    scenario = load(tmp_path, SCENARIO, model=str(pupil))
    runs = [Run.within(tmp_path / "out", arm, 0) for arm in scenario.arms]
    for run in runs:
        run.prepare(processes=False)
        run.finish(InProcessRun(run, threads=1).run())
    results = Results(scenario.sweep, runs)
    alone, team = results.summary.arms.values()
    assert team.rounds_to_target < alone.rounds_to_target / 1.5
    assert team.times_sooner == alone.cpu_seconds_to_target / team.cpu_seconds_to_target
    assert "Times sooner" in arms_table(results).headings
    lines = list(runs[1].rounds())
    assert [line.reward_local for line in lines if line.node == "late-1"][-1] > 0.45  # it began at 0.2
    assert not any(line.groups_external for line in lines)


def test_a_team_needs_nodes_that_train(tmp_path):
    with pytest.raises(SwarmnodeError, match="needs nodes that train a LoRA adapter"):
        load(tmp_path, 'model = "scripted"\nshared_model = true')
