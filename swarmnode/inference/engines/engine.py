"""The interface of an engine, which generates tokens: a built-in one, or vLLM."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor


class Limits(NamedTuple):
    """What the memory plan allows the fast path's generation loop."""

    rows: int = 2**31  # completions at once
    slots: int | None = None  # tokens in the cache
    prompt_tokens: int = 2**31  # read in one pass, unless a single prompt has more


@dataclass(frozen=True)
class Request:
    """Asks for `count` completions of each prompt. Completions are numbered prompt by prompt."""

    prompts: Sequence[Sequence[int]]
    count: int
    max_new_tokens: int
    uniforms: Tensor | None  # random numbers as [completion, step]; None means greedy
    is_done: Callable[[int, Sequence[int]], bool]  # given a completion's number and its tokens so far
    stops: Sequence[str | None] = ()  # each prompt's stop text, for an engine that cannot call `is_done`
    check_for_stop: Callable[[], None] = lambda: None  # for steps that do not run the model's hooks
    weight_changes: int = 0  # if it differs from the last request's, copied weights and cached keys are stale
    limits: Limits = field(default_factory=Limits)
    temperature: float = 1.0  # only the built-in engines follow it


class Awaited(NamedTuple):
    """Tokens that are ready when the future is done."""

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
    check_for_stop: Callable[[], None] = lambda: None  # this field and the rest are as in a `Request`
    weight_changes: int = 0
    limits: Limits = field(default_factory=Limits)
    temperature: float = 1.0


@dataclass
class Generation:
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class Engine(Protocol):
    def generate(self, request: Request) -> list[Generation]: ...
