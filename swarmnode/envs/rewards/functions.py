"""Reward functions written for TRL. A manifest pins their file's hash, and each member supplies the file."""

import logging
import re
from pathlib import Path
from typing import Any

from pydantic import JsonValue, ValidationError

from swarmnode.envs.python import pinned
from swarmnode.envs.python.reward_values import REWARD_RANGE, as_reward
from swarmnode.envs.python.worker import CallFailed
from swarmnode.errors import RepeatedWarnings, SwarmnodeError, Unscorable
from swarmnode.protocol.manifest import RewardFile
from swarmnode.storage.blobs import BlobStore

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

    def call(self, prompt: Any, text: str, columns: dict[str, JsonValue]) -> dict[str, float]:
        """Each function's weighted reward. A function that returns None is left out. Raises CallFailed."""
        weights = self._file.weights
        values = self._worker.call("score", list(weights), prompt, text, columns, seconds=self._file.seconds)
        rewards = {
            name: weight * value
            for (name, weight), value in zip(weights.items(), values, strict=True)
            if value is not None
        }
        for name, reward in rewards.items():
            if as_reward(reward) is None:
                raise CallFailed(f"{name} times its weight is {reward:g}, and must be {REWARD_RANGE}")
        return rewards

    def rewards(self, prompt: Any, text: str, columns: dict[str, JsonValue]) -> dict[str, float]:
        """Like `call`, but warns and raises Unscorable on a failure, or if no function applies."""
        try:
            if rewards := self.call(prompt, text, columns):
                return rewards
            raise CallFailed("every function returned None")
        except CallFailed as failure:
            self._warnings.warn(
                "%s gave no score, so the answer is left out: %r.", self._file.name, str(failure)
            )
            raise Unscorable(str(failure)) from None


def _name_and_weight(text: str) -> tuple[str, float]:
    name, _, weight = text.partition("@")
    return name.strip(), float(weight or 1)
