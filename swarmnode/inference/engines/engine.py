"""The interface of an engine, which generates tokens: our own decoding loops, or vLLM."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor


@dataclass(frozen=True)
class Request:
    """Asks for `count` completions of each prompt. Completions are numbered prompt by prompt."""

    prompts: Sequence[Sequence[int]]
    count: int
    max_new_tokens: int
    uniforms: Tensor | None  # random numbers as [completion, step]; None means greedy
    is_done: Callable[[int, Sequence[int]], bool]  # given a completion's number and its tokens so far
    stops: Sequence[str | None] = ()  # each prompt's stop text, for an engine that cannot call `is_done`
    prepack: bool = False  # whether to keep a second copy of the weights, packed for speed
    check_for_stop: Callable[[], None] = lambda: None  # for steps that do not run the model's hooks
    weight_changes: int = 0  # if it differs from the last request's, copied weights are stale
    rows: int | None = None  # the most completions at once, for continuous batching
    slots: int | None = None  # the most tokens in the cache, for continuous batching


class Awaited(NamedTuple):
    """Tokens that are ready when the future is done. An engine that cannot wait ends the episode instead."""

    future: Future[Any]
    tokens: Callable[[], Sequence[int]]


@dataclass(frozen=True)
class Conversations:
    """Asks for `counts[i]` episodes of prompt i, which keep their cache between turns."""

    prompts: Sequence[Sequence[int]]
    counts: Sequence[int]
    room: int  # the most tokens that an episode adds to its prompt
    uniforms: Tensor | None  # [episode, draw]
    # Called with an episode's number, its new token and that token's log-probability. Returns the tokens to
    # read next, or no tokens to end the episode.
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
