"""A lone swarm's home of the second release, with its archive, board and remembered flags, opens whole."""

import json
import shutil
from contextlib import closing

import pytest

from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.archive import ArchiveQuery
from swarmnode.protocol.envelope import unseal
from swarmnode.storage.archive import Archive
from swarmnode.storage.home import Home
from swarmnode.swarm.archiving import Archivist
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.verification import Verified, group_in, verify
from tests.support.contributors import write_quiz
from tests.support.servers import says, server
from tests.swarm.organising.test_own_tasks import months


@pytest.fixture(scope="module")
def trained(second_release, pupil, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    lesson = {"model": pupil, "tasks": months(folder), "rounds": 2, "eval_every": 2, "eval_questions": 8}
    second_release.call(
        "join", {"home": folder / "home", "name": "ada", "publish": True, "archive": True} | lesson
    )
    board = second_release.json("leaderboard", "--home", folder / "home", "--questions", 8)
    return folder, board


def test_flags_scores_and_the_board_are_as_they_were(second_release, today, trained, tmp_path):
    home = shutil.copytree(trained[0] / "home", tmp_path / "home")
    assert today.json("settings", "--home", home) == second_release.json("settings", "--home", home)
    shown = today.dashboard(home)["/api/summary"]
    files = SwarmFiles(Home(home), Home(home).membership().invite)
    assert files.leaderboard().entries[0].accuracy == trained[1]["members"][0]["accuracy"]
    said = today.run("join", "--home", home, "--tasks", trained[0] / "months.csv", "--rounds", 4)
    status = today.json("status", "--home", home)
    assert "Offering the adapter" in said and "other inputs" not in said
    assert (status["name"], status["heldout_base"]) == ("ada", shown["base"]) and shown["base"] is not None
    assert len(list(home.glob("swarms/*"))) == 1
    today.run("join", "--home", home, "--max-new-tokens", 5, "--rounds", 6)
    assert today.json("status", "--home", home)["heldout_base"] is None


def test_its_archive_is_scored_by_todays_checks_and_serves_what_still_holds(second_release, today, tmp_path):
    def answer(body):
        n = int(body["messages"][-1]["content"].split()[2])
        return says(str(2 * n), "-1" if n % 2 else f"{2 * n} is wrong", "-2")

    home = Home(tmp_path / "home")
    with server(answer) as (url, _):
        lesson = {
            "tasks": write_quiz(tmp_path / "quiz.jsonl", range(20)),
            "rounds": 2,
            "local": 40,
            "group_size": 3,
        }
        second_release.call(
            "join",
            {"home": home.path, "role": "contribute", "endpoint": url, "model": "m", "archive": True}
            | lesson,
        )

    def right_answers(version):
        version.run("dataset", out := tmp_path / f"{id(version)}.jsonl", "--home", home.path)
        return {json.loads(one)["completion"][0]["content"] for one in out.read_text().splitlines()}

    before = right_answers(second_release)
    assert any("wrong" in one for one in before)
    assert right_answers(today) == {one for one in before if "wrong" not in one}

    files = SwarmFiles(home, home.membership().invite)
    tasks, archivist = TaskSet(files.manifest(), (), home.store), Archivist(files.archive_file, 10**8)
    episodes = archivist.episodes
    archivist.verify_by_todays_checks(tasks)
    page = archivist.page(
        ArchiveQuery(failing={"quiz:1": 0.0}, after=bytes(16), count=32), tasks, files.admission()
    )
    verdicts = [verify(group_in(unseal(one, files.invite.swarm)), tasks) for one in page.envelopes]
    assert all(isinstance(one, Verified) for one in verdicts)
    odd = {one.split()[-1] for one in before if "wrong" not in one and int(one.split()[-1]) % 4}
    assert {one.group.question.answer for one in verdicts} == odd != set()
    with closing(Archive(files.archive_file)) as archive:
        assert archive.episodes() == episodes
