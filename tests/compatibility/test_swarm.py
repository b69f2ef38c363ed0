"""A private swarm that the release made is run by today's code. Nodes of old releases are told to upgrade."""

import csv
import shutil
from types import SimpleNamespace

import pytest

from tests.compatibility.guesser import save_guesser
from tests.support.models import PUPIL_TASKS


@pytest.fixture(scope="module")
def stored(release, pupil, tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("stored"), release.source / "examples/tasks/between.py"
    months, numbers = (
        release.json("tasks", "show", name, "--questions", 200)["tasks"][0]["sample"]
        for name in (PUPIL_TASKS, f"{script}:1")
    )
    with (file := folder / "months.csv").open("w", newline="") as output:
        csv.writer(output).writerows([("question", "answer"), *(row.values() for row in months)])
    home, tasks = folder / "organiser", f"{file},{script}:1"
    invite = release.run("create", "club", "--private", "--home", home, "--tasks", tasks).strip()
    file.unlink()  # so the questions can only come from the home
    model = save_guesser(pupil, months + numbers, folder / "guesser")
    return SimpleNamespace(home=home, invite=invite, script=script, model=model)


@pytest.fixture
def copy(stored, tmp_path):
    return lambda name: shutil.copytree(stored.home, tmp_path / name)


def test_the_invite_and_the_rules_are_the_same(release, today, stored, copy):
    assert today.run("invite", "--home", copy("invite")).strip() == stored.invite
    before = release.run("update", "--home", copy("before"))
    assert "Tasks: between, months" in before
    assert set(before.splitlines()) <= set(today.run("update", "--home", copy("now")).splitlines())


def test_a_seed_serves_rules_signed_with_the_old_key_and_the_task_file(today, stored, copy, tmp_path):
    home, guest = copy("seed"), tmp_path / "guest"
    today.run("update", "--home", home, "--name", "renamed")
    with today.start("seed", "--home", home) as seed:
        seed.wait_for((home / "status.json").exists)
        # The invite's port was free when it was made, but another test may have taken it since.
        peer = seed.wait_for(lambda: today.json("status", "--home", home)["addresses"])
        joining = {"invite": stored.invite, "peer": peer, "home": guest, "model": stored.model, "rounds": 1}
        joined = today.call("join", joining | {"recipe": "rl"})
    assert joined["status"]["swarm"] == "renamed"
    assert list(joined["on_round"][0]["reward_by_task"]) == ["months"]


@pytest.mark.parametrize("version", ["release", "second_release"])
def test_an_old_node_gets_nothing_is_told_why_and_is_not_distrusted(
    request, version, today, stored, copy, tmp_path
):
    old, home, theirs = request.getfixturevalue(version), copy("seed"), tmp_path / "old"

    def status(version, home):
        return version.json("status", "--home", home) if (home / "status.json").exists() else {}

    with today.start("seed", "--home", home) as seed:
        (peer,) = seed.wait_for(lambda: status(today, home).get("addresses"))
        with old.start("seed", stored.invite, "--home", theirs, "--peer", peer) as caller:
            caller.wait_for(lambda: status(old, theirs).get("rejected", {}).get("unsupported_version", 0) > 2)
            # The first release says it on its dashboard, beside that count.
            assert version == "release" or "upgrade swarmnode" in caller.output()
            assert "must upgrade swarmnode" in seed.output()
            assert status(old, theirs)["banned"] == status(today, home)["banned"] == []
    assert not list(theirs.glob("swarms/*/manifest.msgpack"))
