"""`tasks check` takes no failure of the judge for a score of 0."""

import pytest

from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.task_check import check_tasks
from tests.support.environments import EXAMPLES
from tests.support.servers import fails, says, server


def check(store, answer):
    with server(answer) as (url, _):
        tasks, rubric = str(EXAMPLES / "complaints.csv"), EXAMPLES / "rubric.txt"
        return check_tasks(Settings(tasks=tasks, rubric=rubric, judge=url, judge_model="m"), store, 1)


def test_answers_without_a_verdict_are_left_out_of_the_mean(store):
    questions = {}

    def refuses_every_other_question(body):
        question = body["messages"][1]["content"].splitlines()[0]
        return fails(400, "No") if questions.setdefault(question, len(questions)) % 2 else says("Score: 6")

    assert check(store, refuses_every_other_question)["constant_score"] == pytest.approx(0.6)


def test_a_judge_that_is_down_gives_an_error_and_no_figures(store):
    with pytest.raises(SwarmnodeError, match=r"without the judge's verdicts.*JUDGE_API_KEY"):
        check(store, lambda _: fails(401, "No key"))
