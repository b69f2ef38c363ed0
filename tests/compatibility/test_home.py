"""A home that the release trained opens today, whole."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.compatibility.comparing import (
    assert_same_dashboard,
    assert_same_keys,
    assert_same_routes,
    assert_same_values,
)
from tests.support.models import PUPIL_TASKS
from tests.support.processes import read_metrics

ROUNDS = 4
LESSON = {"tasks": PUPIL_TASKS, "learning_rate": 0.002, "eval_every": 2}


@pytest.fixture(scope="module")
def copy(release, pupil, tmp_path_factory):
    """Makes copies of the release's home, so that no test sees what another did to it."""
    home = tmp_path_factory.mktemp("stored") / "home"
    settings = {"home": home, "model": pupil, "seed": 3, "rounds": ROUNDS, "checkpoint_seconds": 0}
    release.call("join", LESSON | settings)
    files = {file.stem for file in (home / f"checkpoints/round-{ROUNDS:08}").iterdir()}
    assert files == {"checkpoint", "weights", "optimizer", "good", "student"}
    return lambda: shutil.copytree(home, tmp_path_factory.mktemp("copy") / "home")


@pytest.fixture(scope="module")
def resumed(release, today, copy):
    """A copy that the release trained on with the paper's recipe, and one that today's code did."""

    def resume(version):
        home = copy()
        settings = {"home": home, "recipe": "sapo", "rounds": ROUNDS + 4}
        with version.in_float32():
            return SimpleNamespace(home=home, **version.call("join", LESSON | settings))

    return resume(release), resume(today)


def tensors(version, home, *flags):
    out = home.with_name("".join(["exported", *flags]))
    version.run("export", out, "--home", home, *flags)
    (file,) = out.glob("*.safetensors")
    return load_file(file)


def weights(version, home, *flags):
    return {name: tensor.tobytes() for name, tensor in tensors(version, home, *flags).items()}


def differing(old, new):
    return sorted(name for name in old | new if old.get(name) != new.get(name))


def test_status_is_the_same(release, today, copy):
    before = release.json("status", "--home", copy())
    assert before["round"] == ROUNDS
    assert_same_values(before, today.json("status", "--home", copy()))
    assert_same_values(before, today.call("function", "status", {"home": copy()}))


def test_eval_is_the_same(release, today, copy):
    with release.in_float32(), today.in_float32():
        before, now = (one.json("eval", "--home", copy(), "--questions", 20) for one in (release, today))
    assert before["round"] == ROUNDS and before["base"] != before["trained"]
    assert_same_keys(before, now)
    assert_same_values(before, now)


@pytest.mark.parametrize("flags", [[], ["--adapter"]], ids=["merged", "adapter"])
def test_export_writes_the_same_weights_and_every_file(release, today, copy, flags):
    homes = copy(), copy()
    assert not differing(weights(release, homes[0], *flags), weights(today, homes[1], *flags))
    before, now = ({file.name for file in home.parent.glob("exported*/*")} for home in homes)
    assert before <= now


def test_the_dashboard_shows_the_same(release, today, copy):
    before = release.dashboard(copy())
    assert before["/api/summary"]["base"] and before["/api/rollouts"]["groups"]
    assert_same_dashboard(before, today.dashboard(copy()))


def test_it_resumes_as_the_same_peer_and_keeps_its_history(release, today, copy):
    home = copy()
    before, lines = release.json("status", "--home", home), (home / "metrics.jsonl").read_bytes()
    assert f"Resuming after round {ROUNDS}" in today.run("join", "--home", home, "--rounds", ROUNDS + 2)
    now = today.json("status", "--home", home)
    assert all(now[key] == before[key] for key in ("peer_id", "name", "model", "swarm"))
    assert before["solved"] and before["solved"].items() <= now["solved"].items()
    assert (home / "metrics.jsonl").read_bytes().startswith(lines)
    assert [line["round"] for line in read_metrics(home)] == list(range(1, ROUNDS + 3))


def test_with_sapo_it_ends_on_the_same_weights_as_the_release(release, today, copy, resumed):
    before, now = resumed
    start, ended, ours = (
        np.concatenate([tensor.ravel() for _, tensor in sorted(tensors(version, home, "--adapter").items())])
        for version, home in [(release, copy()), (release, before.home), (today, now.home)]
    )
    # Attention adds in another order than the release's, so the last bits differ.
    assert np.linalg.norm(ours - ended) < 1e-5 * np.linalg.norm(ended - start)


def test_a_ruined_model_goes_back_to_the_weights_that_the_release_found_good(release, today, copy):
    home = copy()
    ruin = {"home": home, "learning_rate": 0.5, "rounds": ROUNDS + 2}
    assert today.call("join", LESSON | ruin)["on_round"][-1].get("rolled_back_to") == ROUNDS
    assert not differing(weights(release, copy(), "--adapter"), weights(today, home, "--adapter"))


def test_what_training_reports_keeps_its_keys(release, today, resumed):
    before, now = resumed
    assert_same_keys(before.status, now.status)
    assert_same_keys(before.on_round, now.on_round)
    assert_same_keys(read_metrics(before.home)[ROUNDS:], read_metrics(now.home)[ROUNDS:])
    assert_same_keys(release.json("status", "--home", before.home), today.json("status", "--home", now.home))
    assert_same_routes(release.dashboard(before.home), today.dashboard(now.home))
