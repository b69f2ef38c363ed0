"""Simulations play as they did in the release, and its folders open and go on today."""

import json
import shutil

import pytest

from tests.compatibility.comparing import assert_same_dashboard, assert_same_keys, assert_same_routes
from tests.support.models import PUPIL_TASKS

SCRIPTED = """
model = "scripted"
nodes = 4
rounds = 6
seed = 5
eval_questions = 8
baseline = "sapo"
arms = { default = {}, sapo = { recipe = "sapo", loss = 0.1, latency_seconds = 0.2 } }
"""
TRAINED = f"""
tasks = "{PUPIL_TASKS}"
nodes = [{{ count = 2, recipe = "sapo" }}, {{ name = "default" }}]
seed = 5
learning_rate = 0.002
eval_every = 2
eval_questions = 8
"""
ROUNDS = 3


def simulate(version, scenario, out, *flags):
    file = out.with_suffix(".toml")
    file.write_text(scenario)
    return version.run("simulate", file, "--out", out, "--jobs", 1, *flags)


def lines(out, arm="swarm"):
    return [json.loads(line) for line in (out / f"runs/{arm}/seed-5/rounds.jsonl").read_text().splitlines()]


def played(out, arm="swarm"):
    return [(line["node"], line["round"], line["reward_local"], line["origins"]) for line in lines(out, arm)]


def summary(out):
    return json.loads((out / "summary.json").read_text())


@pytest.fixture(scope="module")
def scripted(release, today, tmp_path_factory):
    before, now = (tmp_path_factory.mktemp("scripted") / "out" for _ in range(2))
    simulate(release, SCRIPTED, before)
    scenario = now.with_suffix(".toml")
    scenario.write_text(f'recipe = "groups"{SCRIPTED}')  # the release's default
    returned = today.call("function", "simulate", {"scenario": scenario, "out": now, "jobs": 1})
    assert returned == summary(now)
    return before, now


@pytest.fixture(scope="module")
def stored(release, pupil, tmp_path_factory):
    out = tmp_path_factory.mktemp("stored") / "out"
    simulate(release, TRAINED, out, "--model", pupil, "--rounds", ROUNDS)
    assert any(line["origins"] for line in lines(out))
    assert any(line["node"] == "default-1" and "heldout" in line for line in lines(out))
    return out


@pytest.fixture
def copy(stored, tmp_path):
    return lambda name: shutil.copytree(stored, tmp_path / name)


@pytest.mark.parametrize("arm", ["default", "sapo"])
def test_scripted_nodes_get_the_same_rewards_and_origins(scripted, arm):
    before, now = scripted
    assert any(line["origins"] for line in lines(before, arm))
    assert played(now, arm) == played(before, arm)


def test_results_keep_their_files_and_keys(release, today, scripted):
    before, now = scripted
    assert {file.name for file in before.iterdir()} <= {file.name for file in now.iterdir()}
    assert_same_keys(summary(before), summary(now))
    assert_same_keys(lines(before, "default"), lines(now, "default"))
    assert_same_routes(release.dashboard(before), today.dashboard(now))


def test_an_unfinished_run_resumes_from_its_folder_alone(today, scripted, tmp_path):
    out = shutil.copytree(scripted[0], tmp_path / "out")
    (out / "runs/default/seed-5/result.json").unlink()
    shutil.rmtree(out / "runs/default/seed-5/checkpoints")
    today.run("simulate", "--resume", "--out", out)
    assert played(out, "default") == played(scripted[0], "default")
    assert summary(out)["baseline"] == "sapo" and summary(out)["arms"].keys() == {"default", "sapo"}


def test_the_dashboard_shows_a_stored_run_as_finished(release, today, copy):
    before, now = release.dashboard(copy("before")), today.dashboard(copy("now"))
    assert (now["/api/summary"]["state"], now["/api/summary"]["round"]) == ("finished", ROUNDS)
    assert_same_dashboard(before, now)


def test_a_stored_run_is_not_played_again(today, stored, copy, pupil):
    out = copy("now")
    assert "finished already" in simulate(today, TRAINED, out, "--model", pupil, "--rounds", ROUNDS)
    assert lines(out) == lines(stored)
    assert_same_keys(summary(stored), summary(out))


def test_a_stored_run_is_lengthened_as_the_release_would(release, today, stored, copy, pupil):
    before, now = copy("before"), copy("now")
    for version, out in ((release, before), (today, now)):
        simulate(version, TRAINED, out, "--model", pupil, "--rounds", ROUNDS + 3)
    earlier = lines(stored)
    assert lines(now)[: len(earlier)] == earlier
    assert len(lines(now)) == len(earlier) + 3 * 3
    assert played(now) == played(before)
