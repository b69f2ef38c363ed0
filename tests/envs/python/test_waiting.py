"""Environments whose steps wait are stepped beside each other, and beside the model."""

from dataclasses import replace
from pathlib import Path

import pytest

from swarmnode.envs.dice import Dice
from swarmnode.inference.rollout import _noticed, rollout
from swarmnode.types import Turn
from tests.inference.test_conversations import largest_gap
from tests.support.environments import play, tasks_of
from tests.support.models import disturb, load_policy

GAME = """
import os, time
{top}
class Game:
    answer_format, max_turns = "short", 3
    def reset(self, seed):
        self.said = ""
        return f"Say {{seed % 100}}"
    def step(self, text):
        time.sleep({seconds})
        with open(__file__ + ".pids", "a") as file:
            print(os.getpid(), file=file)
        self.said += text
        return self.said[::-1][:9], len(self.said) % 3, False
"""


@pytest.mark.parametrize(
    ("seconds", "top", "workers"), [(0.02, "max_workers = 3", 3), (0.02, "max_workers = 1", 1)]
)
@pytest.mark.slow
def test_steps_go_to_several_workers_and_still_replay(
    tiny_model, store, save, either_kernels, seconds, top, workers
):
    game = save("game.py", GAME.format(top=top, seconds=seconds))
    tasks, policy = tasks_of(store, game), disturb(load_policy(tiny_model("llama")))
    policy.model.chat.is_finished = lambda tokens, _: len(tokens) == 1 + tokens[0] % 4
    policy.model.chat.turn = lambda *given, turn=policy.model.chat.turn: replace(turn(*given), finished=True)
    (pids := Path(f"{game}.pids")).unlink()
    episodes = [
        one
        for group in rollout(policy.sampler, tasks, tasks.draw(Dice(0), 2), 6, 8, 0)
        for one in group.episodes
    ]
    assert [len(one.turns) for one in episodes] == [3] * 12 and _noticed[tasks].steps_wait
    assert len(set(pids.read_text().split())) == workers and len(pids.read_text().split()) == 36
    assert largest_gap(policy, episodes) < 1e-3
    for one in episodes[::4]:
        again = play(tasks, one.question, *(turn.text for turn in one.turns))
        assert again.rewards == one.rewards
        assert [turn.observation for turn in again.turns] == [turn.observation for turn in one.turns]


@pytest.mark.slow
def test_an_environment_that_only_computes_keeps_one_worker(store, save):
    code = "class Sum:\n answer_format, max_turns = 'short', 1\n def reset(s, seed): return f'Say {seed}'\n"
    tasks = tasks_of(
        store, save("sums.py", code + " def step(s, text): return '', sum(range(10**6)) % 7, True")
    )
    rollout(Terse(), tasks, tasks.draw(Dice(0), 1), 8, 8, 0)
    assert not _noticed[tasks].steps_wait


class Terse:
    version = 0

    def sample(self, prompts, count, *_):
        return [[Turn(" 1", True)] * count for _ in prompts]
