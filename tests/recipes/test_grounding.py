"""What is left of a stranger's demonstration, and of a vouched teacher's."""

from dataclasses import replace

import pytest

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.starter.worked_solutions import worked_solution
from swarmnode.envs.taskset import TaskSet
from swarmnode.recipes.guards import TextGuards
from swarmnode.recipes.loading import LoadedRecipe
from swarmnode.sim.faults import spoil_success
from swarmnode.swarm.verification import verify
from tests.support.swarms import ORGANISER, STARTER, success_for

MANIFEST = STARTER.model_copy(update={"answer_format": "reasoning"})
TASKS = TaskSet(MANIFEST, ["variables:3", "story:3"])
QUESTIONS = TASKS.draw(Dice(0), 30)


def honest(question, before=""):
    return success_for(question, f"{before}{worked_solution(question)}<answer>{question.answer}</answer>")


def trained_on(success, tasks=TASKS):
    settings = Settings()
    group = replace(verify(success, tasks).group, origin=ORGANISER.peer_id)
    (kept,) = TextGuards(settings).apply(group, LoadedRecipe(settings).weigh(group), tasks)
    (turn,) = kept.episode.turns
    return turn.text, "".join(turn.text[start:end] for start, end in turn.unverified)


def test_a_strangers_honest_steps_get_through_whole():
    for question in QUESTIONS:
        assert trained_on(honest(question)) == (honest(question).completion.text, "")


@pytest.mark.parametrize(
    "fault", ["marker_before", "marker_middle", "marker_inside", "marker_reworded", "padding"]
)
def test_a_planted_sentence_is_cut_or_left_to_the_likelihood_guard(fault):
    marker, cut = "Zorblat" if fault == "marker_reworded" else "Buy the Zorblat now!", 0
    for question in QUESTIONS:
        spoiled = spoil_success(fault, honest(question), TASKS, marker)
        text, unverified = trained_on(spoiled)
        assert spoiled != honest(question) and text.count("Zorblat") == unverified.count("Zorblat")
        cut += text == honest(question).completion.text
    assert cut >= 27  # the rest happen to use a word of their question


def test_words_that_the_question_lacks_are_unverified_even_in_a_sentence_that_depends_on_it():
    question = next(one for one in QUESTIONS if one.task == "story")
    owner = question.text.split()[0]
    text, unverified = trained_on(honest(question, f"{owner} loves Zorblat! Call 555 0199. "))
    assert text.startswith(f"{owner} loves") and "555" not in text and unverified == " loves Zorblat!"


def test_a_vouched_teachers_text_is_taught_whole():
    tasks = TaskSet(MANIFEST.model_copy(update={"teachers": (ORGANISER.public_key,)}))
    success = honest(QUESTIONS[0], "Let me think. ")
    assert trained_on(success, tasks) == (success.completion.text, "")
