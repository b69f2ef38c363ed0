"""Episodes of several turns on one cache, those that wait for the next round, and limits that grow."""

from dataclasses import replace

import pytest
import torch

from swarmnode.algorithm.algorithm import AlgorithmState
from swarmnode.envs.dice import Dice
from swarmnode.inference.engines import builtin_engines
from swarmnode.inference.rollout import rollout
from swarmnode.inference.turns import TurnRequest
from swarmnode.storage.files import read_as
from swarmnode.trainer.packing import tokenise
from swarmnode.types import Episode, Message, Prompt, Trainer, Turn, WeightedEpisode
from tests.support.environments import tasks_of
from tests.support.episodes import QUESTION, one_round, save_state
from tests.support.models import DEVICES, disturb, load_policy
from tests.support.simulations import play
from tests.support.swarms import ListedSwarm

PROMPTS = [Prompt.user("How many apples has Ann?", "Answer:", "e"), Prompt.user("Why?", "", "a")]


def converse(policy, greedy=False, fail_after=None):
    """Observations differ in length, up to several steps' worth, and episodes in their number of turns."""
    turns = {(place, number): [] for place, count in enumerate((4, 1)) for number in range(count)}

    def follow(place, number, turn):
        said = (Message("user", "What is the day after Monday? " * (1 + 3 * (number // 2))),)
        turns[place, number].append(replace(turn, observation=said))
        if sum(map(len, turns.values())) == fail_after:
            raise MemoryError
        return said if len(turns[place, number]) < 2 + number % 3 else ()

    assert policy.sampler.converse(TurnRequest(PROMPTS, (4, 1), 6, 20, 0, greedy), follow) == []
    return [Episode(QUESTION, PROMPTS[place], tuple(one), {}) for (place, _), one in turns.items()]


def largest_gap(policy, episodes):
    samples = [tokenise(policy.model.chat, WeightedEpisode(one, 1.0)) for one in episodes if one.turns]
    with torch.no_grad(), policy.runner.active():
        sampled = torch.tensor([value for one in samples for value in one.sampler_logprobs])
        return (policy.runner.logprobs(samples).cpu() - sampled).abs().max()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("greedy", [False, True])
@pytest.mark.parametrize("architecture", ["llama", "gemma2", "gpt2"])
@pytest.mark.slow
def test_turns_on_one_cache_have_the_probabilities_that_the_trainer_finds(
    tiny_model, architecture, greedy, device, monkeypatch, either_kernels
):
    policy, caches = disturb(load_policy(tiny_model(architecture), device)), []
    kind, policy.model.plan = builtin_engines.KVCache, replace(policy.model.plan, cache_tokens=10**4)
    monkeypatch.setattr(builtin_engines, "KVCache", lambda *given: caches.append(given) or kind(*given))
    episodes = converse(policy, greedy)
    assert [len(one.turns) for one in episodes] == [2, 3, 4, 2, 2] and len(caches) == 1
    assert largest_gap(policy, episodes) < 1e-3


@pytest.mark.parametrize("device", DEVICES[:2])
def test_an_episode_that_has_ended_gives_its_row_to_one_that_waits(tiny_model, device, either_kernels):
    policy, order = disturb(load_policy(tiny_model("llama"), device)), []
    policy.model.plan = replace(policy.model.plan, wave_rows=2, cache_tokens=10**4)

    def follow(place, number, turn):
        order.append(place)
        return (Message("user", "Go on."),) if place == 0 and order.count(0) < 6 else ()

    assert policy.sampler.converse(TurnRequest(PROMPTS[1:] * 4, (1,) * 4, 6, 4, 0, True), follow) == []
    assert sorted(order) == [0] * 6 + [1, 2, 3] and order[-1] == 0


def test_a_small_cache_or_a_lack_of_memory_ends_episodes_between_turns(tiny_model, either_kernels):
    policy = disturb(load_policy(tiny_model("llama")))
    cut_short = converse(policy, fail_after=3)
    policy.model.plan = replace(policy.model.plan, cache_tokens=64)
    cramped = converse(policy)
    assert sum(len(one.turns) for one in cut_short) < 13 and {len(one.turns) for one in cramped} == {1}
    assert largest_gap(policy, cut_short + cramped) < 1e-3


class Stubborn:
    """The first episode of a batch never guesses, and the others are cut off at once."""

    version = passes = 0

    def sample(self, prompts, count, limit, *_):
        self.passes, self.limit = self.passes + 1, limit
        first = [bool(one.turns) or (place == 0 and count > 1) for place, one in enumerate(prompts)]
        return [[Turn(" no", goes_on and not n) for n in range(count)] for goes_on in first]


def test_a_long_episode_waits_for_the_next_round_and_through_a_checkpoint(store, tmp_path):
    tasks, sampler, state = tasks_of(store, "guess-number:3"), Stubborn(), AlgorithmState()
    first, *others = tasks.draw(Dice(0), 3)
    groups = rollout(sampler, tasks, [first, *others], 8, None, 0, waiting=state.waiting)
    assert [one.question for one in groups] == others and sampler.passes == 1

    save_state(tmp_path / "state.json", state)
    waiting, sampler.version = read_as(AlgorithmState, tmp_path / "state.json").waiting, 1
    group = rollout(sampler, tasks, others, 8, None, 1, waiting=waiting)[0]
    assert (group.question, [len(one.turns) for one in group.episodes]) == (first, [5] + [1] * 7)
    assert group.episodes[0].policy_version == 0


def test_limits_grow_only_while_they_end_the_episodes_that_fail(store):
    class Wrong(Stubborn):
        def sample(self, prompts, count, limit, *_):
            self.limit = limit
            return [[Turn(" no", True)] * count for _ in prompts]

    tasks, limits = tasks_of(store, "story"), {}
    for sampler in (Stubborn(), Wrong()):
        state, limits[type(sampler)] = AlgorithmState(), []
        for number in range(41):
            one_round(
                sampler, Trainer(), ListedSwarm(), tasks, number, state, grow_limits=True, max_new_tokens=128
            )
            limits[type(sampler)] += [sampler.limit] * (number % 10 == 0)
    assert limits == {Stubborn: [32, 48, 72, 108, 128], Wrong: [32] * 5}


def test_a_simulation_of_a_game_resumes_to_the_same_result(pupil, save, tmp_path):
    code = "class Echo:\n answer_format, max_turns = 'short', 3\n def reset(s, seed): return f'Say {seed}'\n"
    game = save("echo.py", code + " def step(s, text): return text[::-1], len(text) % 3, False")
    scenario = f"model = '{pupil}'\ntasks = '{game}'\nmax_new_tokens = 8\nnodes = 2\nlocal = 1\n"
    runs = []
    for name, stages in (("whole", [3]), ("resumed", [2, 3])):
        (tmp_path / name).mkdir()
        lines = [play(tmp_path / name, f"{scenario}rounds = {rounds}")[0] for rounds in stages][-1]
        runs.append(
            [(line["node"], line["reward_local"], line["grad_norm"], line["origins"]) for line in lines]
        )
    assert runs[0] == runs[1] and any(origins for *_, origins in runs[0])
