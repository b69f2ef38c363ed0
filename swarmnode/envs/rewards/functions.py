"""Reward functions written for TRL. A manifest pins their file's hash, and each member supplies the file."""

import logging
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from swarmnode.config.user_input import existing_file
from swarmnode.data.rows import Unusable
from swarmnode.envs.python.worker import CallFailed, Worker, shared_worker
from swarmnode.envs.rewards import function_runner
from swarmnode.errors import RepeatedWarnings, SwarmnodeError, Unscorable
from swarmnode.protocol.manifest import RewardFile
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.files import write_atomically

log = logging.getLogger(__name__)

_SPEC = re.compile(r"(.+\.py)(?::(.+))?", re.IGNORECASE)
_FILE_NAME = re.compile(r"\w[\w.-]*\.py", re.IGNORECASE)
_MEMORY_BYTES = 4 * 2**30  # such files often import torch


def supply(spec: str, store: BlobStore) -> tuple[Path, str | None]:
    """Lets this home run the file that the user named. Returns it, and what followed its name."""
    if not (found := _SPEC.fullmatch(spec)):
        raise SwarmnodeError(f"--reward cannot be {spec!r}. Write FILE.py, or FILE.py:name@2,other@0.5.")
    path = existing_file(found[1]).resolve()
    store.folder.mkdir(parents=True, exist_ok=True)
    write_atomically(_note_file(store, function_runner.source_hash(path)), bytes(path))
    return path, found[2]


def reward_file(spec: str, seconds: float, store: BlobStore) -> RewardFile:
    path, chosen = supply(spec, store)
    sha256 = function_runner.source_hash(path)
    try:
        described = _worker(path, sha256).describe()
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
        """Raises Unusable. Only a file that was named with --reward in this home is ever loaded."""
        self._file, self._warnings = file, RepeatedWarnings(log)
        # The name is a stranger's, and goes into a command that the user may paste.
        name = file.name if _FILE_NAME.fullmatch(file.name) else "rewards.py"
        advice = f"get the swarm's version of {name} from the organiser, read it, and add `--reward {name}`"
        try:
            self._worker = _worker(Path(_note_file(store, file.sha256).read_text()), file.sha256)
            self._worker.describe()
        except OSError:
            raise Unusable(advice) from None
        except CallFailed as failure:
            raise Unusable(f"its reward functions do not load ({failure}), so {advice}") from None

    def call(self, prompt: Any, text: str, columns: dict[str, Any]) -> dict[str, float]:
        """Each function's weighted reward, but for those that return None. Raises CallFailed."""
        weights = self._file.weights
        values = self._worker.call("score", list(weights), prompt, text, columns, seconds=self._file.seconds)
        return {
            name: weight * value
            for (name, weight), value in zip(weights.items(), values, strict=True)
            if value is not None
        }

    def rewards(self, prompt: Any, text: str, columns: dict[str, Any]) -> dict[str, float]:
        """Raises Unscorable."""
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


def _note_file(store: BlobStore, sha256: bytes) -> Path:
    return store.folder / f"reward-{sha256.hex()}.path"


def _worker(path: Path, sha256: bytes) -> Worker:
    runner = f"{function_runner.__name__}:FunctionRunner"
    return shared_worker(_MEMORY_BYTES, runner=runner, path=str(path), sha256=sha256.hex())
