"""The interface of whatever generates tokens: our own decoding loops, or vLLM."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor


@dataclass(frozen=True)
class Request:
    """`count` completions of each prompt, numbered prompt by prompt."""

    prompts: Sequence[Sequence[int]]
    count: int
    max_new_tokens: int
    uniforms: Tensor | None  # [completion, step]; None asks for the likeliest tokens
    is_done: Callable[[int, Sequence[int]], bool]  # given a completion's number and its tokens so far
    stops: Sequence[str | None] = ()  # each prompt's stop text, for an engine that cannot call `is_done`
    prepack: bool = False  # whether a second copy of the weights is affordable, and would pay
    check_for_stop: Callable[[], None] = lambda: None  # for steps that do not run the model's hooks
    weight_changes: int = 0  # when it differs from the last request's, a copy of the weights is stale
    rows: int | None = None  # for continuous batching: the most completions under way at once,
    slots: int | None = None  # and the most tokens in the cache


class Awaited(NamedTuple):
    """Tokens that are known once the future is done. An engine that cannot wait for them ends the episode."""

    future: Future[Any]
    tokens: Callable[[], Sequence[int]]


@dataclass(frozen=True)
class Conversations:
    """`counts[i]` episodes of prompt i, numbered prompt by prompt, that keep their cache between turns."""

    prompts: Sequence[Sequence[int]]
    counts: Sequence[int]
    room: int  # the most tokens that one adds to its prompt
    uniforms: Tensor | None  # [episode, draw]
    # Given an episode's number, its new token and the log-probability: the tokens to read, or none to end.
    after: Callable[[int, int, float], Sequence[int] | Awaited]
    prepack: bool = False
    rows: int | None = None  # as in a `Request`
    slots: int | None = None
    check_for_stop: Callable[[], None] = lambda: None


@dataclass
class Generation:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class Engine(Protocol):
    def generate(self, request: Request) -> list[Generation]: ...
