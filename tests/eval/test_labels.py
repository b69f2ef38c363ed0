"""Figures by label, confusions, and the paired gain."""

import pytest
from scipy.stats import ttest_rel

from swarmnode.eval.heldout import paired_gain, summarise
from swarmnode.eval.labels import given_answer, label_reports
from swarmnode.types import Question, RolloutGroup
from tests.support.environments import play, row


def replies(tasks, *texts):
    questions = [row(tasks, number) for number in range(len(texts))]
    return [RolloutGroup(one, (play(tasks, one, text),)) for one, text in zip(questions, texts, strict=True)]


def table(answers):
    return "question,answer\n" + "".join(f"Which is {n}?,{answer}\n" for n, answer in enumerate(answers))


def test_the_weakest_label_and_the_commonest_confusion_come_first(task_set, save):
    tasks = task_set(save("pets.csv", table(["cat", "dog", "dog", "dog"] * 10)))
    base, trained = replies(tasks, " x", " dog", " x", " x"), replies(tasks, " Cat", " \n", " cat", " cat")
    report = label_reports(tasks, base, trained)["pets"]
    assert list(report["labels"].items()) == [
        ("dog", {"questions": 3, "base": pytest.approx(1 / 3), "trained": 0}),
        ("cat", {"questions": 1, "base": 0, "trained": 1}),
    ]
    assert [tuple(one.values()) for one in report["confusions"]] == [("dog", "cat", 2), ("dog", "", 1)]
    assert given_answer(trained[1].episodes[0], tasks) == ""


@pytest.mark.parametrize("answers", [["1", "2"] * 20, [f"town{chr(97 + n)}" for n in range(26)]])
def test_numbers_and_answers_that_seldom_repeat_are_not_labels(task_set, save, answers):
    tasks = task_set(save("quiz.csv", table(answers)))
    assert label_reports(tasks, replies(tasks, " x"), replies(tasks, " y")) == {}


def test_the_gain_is_that_of_a_paired_t_test():
    base, trained = [0, 0, 1, 0.25, 1, 0], [1, 0.5, 1, 1, 0, 1]
    found = paired_gain([after - before for before, after in zip(base, trained, strict=True)])
    assert found["gain"] == 0.375
    assert found["interval"] == pytest.approx(list(ttest_rel(trained, base).confidence_interval()))
    assert paired_gain([1]) == {"gain": 1, "interval": None}


def test_a_gain_in_accuracy_is_never_said_to_pass_100_points():
    questions = [Question("quiz", 1, 1, seed, f"{seed}?", "yes") for seed in range(32)]

    def interval(base, trained):
        found = summarise(questions, 1, {"greedy": base}, {"greedy": trained})
        return found["overall"]["gain"]["greedy"]["interval"]

    wrong, mostly_right = [0] * 32, [1] * 30 + [0] * 2
    assert interval(wrong, mostly_right) == pytest.approx([0.849, 1], abs=1e-3)
    assert interval(mostly_right, wrong) == pytest.approx([-1, -0.849], abs=1e-3)
    rewards = [10 * score for score in mostly_right]  # these have no known ceiling
    assert interval(wrong, rewards) == pytest.approx([8.49, 10.26], abs=1e-2)
