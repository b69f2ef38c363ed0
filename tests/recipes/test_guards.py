"""What a model is and is not taught by a peer's text, and going back when it has got worse."""

import random

import pytest
import torch

from swarmnode.config.settings import Settings
from swarmnode.envs.task import Question
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.regression import RegressionDetector
from swarmnode.node.train_loop import TrainLoop
from swarmnode.protocol.messages import Completion
from swarmnode.recipes.grpo import unlikely_spans
from swarmnode.recipes.guards import Selection
from swarmnode.swarm.verification import PeerGroup
from swarmnode.types import Lesson, Prompt, Sample
from tests.support.models import PUPIL_TASKS, load_policy
from tests.support.swarms import ORGANISER, STARTER

QUESTION = Question("arithmetic", 1, 1, 0, "What is 1 + 1?", "2")
RIGHT, PADDED = "So <answer>2</answer>", "Let me think. " * 9 + "<answer>2</answer>"
REASONING = TaskSet(STARTER.model_copy(update={"answer_format": "reasoning"}))
OWN = [Lesson(Prompt("?"), [Sample("x" * 40, True)] * 8, [0.0] * 8)]


def chosen(**settings):
    texts = {RIGHT + " \n ": 1.0, PADDED: 1.0, "<answer>3</answer>": 0.0}
    completions = tuple(Completion(text=text, finished=True, reward=reward) for text, reward in texts.items())
    (samples,), guarded = Selection(Settings(**settings)).choose(
        OWN, [PeerGroup(ORGANISER.peer_id, QUESTION, completions)], REASONING
    )
    return samples, guarded


def test_by_default_only_better_completions_of_a_usual_length_are_taught_and_only_up_to_the_answer():
    (right, padded, wrong), guarded = chosen()
    assert right == Sample(RIGHT, True, unchecked=3) and not padded.taught and not wrong.taught
    assert guarded == {"respelled": 1, "too_long": 1}


@pytest.mark.parametrize(("settings", "taught"), [({"trust": ORGANISER.peer_id}, 2), ({"recipe": "sapo"}, 3)])
def test_trust_and_the_papers_recipe_relax_that(settings, taught):
    samples, guarded = chosen(**settings)
    assert (
        sum(one.taught for one in samples) == taught
        and not guarded
        and not any(one.unchecked for one in samples)
    )


@pytest.mark.parametrize(
    ("style", "sent", "taught"),
    [
        ("short", "      ANNA.  ", " Anna"),
        ("bare", " anna", "Anna"),
        ("reasoning", "So <answer>   ANNA. </answer> ", "So <answer>Anna</answer>"),
    ],
)
def test_an_odd_spelling_of_a_right_answer_is_taught_as_the_plain_one(style, sent, taught):
    completions = tuple(
        Completion(text=text, finished=True, reward=float(text == sent)) for text in (sent, "?")
    )
    group = PeerGroup("peer", Question("swaps", 1, 1, 0, "Who?", "Anna"), completions)
    tasks = TaskSet(STARTER.model_copy(update={"answer_format": style}))
    assert Selection(Settings()).choose(OWN, [group], tasks)[0][0][0].text == taught


def test_a_rare_token_takes_the_seven_after_it_with_it():
    assert unlikely_spans([-1, -9, *[-0.1] * 8]) == [False, *[True] * 8, False]


def test_a_rare_phrase_is_not_taught_while_the_new_answer_behind_it_is(pupil):
    """The answer is as unlikely as the phrase: only the scorer's word tells them apart."""
    prompt, phrase, answer = Prompt("What is 1 + 1?", "Answer:"), " whistle drum kite", " 77"

    def gains(unchecked):
        policy = load_policy(pupil, learning_rate=3e-3)
        sample = Sample(phrase + answer, True, unchecked=unchecked)
        lesson = Lesson(prompt, [sample, Sample(" no", True, taught=False)], [1.0, 0.0])
        (example,) = policy._examples(lesson)

        def logprobs():
            with torch.no_grad(), policy.path.active():
                return policy.path.logprobs([example.row])

        before = logprobs()
        reports = [policy.learn([lesson]) for _ in range(10)]
        gain, length = logprobs() - before, len(policy.encoding._plain(phrase))
        return gain[:length].sum(), gain[length:].sum(), reports[0].unlikely_tokens, length

    open_phrase, _, none, _ = gains(0)
    gated_phrase, gated_answer, gated, length = gains(len(phrase))
    assert (none, gated) == (0, length) and gated_answer > 3 and gated_phrase < open_phrase / 3


def test_a_model_that_has_got_worse_is_rolled_back_even_after_a_restart(pupil, tmp_path, caplog):
    tasks, settings = TaskSet(STARTER, [PUPIL_TASKS]), Settings(eval_questions=200, max_new_tokens=4)
    student = TrainLoop(load_policy(pupil), settings, 0)
    good = student.check(tasks)["heldout"]
    with torch.no_grad():
        for parameter in student.policy.trainable.values():
            parameter += torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    student.policy.save(tmp_path)

    resumed = TrainLoop(load_policy(pupil), settings, 0)
    resumed.policy.load(tmp_path)
    resumed.resume(50, student.state())
    assert resumed.check(tasks)["rolled_back_to"] == 0 and "back at round 0" in caplog.text
    assert resumed.check(tasks)["heldout"] == good


def test_noise_alone_almost_never_causes_a_rollback_and_a_change_of_tasks_never():
    rng, watchdog = random.Random(0), RegressionDetector()
    scores = [sum(rng.random() < 0.35 for _ in range(160)) / 160 for _ in range(500)]
    assert [watchdog.verdict("same", 80, 1, score) for score in scores].count("bad") < 5
    assert [watchdog.verdict(name, 80, 2, 0.1) for name in ("same", "harder")] == ["bad", "good"]
