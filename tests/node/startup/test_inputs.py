"""A home whose inputs change or are lost says so, goes on, and shows no false figure."""

import os
import shutil

import pytest

import swarmnode
from swarmnode.errors import SwarmnodeError
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.summary import NodeSummary
from swarmnode.storage.records import HeldOutCheck, RoundMetrics
from tests.support.contributors import Doubler, contribute, write_quiz
from tests.support.processes import read_metrics, succeed
from tests.swarm.organising.test_own_tasks import months


def test_a_base_score_is_not_shown_beside_a_check_on_other_rows(pupil, tmp_path, told):
    file, home = months(tmp_path), tmp_path / "home"
    lesson = {
        "home": home,
        "tasks": str(file),
        "model": pupil,
        "eval_every": 2,
        "eval_questions": 8,
        "threads": 1,
    }
    first = swarmnode.join(rounds=2, **lesson)
    assert None not in (first["heldout"], first["heldout_base"])
    assert swarmnode.join(rounds=3, **lesson)["heldout_base"] == first["heldout_base"]
    assert "other inputs" not in told.text
    shutil.copy(file, kept := tmp_path / "kept.csv")
    file.write_text(file.read_text().replace("?;", "? Be quick.;"))
    changed = swarmnode.join(rounds=5, **lesson | {"eval_every": 6})
    assert "This home was trained on other inputs. Changed: the rows of months." in told.text
    assert (changed["heldout"], changed["heldout_base"]) == (None, None)
    checked = swarmnode.join(rounds=6, **lesson)
    assert checked["heldout"] is not None and checked["heldout_base"] is None
    shutil.copy(kept, file)
    assert swarmnode.join(rounds=8, **lesson)["heldout_base"] == first["heldout_base"]


def test_a_base_score_holds_for_fewer_of_the_same_tasks():
    totals = NodeSummary()
    base = HeldOutCheck(heldout=0.2, heldout_by_task={"a": 0.1, "b": 0.3}, inputs={"a": "1", "b": "2"})
    for inputs, expected in (({"a": "1"}, 0.1), ({"a": "harder"}, None)):
        totals.add(RoundMetrics(heldout=0.9, heldout_by_task={"a": 0.9}, inputs=inputs))
        assert totals.as_status(base)["heldout_base"] == expected


@pytest.mark.parametrize(
    ("chosen", "left"), [("calendar", {"arithmetic", "swaps"}), ("calendar,swaps", {"swaps"})]
)
@pytest.mark.slow
def test_a_remembered_task_that_the_organiser_removed_does_not_stop_a_restart(tmp_path, told, chosen, left):
    succeed("create", "club", "--home", home := tmp_path / "home", "--tasks", "calendar,swaps")
    with Doubler().serving() as (url, _):
        contribute(home, url, 0, tasks=chosen)
        succeed("update", "--home", home, "--tasks", "arithmetic,swaps")
        swarmnode.join(home=home, rounds=1)
        with pytest.raises(SwarmnodeError, match="no task 'calendar'"):
            swarmnode.join(home=home, tasks="calendar")
    assert read_metrics(home)[-1]["reward_by_task"].keys() == left and "no longer has calendar" in told.text


@pytest.mark.parametrize("began_in", ["starter", "starter-reasoning"])
@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 40), os.unlink], ids=["cut", "gone"])
@pytest.mark.slow
def test_the_command_that_made_a_lone_swarm_makes_its_manifest_again(tmp_path, began_in, damage):
    home, quiz = tmp_path / "home", write_quiz(tmp_path / "quiz.jsonl", range(40))
    with Doubler().serving() as (url, _):
        contribute(home, url, 1, began_in, tasks=quiz)
        invite, (manifest,) = Home(home).membership().invite, home.glob("swarms/*/manifest.msgpack")
        damage(manifest)
        with pytest.raises(SwarmnodeError, match="is damaged or missing, and no member is known"):
            contribute(home, url, 2)
        assert contribute(home, url, 2, tasks=quiz)["round"] == 2
    assert Home(home).membership().invite == invite
