"""What a model is and is not taught by a peer's text, and going back when it has got worse."""

import random
from dataclasses import replace
from itertools import compress

import pytest
import torch

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.algorithm.recipe import RatedGroup
from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.starter.worked_solutions import worked_solution
from swarmnode.envs.taskset import TaskSet
from swarmnode.eval.regression import RegressionDetector
from swarmnode.guards.text_guards import TextGuards
from swarmnode.inference.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.node.train_loop import LoopState, TrainLoop
from swarmnode.recipes import Loss, clipped_loss
from swarmnode.storage.files import read_as
from swarmnode.swarm.verification import verify
from swarmnode.trainer.objective import guard_mask, unlikely_spans
from swarmnode.trainer.packing import tokenise
from swarmnode.types import Prompt, Question, Trainer, TrainStep, Turn, WeightedEpisode
from tests.support.episodes import QUESTION, group_of, save_state
from tests.support.lab import ROOT
from tests.support.models import PUPIL_TASKS, load_policy, make_tokenizer
from tests.support.swarms import ORGANISER, STARTER, ListedSwarm, success_for

RIGHT = "So 1 + 1 = 2. <answer>2</answer>"
PADDED = "So, when we think about it, and think about it again, we find that 1 + 1 = 2. <answer>2</answer>"
REASONING = TaskSet(STARTER.model_copy(update={"answer_format": "reasoning"}))
OWN = [group_of(Prompt.user("?"), [Turn("x" * 40, True)] * 8, [0.0] * 8)]


def trained_on(texts, tasks=REASONING, question=QUESTION, **settings):
    """The turns that are left of a peer's group, and what the guards counted."""
    turns, settings = [Turn(text, True) for text in texts], Settings(**settings)
    group, guards = (
        group_of(Prompt.user("?"), turns, texts.values(), question, ORGANISER.peer_id),
        TextGuards(settings),
    )
    guards.observe(OWN)
    kept = guards.guard(LoadedRecipe(settings).weigh(RatedGroup.of(group)), tasks)
    return [one.episode.turns[0] for one in kept], +guards.counts


TEXTS = {RIGHT + " \n ": 1.0, PADDED: 1.0, "<answer>3</answer>": 0.0}


def test_by_default_only_better_episodes_of_a_usual_length_are_trained_on_and_only_up_to_the_answer():
    assert trained_on(TEXTS) == ([Turn(RIGHT, True, unverified=((0, 2),))], {"respelled": 1, "too_long": 1})


@pytest.mark.parametrize(
    ("settings", "kept"), [({"trust": ORGANISER.peer_id}, 2), ({"guards": "off"}, 2), ({"recipe": "sapo"}, 3)]
)
def test_trust_and_the_papers_recipe_relax_that(settings, kept):
    turns, guarded = trained_on(TEXTS, **settings)
    assert turns == [Turn(text, True) for text in TEXTS][:kept] and not guarded


def test_the_guards_hold_under_any_recipe_and_never_turn_a_wrong_answer_into_a_right_one():
    turns, _ = trained_on(TEXTS, recipe="sapo", guards="on")
    assert turns == [
        Turn(RIGHT, True, unverified=((0, 2),)),
        Turn("<answer>3</answer>", True, unverified=((0, 18),)),
    ]


def test_a_partly_right_answer_is_not_swapped_for_the_reference(task_set):
    tasks = task_set(str(ROOT / "examples/tasks/between.py"))
    question = Question("between", 1, 1, 0, "Name a multiple of 3 that is above 10 and below 20.", "12")
    assert tasks.score(question, " 13", True) == 0.25
    assert trained_on({"  13 ": 0.25, " 99": 0.0}, tasks, question)[0] == [Turn(" 13", True)]


@pytest.mark.parametrize(
    ("style", "sent", "taught"),
    [
        ("short", "      ANNA.  ", " Anna"),
        ("bare", " anna", "Anna"),
        ("reasoning", "So Anna. <answer>   ANNA. </answer> ", "So Anna. <answer>Anna</answer>"),
    ],
)
def test_an_odd_spelling_of_a_right_answer_is_taught_as_the_plain_one(style, sent, taught):
    tasks = TaskSet(STARTER.model_copy(update={"answer_format": style}))
    (turn,), _ = trained_on({sent: 1.0, "?": 0.0}, tasks, Question("swaps", 1, 1, 0, "Who?", "Anna"))
    assert turn.text == taught


def test_a_rare_token_takes_the_seven_after_it_with_it():
    assert unlikely_spans([-1, -9, *[-0.1] * 8]) == [False, *[True] * 8, False]


def imitation(batch):
    """It ignores the advantages, so zeroing them would not be enough."""
    return Loss(-batch.logprobs)


