"""What the two ways of running a model have in common."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor


@dataclass(frozen=True)
class Row:
    """A prompt and one completion of it."""

    prompt: tuple[int, ...]
    completion: tuple[int, ...]

    @property
    def inputs(self) -> tuple[int, ...]:
        """The last token is only ever predicted."""
        return self.prompt + self.completion[:-1]


@dataclass
class Generation:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    """`count` completions of each prompt, numbered prompt by prompt."""

    prompts: Sequence[Sequence[int]]
    count: int
    max_new_tokens: int
    uniforms: Tensor | None  # [completion, step]; None asks for the likeliest tokens
    is_done: Callable[[int, Sequence[int]], bool]  # given a completion's number and its tokens so far
    stops: Sequence[str | None] = ()  # each prompt's stop text, for a sampler that cannot call `is_done`
    prepack: bool = False  # whether a second copy of the weights is affordable, and would pay
    check_for_stop: Callable[[], None] = lambda: None  # for steps that do not run the model's hooks


class Path(Protocol):
    def active(self) -> AbstractContextManager[None]:
        """Must be held around the other calls, and around the backward pass."""

    def sample(self, request: Request) -> list[Generation]: ...

    def logprobs(self, rows: Sequence[Row]) -> Tensor:
        """Of every completion token, row after row."""

    def cost(self, rows: Sequence[Row]) -> int:
        """How many token positions `logprobs` would compute."""
