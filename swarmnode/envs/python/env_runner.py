"""Plays a user's environment in the worker. Each episode has its own instance and its own random state."""

import inspect
import random
import sys
from collections.abc import Callable
from typing import Any, TypedDict

from cachetools import LRUCache

from swarmnode.envs.python.reward_values import REWARD_RANGE, as_reward
from swarmnode.errors import SwarmnodeError

_EPISODES_KEPT = 512
_OPENINGS_COMPARED = 20
_MAX_REWARD_PARTS = 32
_ROLES = ("system", "user", "assistant", "tool")


class EnvDescription(TypedDict):
    max_turns: int
    answer_format: str
    hides_its_seed: bool


class _Episode:
    def __init__(self, make: Callable[[], Any], level: int, seed: int) -> None:
        random.seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed % 2**32)
        self.env = make()
        takes_level = "level" in inspect.signature(self.env.reset).parameters
        self.opening = _messages(self.env.reset(seed, level=level) if takes_level else self.env.reset(seed))
        self._keep_random_state()

    def step(self, text: str) -> list[Any]:
        random.setstate(self._random)
        if self._numpy:
            sys.modules["numpy"].random.set_state(self._numpy)
        result = self.env.step(text)
        self._keep_random_state()
        match result:
            case (str() | None as observation, reward, done):
                return [observation or "", _reward_parts(reward), bool(done)]
        raise SwarmnodeError("step must return (text, reward, done)")

    def _keep_random_state(self) -> None:
        numpy = sys.modules.get("numpy")
        self._random, self._numpy = random.getstate(), numpy and numpy.random.get_state()


class EnvRunner:
    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        # Unfinished episodes by (level, seed, *actions). Episodes with equal keys are interchangeable.
        self._unfinished = LRUCache[tuple[object, ...], _Episode](_EPISODES_KEPT)

    def describe(self, level: int) -> EnvDescription:
        env = self._make()
        openings = {str(self.opening(level, seed)) for seed in range(_OPENINGS_COMPARED)}
        return {
            "max_turns": getattr(env, "max_turns", 8),
            "answer_format": getattr(env, "answer_format", "free"),
            "hides_its_seed": 2 * len(openings) <= _OPENINGS_COMPARED,
        }

    def opening(self, level: int, seed: int) -> list[list[str]]:
        return _Episode(self._make, level, seed).opening

    def play(self, level: int, seed: int, actions: list[str]) -> list[Any]:
        *earlier, last = actions
        if (episode := self._unfinished.pop((level, seed, *earlier), None)) is None:
            episode = _Episode(self._make, level, seed)
            for action in earlier:
                episode.step(action)
        observation, rewards, done = episode.step(last)
        if not done:
            self._unfinished[level, seed, *actions] = episode
        return [observation, rewards, done]


def _reward_parts(reward: Any) -> dict[str, float | None]:
    named = reward if isinstance(reward, dict) else {"reward": reward}
    parts = {str(name).encode(errors="replace").decode(): as_reward(value) for name, value in named.items()}
    if None in parts.values() or len(parts) > _MAX_REWARD_PARTS:
        raise SwarmnodeError(
            f"step must return a reward {REWARD_RANGE}, or a dict of up to {_MAX_REWARD_PARTS}, "
            f"not {reward!r:.40}"
        )
    return parts


def _messages(opening: Any) -> list[list[str]]:
    match [{"role": "user", "content": opening}] if isinstance(opening, str) else opening:
        case [*_, {"role": "user", "content": str(text)}] as chat if text.strip():
            if any(message["role"] not in _ROLES for message in chat):
                raise SwarmnodeError(f"the roles of reset's messages must be among {', '.join(_ROLES)}")
            return [[message["role"], str(message["content"])] for message in chat]
    raise SwarmnodeError("reset must return the opening text, or chat messages that end with the user's")
