"""A held-out question is never trained on: not through another file, another spelling or a new split."""

import json

import pytest

import swarmnode
from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import entries_for, new_manifest
from swarmnode.envs.dice import Dice
from swarmnode.envs.held_out import question_key
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import Reason
from swarmnode.storage.home import Home
from swarmnode.storage.trained_questions import TrainedQuestions
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.verification import Refuted, Unverifiable, verify
from tests.support.contributors import Doubler, contribute, write_quiz
from tests.support.models import PUPIL_TASKS
from tests.support.processes import succeed
from tests.support.swarms import STARTER, group_for
from tests.swarm.organising.test_own_tasks import months


def drawn(tasks, task):
    return {one.text for one in tasks.draw(Dice(0), 3000) if one.task == task}


@pytest.mark.parametrize(
    "other",
    [
        "what is ada's 2 + 3.5",
        "  What  is Ada\u2019s 2+3.5 ?",
        "WHAT IS ADA'S \uff12 + 3.5\u200b!",
        "What is\nAda's 2 + 3.5.",
    ],
)
def test_spellings_of_one_question_have_one_key(other):
    assert question_key(other) == question_key("What is Ada's 2 + 3.5?")


def test_other_questions_have_other_keys():
    texts = ["2 + 35", "2 + 3.5", "2 + 3, 5", "2 - 35", "23 + 5", "(2 + 3) * 5", "2 + 3 * 5", "?", "!"]
    assert len(set(map(question_key, texts))) == len(texts)


def test_a_test_question_is_not_drawn_from_another_file_in_another_spelling(task_set, tmp_path, told):
    a, b = (
        write_quiz(tmp_path / "a.jsonl", range(100, 110)),
        write_quiz(tmp_path / "b.jsonl", range(20), question="what is {}  DOUBLED"),
    )
    tests = [write_quiz(tmp_path / "a_test.jsonl", range(10)), write_quiz(tmp_path / "b_test.jsonl", [500])]
    tasks = task_set(a, b, test_tasks=tests)
    (set_aside,) = (one.text for one in tasks.validation_questions(100) if one.task == "b")
    assert drawn(tasks, "b") == {f"what is {n}  DOUBLED" for n in range(10, 20)} - {set_aside}
    assert "10 rows of b are held out by this or another task" in told.text
    verdict = verify(group_for(tasks.task("b").question(1, 3)), tasks)
    assert isinstance(verdict, Refuted) and verdict.reason is Reason.HELD_OUT


def test_without_a_test_file_a_held_out_rows_twin_is_not_drawn(task_set, tmp_path):
    file = tmp_path / "quiz.jsonl"
    rows = [{"question": text.format(n), "answer": n} for n in range(100) for text in ("Say {}.", "say {}")]
    file.write_text("\n".join(map(json.dumps, rows)))
    tasks = task_set(str(file))
    held = {one.answer for one in tasks.held_out(1000)}
    assert len(held) > 10
    assert {one.answer for one in tasks.draw(Dice(0), 5000)} == set(map(str, range(100))) - held


def test_a_generated_task_passes_over_a_files_test_questions(task_set, tmp_path):
    usual = TaskSet(STARTER, [PUPIL_TASKS]).draw(Dice(0), 20)
    (test := tmp_path / "test.jsonl").write_text(
        "\n".join(json.dumps({"question": one.text, "answer": one.answer}) for one in usual)
    )
    tasks = task_set(PUPIL_TASKS, write_quiz(tmp_path / "quiz.jsonl", range(9)), test_tasks=[str(test)])
    assert drawn(tasks, "calendar") and drawn(tasks, "calendar").isdisjoint(one.text for one in usual)
    assert isinstance(verify(group_for(usual[0]), tasks), Unverifiable)


def test_no_file_is_trained_on_until_all_are_here(store, tmp_path):
    files = [
        write_quiz(tmp_path / f"{name}.jsonl", range(start, start + 40))
        for name, start in (("a", 0), ("b", 30))
    ]
    manifest = new_manifest("own", bytes(16), entries_for(files, Settings(), store), "short", None)
    store.path(manifest.tasks[0].file).unlink()
    assert TaskSet(manifest, (), store).drawn == []


def test_a_file_whose_rows_another_holds_out_is_refused(task_set, tmp_path):
    files = [write_quiz(tmp_path / f"{n}.jsonl", numbers) for n, numbers in enumerate(([1], [2], [2], [3]))]
    with pytest.raises(SwarmnodeError, match="Every row of 1 is held out by this or another task"):
        task_set(*files[:2], test_tasks=files[2:])


@pytest.mark.slow
def test_resuming_without_the_flag_keeps_the_test_file(tmp_path, told):
    home, train = tmp_path / "home", write_quiz(tmp_path / "train.jsonl", range(40))
    with (doubler := Doubler()).serving() as (url, _):
        contribute(home, url, 1, tasks=train, test_tasks=write_quiz(tmp_path / "test.jsonl", range(20)))
        first = Home(home).membership().invite
        contribute(home, url, 2, tasks=train)
        assert Home(home).membership().invite == first and "keeps the test file" in told.text
        contribute(home, url, 3, tasks=write_quiz(tmp_path / "train.jsonl", range(50)))
    # The test file has 0 to 19. A few of the other rows are set aside for checks.
    assert 20 <= min(doubler.asked) < 30 and max(doubler.asked) >= 40


def test_rows_that_were_trained_on_are_not_called_held_out_after_the_split_changes(pupil, tmp_path):
    home, file = Home(tmp_path / "home"), months(tmp_path)
    test = write_quiz(tmp_path / "test.jsonl", range(5))
    invite = succeed("create", "club", "--home", home.path, "--tasks", file, "--test-tasks", test).strip()
    swarmnode.join(home=home.path, model=pupil, rounds=3, local=40, eval_every=0, seed=0, threads=1)
    succeed("update", "--home", home.path, "--tasks", file)
    by_the_split = TaskSet(SwarmFiles(home, invite).manifest(), (), home.store).held_out(1000)
    unseen = [one for one in by_the_split if question_key(one.text) not in TrainedQuestions(home.path)]
    assert 0 < len(unseen) < len(by_the_split)
    result = swarmnode.evaluate(home.path, questions=1000, greedy=True, threads=1)
    assert (result["overall"]["questions"], result["trained_on"]) == (len(unseen), 0)


def test_eval_of_the_training_file_asks_its_test_file(pupil, tmp_path):
    home, file = tmp_path / "home", str(months(tmp_path))
    test = write_quiz(tmp_path / "test.jsonl", range(5))
    swarmnode.join(home=home, model=pupil, tasks=file, test_tasks=test, rounds=0, threads=1)
    result = swarmnode.evaluate(home, tasks=file, greedy=True, threads=1)
    assert (result["overall"]["questions"], result["trained_on"]) == (5, 0)


@pytest.mark.parametrize("cut", [0, 5, 40, 50])
def test_the_record_of_trained_questions_goes_on_after_a_torn_write(tmp_path, cut):
    TrainedQuestions(tmp_path).add([bytes([1]) * 8, bytes([2]) * 8])
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:cut])
    TrainedQuestions(tmp_path).add([bytes([3]) * 8])
    found = TrainedQuestions(tmp_path)
    assert [bytes([n]) * 8 in found for n in (1, 2, 3)] == [cut == 50, False, True]
