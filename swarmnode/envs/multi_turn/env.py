"""The interface of a user's environment. docs/environments.md describes it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar


class Env(ABC):
    """One episode. Peers play it again to verify it, so it may depend only on the seed and the turns."""

    version: ClassVar[int] = 1
    max_turns: ClassVar[int] = 8
    answer_format: ClassVar[str] = "free"

    @abstractmethod
    def reset(self, seed: int) -> str | Sequence[Mapping[str, str]]:
        """The opening text, or chat messages that end with the user's."""

    @abstractmethod
    def step(self, text: str) -> tuple[str | None, float | Mapping[str, float], bool]:
        """The reply to the model's turn, that turn's reward, and whether the episode is over."""
