"""Keeps what a home's base model replied, so that a repeated `eval` runs only the trained model.

Replies are kept, and not their scores: a reward function or a judge may have changed since.
"""

import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.files import read_as, write_record
from swarmnode.types import Prompt, Turn

if TYPE_CHECKING:
    from swarmnode.trainer.policy import ModelPolicy

log = logging.getLogger(__name__)

_MOST_CHARACTERS = 20 * 10**6


class _Record(BaseModel):
    # By a hash of the request: each turn's text, and whether it ended.
    batches: dict[str, list[list[tuple[str, bool]]]]


class BaseReplies:
    """A sampler that answers from `file` where it can. The policy's weights must stay as they are."""

    def __init__(self, policy: "ModelPolicy", file: Path) -> None:
        self._sampler, self._file, self._batches = policy.sampler, file, {}
        self.version, self.reused = policy.sampler.version, 0
        model, plan = policy.model, policy.model.plan
        files = sorted(
            (path.name, path.stat().st_size, path.stat().st_mtime_ns)
            for path in policy.source.folder.iterdir()
        )
        adapter = model.trainable_bytes() if model.adapter else b""
        self._model = (
            version("swarmnode-rl"),
            str(policy.source.folder),
            files,
            hashlib.sha256(adapter).digest(),
            plan.dtype,
            plan.packed,
            plan.bits,
        )
        self._chat = model.chat
        with suppress(SwarmnodeError, OSError):  # it is only a cache
            self._batches = (read_as(_Record, file) or _Record(batches={})).batches

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        request = (
            self._model,
            prompts,
            list(map(self._chat.prompt, prompts)),
            count,
            max_new_tokens,
            seed,
            greedy,
        )
        key = hashlib.sha256(ascii(request).encode()).hexdigest()
        if (groups := self._batches.pop(key, None)) is None:
            sampled = self._sampler.sample(prompts, count, max_new_tokens, seed, greedy)
            groups = [[(turn.text, turn.finished) for turn in turns] for turns in sampled]
        else:
            self.reused += len(prompts)
        self._batches[key] = groups
        return [[Turn(*turn) for turn in turns] for turns in groups]

    def save(self) -> None:
        """Writes the batches that were used last, as far as they fit."""
        kept, size = [], 0
        for key, groups in reversed(self._batches.items()):
            if (
                size := size + sum(len(text) + 40 for turns in groups for text, _ in turns)
            ) <= _MOST_CHARACTERS:
                kept.append((key, groups))
        try:
            write_record(self._file, {"batches": dict(reversed(kept))}, durable=False)
        except OSError as error:
            log.debug("The base model's replies were not kept: %s", error)