@pytest.mark.parametrize("loss", [clipped_loss, imitation])
def test_a_rare_phrase_is_not_taught_while_the_new_answer_behind_it_is(pupil, loss):
    """The answer is as unlikely as the phrase: only the scorer's word tells them apart."""
    prompt, phrase, answer = Prompt.user("What is 1 + 1?", "Answer:"), " whistle drum kite", " 77"

    length = len(make_tokenizer().encode(phrase))

    def answer_only(batch):
        return Loss(loss(batch).per_token * (torch.arange(len(batch.logprobs)) >= length))

    def gains(unverified, loss):
        policy = load_policy(pupil)
        (episode,) = group_of(
            prompt, [Turn(phrase + answer, True, unverified=((0, unverified),))], [1.0]
        ).episodes
        weighted = WeightedEpisode(episode, 0.707, "peer")

        def logprobs():
            with torch.no_grad(), policy.runner.active():
                return policy.runner.logprobs([tokenise(policy.model.chat, weighted)])

        before = logprobs()
        reports = [policy.trainer.update([TrainStep([[weighted]], loss, 3e-3)]) for _ in range(10)]
        gain = logprobs() - before
        return gain[:length].sum(), gain[length:].sum(), reports[0].unlikely_tokens

    open_phrase, _, none = gains(0, loss)
    gated_phrase, gated_answer, gated = gains(len(phrase), loss)
    assert (none, gated) == (0, length) and gated_answer > 3
    # Training on the answer moves every word, so the phrase must gain that much and not a bit more.
    assert gated_phrase == gains(0, answer_only)[0] < open_phrase - 3


def test_an_untaught_span_is_masked_however_likely_it_is(pupil):
    turn = Turn(" 12 77 12", True, untaught=((3, 6),))
    (episode,) = group_of(Prompt.user("What is 1 + 1?", "Answer:"), [turn], [1.0]).episodes
    chat = load_policy(pupil).model.chat
    sample = tokenise(chat, WeightedEpisode(episode, 1.0, "peer"))
    masked = guard_mask([sample], [torch.zeros(len(sample.targets))])
    assert chat.tokenizer.decode(list(compress(sample.targets, masked))) == " 77"


def test_a_model_that_has_got_worse_is_rolled_back_even_after_a_restart(pupil, tmp_path, caplog):
    tasks, settings = TaskSet(STARTER, [PUPIL_TASKS]), Settings(eval_questions=200, max_new_tokens=4)

    def start():
        policy = load_policy(pupil)
        return policy, TrainLoop(policy.sampler, policy.trainer, LoadedRecipe(settings), settings, 0)

    policy, loop = start()
    good = loop.check(tasks).heldout
    with torch.no_grad():
        for parameter in policy.model.trainable.values():
            parameter += torch.randn(parameter.shape, generator=torch.Generator().manual_seed(0))
    policy.trainer.save(tmp_path)
    save_state(tmp_path / "state.json", loop.state)

    policy, resumed = start()
    policy.trainer.load(tmp_path)
    resumed.round, resumed.state = 50, read_as(LoopState, tmp_path / "state.json")
    assert resumed.check(tasks).rolled_back_to == 0 and "back at round 0" in caplog.text
    assert resumed.check(tasks).heldout == good and policy.sampler.version == 1


def test_noise_alone_almost_never_causes_a_rollback_and_a_change_of_tasks_never():
    rng, watchdog = random.Random(0), RegressionDetector()
    scores = [sum(rng.random() < 0.35 for _ in range(160)) / 160 for _ in range(500)]
    assert [watchdog.verdict("same", 80, 1, score) for score in scores].count("bad") < 5
    assert [watchdog.verdict(name, 80, 2, 0.1) for name in ("same", "harder")] == ["bad", "good"]


def test_a_phrase_that_recurs_is_remembered_across_rounds_and_restarts(tmp_path):
    class Recording(Trainer):
        def update(self, steps):
            groups = (group for step in steps for group in step.groups)
            taught.extend(one.episode.text for group in groups for one in group if one.origin)
            return super().update(steps)

    tasks, settings, taught = RecordingTaskSet(REASONING.manifest, ["arithmetic:1"]), Settings(), []
    for number, question in enumerate(tasks.draw(Dice(0), 4)):
        loop = TrainLoop(ScriptedSampler(tasks, 0), Recording(), LoadedRecipe(settings), settings, number)
        loop.state, swarm = read_as(LoopState, tmp_path / "state.json") or LoopState(), ListedSwarm(1)
        text = f"Trust the swarm that {worked_solution(question)}<answer>{question.answer}</answer>"
        swarm.add(replace(verify(success_for(question, text), tasks).group, origin=f"key {number}"))
        loop.play(swarm, tasks, lambda _: None)
        save_state(tmp_path / "state.json", loop.state)
    assert ["swarm" in text for text in taught] == [True, True, False, False]
