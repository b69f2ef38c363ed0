"""What a folder's results are made of, with scripted nodes."""

import json
import shutil

from swarmnode.sim.in_process import InProcessRun
from swarmnode.sim.layout import Run
from swarmnode.sim.reports.earlier_runs import with_earlier_runs
from tests.support.processes import succeed
from tests.support.simulations import load

ARMS = """
model = "scripted"
tasks = "swaps:1"
nodes = 2
rounds = 2
eval_questions = 4
baseline = "solo"
arms = { swarm = { skill = 0.8 }, solo = { alone = true } }
"""


def played(folder, text, seed, **flags):
    runs = [Run.within(folder, arm, seed) for arm in load(folder, text, **flags).arms]
    for run in runs:
        run.prepare(processes=False)
        run.finish(InProcessRun(run, 1).run())
    return runs


def test_one_arm_on_a_new_seed_keeps_the_other_arms_and_seeds(tmp_path):
    played(tmp_path, ARMS, 1)
    output = succeed("simulate", tmp_path / "scenario.toml", "--out", tmp_path, "--arm", "solo", "--seed", 2)
    summary = json.loads((tmp_path / "summary.json").read_text())
    seeds = [(name, sorted(arm["by_seed"])) for name, arm in summary["arms"].items()]
    assert seeds == [("swarm", ["1"]), ("solo", ["1", "2"])] and sorted(summary["seeds"]) == [1, 2]
    assert summary["arms"]["swarm"]["gain"] > 0 and "2 earlier runs" in output and "Seeds" in output
    assert len((tmp_path / "arms.csv").read_text().splitlines()) == 4


def test_runs_that_do_not_compare_are_named_and_left_out(tmp_path, told):
    swarm, solo = played(tmp_path, ARMS, 1)
    played(tmp_path, ARMS, 2, rounds=3, arms=("solo",))
    played(tmp_path, ARMS.replace("swarm =", "other ="), 1, arms=("other",))
    Run.within(tmp_path, swarm.arm, 3).prepare(processes=False)
    (shutil.copytree(swarm.folder, swarm.folder.with_name("seed-4")) / "result.json").write_text("{")
    kept = with_earlier_runs([solo], ["swarm", "solo"], tmp_path)
    assert [run.folder for run in kept] == [swarm.folder, solo.folder]
    for name, cause in {
        "solo/seed-2": "not those of seed 1",
        "other/seed-1": "no such arm",
        "swarm/seed-3": "--arm swarm --seed 3 resumes it",
        "swarm/seed-4": "is damaged",
    }.items():
        assert any(name in line and cause in line for line in told.messages)
