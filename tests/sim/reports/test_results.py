"""What a folder's results are made of, with scripted nodes."""

import json
import shutil

import pytest

from swarmnode.sim.in_process import InProcessRun
from swarmnode.sim.layout import Run
from swarmnode.sim.reports.earlier_runs import with_earlier_runs
from swarmnode.sim.reports.gain import gain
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


@pytest.mark.slow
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
    kept, unfinished = with_earlier_runs([solo], load(tmp_path, ARMS, arms=("solo",)), tmp_path)
    assert [run.name for run in unfinished] == ["swarm/seed-3"]
    assert [run.folder for run in kept] == [swarm.folder, solo.folder]
    for name, cause in {
        "solo/seed-2": "It has 3 rounds, and seed 1 has 2",
        "other/seed-1": "no such arm",
        "swarm/seed-3": "simulate --resume --out",
        "swarm/seed-4": "is damaged",
    }.items():
        assert any(name in line and cause in line for line in told.messages)


def test_a_gain_is_over_the_seeds_and_rounds_that_both_played():
    arm = {1: {1: 0.5, 2: 0.7}, 2: {1: 0.9, 2: 0.9}}
    baseline = {1: {1: 0.2, 2: 0.4, 3: 0.9}, 3: {1: 0.0}}
    assert gain(arm, baseline) == (pytest.approx(1.0), 2) and gain(baseline, arm) == (pytest.approx(-0.5), 2)
    assert gain({1: {1: -1}}, {1: {1: -2}}).share == 0.5
    assert gain(arm, {3: {1: 1}}) == gain(arm, {1: {1: 0}}) == gain(arm, {}) == (None, None)


@pytest.mark.parametrize(
    ("edit", "flags", "named"),
    [
        (("nodes = 2", "nodes = 2\nskill = 0.9"), {}, "skill"),
        (("swaps:1", "calendar:1"), {}, "tasks"),
        (("alone = true", "alone = false"), {}, "alone"),
        (("", ""), {"nodes": 3}, "count"),
    ],
)
def test_a_baseline_played_under_other_settings_is_kept_but_not_compared(tmp_path, told, edit, flags, named):
    (solo,) = played(tmp_path, ARMS, 0, arms=("solo",))
    stored = {file: file.read_bytes() for file in solo.folder.rglob("*") if file.is_file()}
    edited = ARMS.replace(*edit)
    asked = played(tmp_path, edited, 0, arms=("swarm",), **flags)
    scenario = load(tmp_path, edited, arms=("swarm",), **flags)
    assert [run.name for run in with_earlier_runs(asked, scenario, tmp_path).compared] == ["swarm/seed-0"]
    assert any("solo/seed-0 is left out" in line and named in line for line in told.messages)
    assert all(file.read_bytes() == data for file, data in stored.items())


def test_an_edit_that_leaves_an_arm_as_it_was_keeps_it_in_the_results(tmp_path):
    played(tmp_path, ARMS, 0, arms=("solo",))
    edited = ARMS.replace("0.8", "0.9").replace("rounds = 2", 'rounds = 3\ntitle = "New"')
    asked = played(tmp_path, edited, 0, arms=("swarm",))
    kept = with_earlier_runs(asked, load(tmp_path, edited, arms=("swarm",)), tmp_path).compared
    assert [run.name for run in kept] == ["swarm/seed-0", "solo/seed-0"]


def test_runs_on_the_old_default_recipe_are_compared_only_with_each_other(tmp_path):
    old = played(tmp_path, ARMS, 0)
    for run in old:
        spec = json.loads((file := run.folder / "run.json").read_text())
        del spec["version"], spec["default_recipe"]  # as the first release wrote it
        file.write_text(json.dumps(spec))
    scenario = load(tmp_path, ARMS)
    assert len(with_earlier_runs(old[:1], scenario, tmp_path).compared) == 2
    new = played(tmp_path, ARMS, 1, arms=("swarm",))
    assert [run.name for run in with_earlier_runs(old + new, scenario, tmp_path).compared] == ["swarm/seed-1"]
