"""Reward functions written for TRL. A manifest pins their file's hash, and each member supplies the file."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue, ValidationError

from swarmnode.data.tool_calls import CALL, read_call
from swarmnode.envs.python import pinned
from swarmnode.envs.python.reward_values import REWARD_RANGE, as_reward
from swarmnode.envs.python.worker import CallFailed
from swarmnode.errors import RepeatedWarnings, SwarmnodeError, Unscorable
from swarmnode.protocol.manifest import RewardFile
from swarmnode.storage.blobs import BlobStore
from swarmnode.types import Episode

log = logging.getLogger(__name__)

_SPEC = re.compile(r"(.+\.py)(?::(.+))?", re.IGNORECASE)
_RUNNER = "swarmnode.envs.rewards.function_runner:FunctionRunner"


def supply(spec: str, store: BlobStore) -> tuple[Path, bytes, str | None]:
    """Records that this home may run a --reward file. Returns (path, hash, the text after its colon)."""
    if not (found := _SPEC.fullmatch(spec)):
        raise SwarmnodeError(f"--reward cannot be {spec!r}. Write FILE.py, or FILE.py:name@2,other@0.5.")
    return *pinned.supply(found[1], store), found[2]


def reward_file(spec: str, seconds: float, store: BlobStore) -> RewardFile:
    path, sha256, chosen = supply(spec, store)
    try:
        described = pinned.worker(_RUNNER, path, sha256).describe()
        weights = dict(map(_name_and_weight, chosen.split(",")) if chosen else described["weights"])
        if not weights:
            raise CallFailed("it has no function like f(prompts, completions, **columns)")
        if unknown := weights.keys() - described["names"]:
            raise CallFailed(f"it has no function {min(unknown)}")
        file = RewardFile(name=path.name[-128:], sha256=sha256, weights=weights, seconds=seconds)
    except CallFailed as failure:
        raise SwarmnodeError(f"Cannot use {spec}: {failure}. See docs/reward-functions.md.") from None
    except (ValidationError, ValueError):
        raise SwarmnodeError(
            f"Cannot use {spec}: name 32 functions at most, with weights like name@2."
        ) from None
    log.info("The reward is %s.", " + ".join(f"{weight:g} * {name}" for name, weight in weights.items()))
    return file


class RewardFunctions:
    def __init__(self, file: RewardFile, store: BlobStore) -> None:
        """Opens the file, which must have been named with --reward in this home. Raises Unusable."""
        self._file, self._warnings = file, RepeatedWarnings(log)
        self._worker = pinned.open_worker(_RUNNER, file.name, file.sha256, "--reward", store)

    def call(self, episodes: Sequence[Episode], columns: dict[str, JsonValue]) -> list[dict[str, float]]:
        """Each episode's weighted rewards, without the functions that return None. Raises CallFailed."""
        weights, prompt = self._file.weights, [one._asdict() for one in episodes[0].prompt.messages]
        given = list(weights), prompt, list(map(_as_messages, episodes)), columns
        by_function = self._worker.call("score", *given, seconds=self._file.seconds * len(episodes))
        found = [
            {
                name: weight * value
                for (name, weight), value in zip(weights.items(), values, strict=True)
                if value is not None
            }
            for values in zip(*by_function, strict=True)
        ]
        for name, reward in (item for rewards in found for item in rewards.items()):
            if as_reward(reward) is None:
                raise CallFailed(f"{name} times its weight is {reward:g}, and must be {REWARD_RANGE}")
        return found

    def all_scored(self, episodes: Sequence[Episode], columns: dict[str, JsonValue]) -> list[Episode]:
        """The group with its rewards. Warns and raises Unscorable if a call fails or an episode gets none."""
        try:
            if not all(rewards := self.call(episodes, columns)):
                raise CallFailed("every function returned None")
        except CallFailed as failure:
            self._warnings.warn(
                "%s gave no score, so the answer is left out: %r.", self._file.name, str(failure)
            )
            raise Unscorable(str(failure)) from None
        return [replace(episode, rewards=one) for episode, one in zip(episodes, rewards, strict=True)]

    def scored(self, episodes: Sequence[Episode], columns: dict[str, JsonValue]) -> list[Episode | None]:
        """Like `all_scored`, but an episode that cannot be scored by itself becomes None.

        The rest are then scored as a group without it, as a peer will score them.
        """

        def attempt(places: Sequence[int]) -> dict[int, Episode]:
            with suppress(Unscorable):
                return dict(
                    zip(places, self.all_scored([episodes[one] for one in places], columns), strict=True)
                )
            return {}

        everyone = range(len(episodes))
        if not (found := attempt(everyone)) and len(episodes) > 1:
            usable = [place for place in everyone if attempt([place])]
            found = attempt(usable) if 0 < len(usable) < len(episodes) else {}
        return list(map(found.get, everyone))


def _as_messages(episode: Episode) -> list[dict[str, JsonValue]]:
    """An episode's turns as TRL gives them: the model's messages, with its calls, and the tools' results."""
    messages: list[dict[str, JsonValue]] = []
    for turn in episode.turns:
        text = episode.prompt.opening + turn.text if episode.prompt.thinking else turn.text
        before, _, rest = text.rpartition(CALL)
        call = read_call(rest) if turn.observation else None
        messages.append({"role": "assistant", "content": before.rstrip() if call else text})
        if call:
            messages[-1]["tool_calls"] = [{"type": "function", "function": call._asdict()}]
        messages += [
            {"role": role, "name": call.name if call else "", "content": said}
            for role, said in turn.observation
        ]
    return messages


def _name_and_weight(text: str) -> tuple[str, float]:
    name, _, weight = text.partition("@")
    return name.strip(), float(weight or 1)
