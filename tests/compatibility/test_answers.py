"""The release's task files open today, and are scored by today's checks."""

import pytest

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.invite import Invite
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.support.lab import ROOT

PARCELS = ROOT / "examples/tasks/parcels.csv"


def test_old_and_new_imports_are_scored_alike(release, today, tmp_path):
    scores = []
    for name, version in {"old": release, "new": today}.items():
        home = Home(tmp_path / name)
        invite = version.run("create", name, "--home", home.path, "--tasks", f"{PARCELS},story").strip()
        today.run("update", "--home", home.path, "--name", "renamed")
        for task in ("parcels", "story"):
            tasks = TaskSet(SwarmFiles(home, invite).manifest(), [task], home.store)
            (question,) = tasks.draw(Dice(0), 1)
            scores.append(
                [tasks.score(question, text.format(question.answer), True) for text in (" {}", " **{}**")]
            )
    assert scores == [[1, 1]] * 4


def test_a_node_on_a_file_of_its_own_stays_in_its_swarm(release, today, pupil, tmp_path):
    settings = {"home": tmp_path / "home", "model": pupil, "tasks": PARCELS, "eval_every": 0}
    invites = []
    for rounds, version in enumerate((release, today), 1):
        assert version.call("join", settings | {"rounds": rounds})["status"]["round"] == rounds
        invites.append(Invite.from_text(Home(tmp_path / "home").profile().invite).swarm)
    assert invites[0] == invites[1]


@pytest.mark.parametrize(
    "rows",
    [
        "question,answer\n{0} and 1?,Count on from {0} by one. #### {1}",
        "question,answer,steps\n{0} and 1?,{1},{0} + 1 = {1}",
    ],
    ids=["in the answer", "in a column"],
)
def test_a_node_whose_file_has_solutions_stays_in_its_swarm(
    second_release, today, pupil, save, tmp_path, rows
):
    header, row = rows.split("\n")
    train, test = (
        save(f"{name}.csv", "\n".join([header, *(row.format(n, n + 1) for n in numbers)]))
        for name, numbers in (("train", range(30)), ("test", range(30, 35)))
    )
    settings = {
        "home": tmp_path / "home",
        "model": pupil,
        "tasks": train,
        "test_tasks": test,
        "max_new_tokens": 4,
    }
    invites = []
    for rounds, version in enumerate((second_release, today), 1):
        assert version.call("join", settings | {"rounds": rounds})["status"]["round"] == rounds
        invites.append(Invite.from_text(Home(tmp_path / "home").profile().invite).swarm)
    assert invites[0] == invites[1]
