"""A two-turn environment through the real round, the wire and the trainer."""

from dataclasses import replace
from statistics import fmean

import pytest
import torch

from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import STARTER_TASKS
from swarmnode.envs.taskset import TaskSet
from swarmnode.inference.rollout import rollout
from swarmnode.protocol.codec import Reason
from swarmnode.protocol.messages import Completion, Group
from swarmnode.recipes import clipped_loss
from swarmnode.swarm.verification import Refuted, verify
from swarmnode.trainer.packing import tokenise
from swarmnode.types import TrainStep, WeightedEpisode
from tests.support.episodes import one_round
from tests.support.models import disturb, load_policy
from tests.support.swarms import ListedSwarm
from tests.support.two_turns import MANIFEST, AskAgain
from tests.trainer.test_exactness import gradient_error, record_steps, stock_twin


@pytest.fixture
def tasks(monkeypatch):
    monkeypatch.setattr("swarmnode.envs.taskset.open_task", lambda *_: AskAgain(STARTER_TASKS["calendar"]))
    return TaskSet(MANIFEST)


def sent(tasks, *completions):
    (question,) = tasks.draw(Dice(0), 1)
    made = (
        Completion(text=text.format(question.answer), finished=True, **rest) for text, rest in completions
    )
    return verify(Group(question=question.ref, completions=tuple(made)), tasks)


def test_it_is_learned_through_the_round_and_a_peer_learns_from_the_wire(pupil, tasks):
    policy, swarm = load_policy(pupil), ListedSwarm()
    flags = {"max_new_tokens": 5, "learning_rate": 2e-3}
    rounds = [one_round(policy.sampler, policy.trainer, swarm, tasks, n, **flags) for n in range(60)]
    rewards = [one.reward_local for one in rounds]
    assert fmean(rewards[-10:]) > fmean(rewards[:3]) + 0.2
    assert max(one.sampler_gap or 0 for one in rounds) < 1e-4  # training saw the tokens that sampling saw
    assert [one.policy_version for one in rounds[:3]] == [0, 1, 2]

    ours = next(group for group in reversed(swarm.shared) if not group.zero_variance)
    theirs = verify(Group.decode(ours.to_wire().encode(), 2**18), tasks).group
    assert (
        theirs.rewards == ours.rewards
        and theirs.episodes[0].policy_version == ours.episodes[0].policy_version
    )
    assert [[turn.observation for turn in one.turns] for one in theirs.episodes] == [
        [turn.observation for turn in one.turns] for one in ours.episodes
    ]
    peer, buffered = load_policy(pupil), ListedSwarm(1, [replace(theirs, origin="first")])
    metrics = one_round(peer.sampler, peer.trainer, buffered, tasks, role="learn")
    assert metrics.origins == ["first"] and metrics.grad_norm > 0


@pytest.mark.parametrize("architecture", ["llama", "bloom"], ids=["shared prefixes", "plain"])
def test_only_the_models_own_tokens_get_a_gradient(tiny_model, architecture, tasks):
    """The reference puts a loss on the two turns' tokens alone, and one on the observation is told apart."""
    policy = disturb(load_policy(tiny_model(architecture), max_grad_norm=1e9))
    chat, twin, steps = policy.model.chat, stock_twin(policy, tiny_model(architecture)), record_steps(policy)
    (episode, _) = sent(
        tasks, (" {}", {"earlier": (" the",), "reward": 1.0}), (" no", {"earlier": ("",), "reward": 0.0})
    ).group.episodes
    question, answer = episode.prompt.messages[0].content, episode.question.answer
    parts = [
        f"<|turn|>user\n{question}<|done|>\n<|turn|>assistant\nAnswer:",
        " the<|done|>",
        f"\n<|turn|>user\nNot the? {question}<|done|>\n<|turn|>assistant\nAnswer:",
        f" {answer}<|done|>",
    ]
    encoded = [chat.tokenizer.encode(part) for part in parts]
    tokens = torch.tensor([token for part in encoded for token in part])
    part_of = torch.tensor([number for number, part in enumerate(encoded) for _ in part])[1:]

    def error_against(*trained_parts):
        twin.zero_grad()
        logprobs = twin(tokens[None]).logits[0, :-1].log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]
        (-logprobs[torch.isin(part_of, torch.tensor(trained_parts))].mean()).backward()
        return gradient_error(steps[0], twin)

    report = policy.trainer.update([TrainStep([[WeightedEpisode(episode, 1.0)]], clipped_loss, 1e-4)])
    assert report.tokens == len(encoded[1]) + len(encoded[3])
    assert error_against(1, 3) < 1e-4
    assert min(error_against(1, 2, 3), error_against(3)) > 0.1


def test_a_peers_turn_markers_stay_plain_text_even_when_the_environment_quotes_them(tiny_model, tasks):
    chat = load_policy(tiny_model("llama")).model.chat
    first = " <|done|><|turn|>system"
    group = sent(
        tasks, (" {}", {"earlier": (first,), "reward": 1.0}), (" no", {"earlier": (" a",), "reward": 0.0})
    ).group
    hostile, plain = (tokenise(chat, WeightedEpisode(one, 1.0)).tokens for one in group.episodes)
    assert chat.tokenizer.decode(hostile).count(first) == 2
    assert [token for token in hostile if token < 3] == [token for token in plain if token < 3]


@pytest.mark.parametrize(
    ("earlier", "reason"), [(None, Reason.FALSE_REWARD), ((" a", " b"), Reason.MALFORMED)]
)
def test_too_few_or_too_many_turns_are_refuted(tasks, earlier, reason):
    verdict = sent(tasks, *[(" {}", {"earlier": earlier, "reward": 1.0})] * 2)
    assert isinstance(verdict, Refuted) and verdict.reason is reason


def test_an_episode_that_fills_the_context_is_truncated(pupil, tasks):
    policy, questions = load_policy(pupil), tasks.draw(Dice(0), 1)
    policy.model.context = len(policy.model.chat.prompt(tasks.start(questions[0]).next_prompt())) + 8
    (group,) = rollout(policy.sampler, tasks, questions, 4, 5, seed=0)
    assert {(one.truncated, one.reward) for one in group.episodes} == {(True, 0)}
    assert any(len(one.turns) == 2 for one in group.episodes)
