"""Scenario files, and what each of their keys does to a scripted swarm."""

from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner

from swarmnode.cli.simulate import simulate as simulate_command
from swarmnode.config.user_input import read_toml
from swarmnode.errors import SwarmnodeError
from swarmnode.sim.layout import Run
from swarmnode.sim.reports.estimates import estimate
from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.tables import arms_table
from swarmnode.sim.scenario import Arm, NodeGroup, StoredArm, Sweep, World, load_scenario
from swarmnode.storage.home import Home
from tests.support.simulations import load, play

ROOT = Path(__file__).parents[2]
SCRIPTED = 'model = "scripted"\neval_nodes = 0\nround_seconds = 5\n'
EXAMPLES = [
    pytest.param(path, marks=[pytest.mark.extra("gym")] if "gym" in str(read_toml(path)) else [])
    for path in sorted(ROOT.glob("examples/*.toml"))
    if path.name != "node.toml"
]


@pytest.mark.parametrize("path", [None, *EXAMPLES], ids=lambda path: path and path.name)
def test_the_examples_load_and_survive_being_stored(path, tmp_path):
    for arm in load_scenario(path, {}, Home(tmp_path).store).arms:
        assert (
            Arm.restored(StoredArm.model_validate_json(arm.stored().model_dump_json())).stored()
            == arm.stored()
        )


def test_every_key_is_documented():
    manual = (ROOT / "docs/simulation.md").read_text()
    assert [
        key for kind in (Sweep, World, NodeGroup) for key in kind.model_fields if f"`{key}`" not in manual
    ] == []


def test_a_group_wins_over_its_arm_an_arm_over_a_flag_and_a_flag_over_the_file(tmp_path):
    text = (
        SCRIPTED + "local = 1\narms = { a = {}, b = { local = 3, nodes = [{ name = 'x' }, { local = 4 }] } }"
    )
    scenario = load(tmp_path, text, local="2", seed="5,6")
    assert [settings.local for arm in scenario.arms for _, settings in arm.groups] == [2, 3, 4]
    assert scenario.sweep.seeds == (5, 6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("round = 3", "'round' in .*scenario.toml is not a setting. Did you mean rounds"),
        ("loss = 10", "'loss' in .* cannot be 10"),
        ("nodes = 0", "'nodes' in .* cannot be 0"),
        ("nodes = true", "not true or false"),
        ("[arms.a]\nlocl = 1", "'locl' in arm a of"),
        ("[arms.'../up']", "name folders"),
        ("baseline = 'b'\n[arms.a]", "no arm 'b'"),
        ("nodes = [{}, {}]", "two groups of one name"),
        ("nodes = [{ fault = 'lies' }]", "false_reward"),
        ("nodes = [{}, { name = 'x', fault = 'marker_after' }]", "no phrase"),
        ("nodes = [{ tasks = 'chess' }]", "no task 'chess'"),
        ("partitions = [{ start = 1 }]", "end: Field required"),
        ("format = 2", "cannot be 2"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(SwarmnodeError, match=message):
        load(tmp_path, SCRIPTED + text)


@pytest.mark.slow
def test_speeds_tasks_arrivals_and_departures(tmp_path):
    groups = "{name='fast', speed=10, tasks='swaps'}, {name='slow'}, "
    groups += "{name='late', joins=6}, {name='early', leaves=3}"
    lines, _ = play(tmp_path, f"{SCRIPTED}rounds = 10\nnodes = [{groups}]")
    played = Counter(line["node"] for line in lines)
    assert 100 <= played.pop("fast-1") < 110 and played == {"slow-1": 10, "late-1": 4, "early-1": 3}
    assert {task for line in lines if line["node"] == "fast-1" for task in line["reward_by_task"]} == {
        "swaps"
    }
    for taker, giver in (("fast-1", "slow-1"), ("slow-1", "fast-1"), ("slow-1", "late-1")):
        assert any(giver in line["origins"] for line in lines if line["node"] == taker)


def test_nothing_crosses_a_partition_until_it_heals(tmp_path):
    lines, _ = play(tmp_path, SCRIPTED + "nodes = 2\nrounds = 20\npartitions = [{ start = 4, end = 12 }]")
    fed = {line["round"] for line in lines if line["groups_external"]}
    assert not fed & set(range(7, 13)) and fed >= {3, 17, 18, 19, 20}


@pytest.mark.slow
def test_most_rounds_get_their_groups_through_churn_and_loss(tmp_path):
    lines, result = play(
        tmp_path,
        SCRIPTED.replace("5", "10") + "nodes = 30\nrounds = 8\nchurn = 0.3\nloss = 0.1\nexternal = 4",
    )
    assert 0.5 < len(lines) / 240 < 0.8 and not result["distrusted"]
    assert sum(line["groups_external"] == 4 for line in lines) / len(lines) > 0.9


def test_the_control_samples_until_it_has_enough_useful_groups_or_four_times_as_many(tmp_path):
    groups = "{name='able', skill=0.5}, {name='weak', skill=0.03}, {name='hopeless', skill=0}"
    lines, _ = play(tmp_path, f"{SCRIPTED}alone = true\nrounds = 5\nresample = 4\nnodes = [{groups}]")
    sampled = {
        name: {one["groups_local"] for one in lines if one["node"] == f"{name}-1"}
        for name in ("able", "hopeless")
    }
    assert sampled == {"able": {8}, "hopeless": {32}}
    assert all(
        line["groups_local"] - line["groups_flat"] >= 4 or line["groups_local"] == 32 for line in lines
    )


def test_intervals_are_students():
    assert estimate([1, 2, 3]) == pytest.approx((2, -0.484, 4.484), abs=1e-3)
    assert estimate(range(21)).high == pytest.approx(10 + 2.086 * 6.2048 / 21**0.5, abs=2e-3)
    assert estimate([5]) == (5, None, None)


def test_an_unmeasured_teacher_enters_no_figure_and_skipped_rounds_count_as_the_last_sampled(tmp_path):
    nodes = "[{name='student', skill=0.2}, {name='teacher', skill=1, measured=false}]"
    text = f"model = 'scripted'\ntasks = 'swaps:1'\nrounds = 14\neval_every = 7\nnodes = {nodes}"
    lines, _ = play(tmp_path, text)
    scenario = load(tmp_path, text)
    results = Results(scenario.sweep, [Run.within(tmp_path, scenario.arms[0], 0)])
    arm, (headings, (row,)) = results.summary.arms["swarm"], arms_table(results)
    assert None in [line["reward_local"] for line in lines] and list(arm.groups) == ["student"]
    assert 0.1 < arm.heldout < 0.3 and 0.12 < arm.cumulative_reward / 14 < 0.3
    assert row[headings.index("Predicted ceiling")] == "too short"


def test_the_bare_command_shows_a_teacher_unless_flags_or_the_folder_ask_for_equals(tmp_path, monkeypatch):
    def begin(scenario, out, *_):
        Run.within(out, scenario.arms[0], 0).prepare(False)
        raise SwarmnodeError(scenario.sweep.title)

    def played(out, *flags):
        return str(CliRunner().invoke(simulate_command, ["--out", str(tmp_path / out), *flags]).exception)

    monkeypatch.setattr("swarmnode.sim.runner.simulate", begin)
    assert "teacher" in played("new") == played("new", "--rounds", "50", "--arm", "swarm")
    assert "small swarm" in played("old", "--nodes", "6") == played("old")
