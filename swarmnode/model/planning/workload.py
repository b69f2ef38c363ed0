"""What a model will be asked to do, for the memory plan."""

from pathlib import Path
from typing import NamedTuple, Self

from swarmnode.config.models import LoopSettings
from swarmnode.protocol.manifest import Manifest

OBSERVATION_TOKENS = 64
_TEMPLATE_TOKENS, _CHARACTERS_PER_TOKEN = 64, 3
_EPISODE_TOKENS = 1024  # few episodes use every token of every turn


def planned_tokens(per_turn: int, turns: int) -> int:
    """The most tokens that an episode is expected to add to its prompt."""
    return min(per_turn + (turns - 1) * (per_turn + OBSERVATION_TOKENS), max(2 * per_turn, _EPISODE_TOKENS))


class Workload(NamedTuple):
    completion: int  # the most completion tokens to plan for
    prompt: int = 256  # the most prompt tokens to plan for
    group_size: int = 8
    groups: int = 8
    rolls_back: bool = True  # whether held-out checks keep a copy of the best weights
    several_steps: bool = False  # whether a round takes several optimiser steps even with --updates 1
    saved_weights: Path | None = None  # weights that will be loaded, which the adapter must have room for
    trains: bool = True

    @classmethod
    def of(
        cls, settings: LoopSettings, manifest: Manifest | None, longest_question: int = 0, turns: int = 1
    ) -> Self:
        """The workload of these settings. `longest_question` is in characters: there is no tokenizer yet."""
        return cls(
            planned_tokens(settings.max_new_tokens or (manifest.max_new_tokens if manifest else 256), turns),
            max(256, _TEMPLATE_TOKENS + longest_question // _CHARACTERS_PER_TOKEN),
            settings.group_size,
            settings.questions(alone=True) or 1,
            settings.eval_every != 0,
        )
