"""The release's swarms score as they did, and it blames nobody in a swarm that is too new for it."""

import json

import pytest

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.support.lab import LOOPBACK, ROOT
from tests.support.processes import read_metrics, succeed

PARCELS = ROOT / "examples/tasks/parcels.csv"


def test_only_a_new_import_gets_the_new_checks(release, today, tmp_path):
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
    assert scores == [[1, 0], [1, 0], [1, 1], [1, 0]]


def test_a_node_on_a_file_of_its_own_stays_in_its_swarm(release, today, pupil, tmp_path):
    settings = {"home": tmp_path / "home", "model": pupil, "tasks": PARCELS, "eval_every": 0}
    invites = []
    for rounds, version in enumerate((release, today), 1):
        assert version.call("join", settings | {"rounds": rounds})["status"]["round"] == rounds
        invites.append(json.loads((tmp_path / "home/node.json").read_text())["invite"])
    assert invites[0] == invites[1]


@pytest.mark.parametrize(
    "change",
    [
        ("--system-prompt", "Be brief."),
        ("--tasks", PARCELS),
        ("--tasks", "calendar:1", "--tools", PARCELS.with_name("tools.py"), "--answer-format", "reasoning"),
    ],
    ids=["rules", "file", "tools"],
)
def test_the_release_is_told_to_upgrade_and_nobody_is_distrusted(release, lab, pupil, change):
    invite, old = lab.create("boss", "--tasks", "calendar:1", "--listen", LOOPBACK), lab.folder / "old"
    lab.light_node("boss", invite, listen=[])
    peer = lab.wait(lambda: lab.status("boss")["addresses"], "boss")[0]
    flags = "--peer", peer, "--model", pupil, "--eval-every", 0
    with release.start("join", invite, "--home", old, *flags) as node:
        node.wait_for(lambda: any(line["groups_external"] for line in read_metrics(old)))
        succeed("update", "--home", lab.folder / "boss", *change)
        node.wait_for(lambda: "upgrade" in node.output())
        played = len(lab.metrics("boss"))
        node.wait_for(lambda: len(lab.metrics("boss")) > played + 30)
        statuses = release.json("status", "--home", old), lab.status("boss")
    for status in statuses:
        assert status["banned"] == [] and status["peers"] == 1
        assert not status["rejected"].keys() & {"false_reward", "malformed", "wrong_question"}
    with release.start("join", invite, "--home", lab.folder / "late", *flags) as late:
        assert late.process.wait(120) == 1 and "upgrade" in late.output()
