"""Sampling from an OpenAI-compatible server, such as vLLM, llama.cpp or Ollama."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import openai
import trio

from swarmnode.errors import RepeatedWarnings, StepFailed, SwarmnodeError, first_line, innermost
from swarmnode.types import Message, Prompt, Turn

log = logging.getLogger(__name__)

_AT_ONCE = 4
_RETRIES = 3  # by the client, with backoff and Retry-After
_PASSING_TROUBLE = (408, 409, 425, 429, 502, 503, 504)
_WAIT_SECONDS = 2.0
_IDENTICAL_ROUNDS = 10


class _Unavailable(SwarmnodeError):
    """The server may answer later."""


class EndpointSampler:
    version = 0  # a server's weights are not ours to change

    def __init__(self, url: str, model: str | None, key: str | None) -> None:
        self.check_for_stop: Callable[[], None] = lambda: None
        self._url, self._key = url.rstrip("/").removesuffix("/chat/completions"), key
        if self._url.count("/") == 2:
            self._url += "/v1"
        self._takes_n = True  # several completions in one request; some servers refuse or ignore it
        self._identical_rounds, self._warnings = 0, RepeatedWarnings(log)
        self.model = model or trio.run(self._only_model)

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        """A server that is away is waited for, however long it takes. What it has answered is kept."""
        groups: list[list[Turn]] = [[] for _ in prompts]
        options = {"model": self.model, "max_tokens": max_new_tokens, "temperature": 0.0 if greedy else 1.0}
        limiter = trio.CapacityLimiter(_AT_ONCE)

        async def fill(client: openai.AsyncOpenAI, prompt: Prompt, group: list[Turn]) -> None:
            async with limiter:
                while len(group) < count:
                    try:
                        group += await self._complete(client, prompt, count - len(group), options)
                    except _Unavailable as error:
                        self._warnings.warn("%s Trying again until it does.", error.cause)
                        await trio.sleep(_WAIT_SECONDS)

        async def fill_all() -> None:
            async with self._client() as client, trio.open_nursery() as nursery:
                for prompt, group in zip(prompts, groups, strict=True):
                    nursery.start_soon(fill, client, prompt, group)
                while nursery.child_tasks:
                    self.check_for_stop()
                    await trio.sleep(0.02)

        try:
            trio.run(fill_all)
        except BaseExceptionGroup as errors:
            raise innermost(errors) from None
        identical = all(len(set(group)) == 1 for group in groups)
        self._identical_rounds = self._identical_rounds + 1 if identical else 0
        if self._identical_rounds == _IDENTICAL_ROUNDS:
            log.warning(
                "%s gives every question one answer, which teaches nothing. Turn its sampling on.", self._url
            )
        return groups

    async def _complete(
        self, client: openai.AsyncOpenAI, prompt: Prompt, count: int, options: dict[str, Any]
    ) -> list[Turn]:
        chat = list(prompt.messages)
        for turn in prompt.turns:
            chat += [Message("assistant", prompt.opening + turn.text), *turn.observation]
        several = {"n": count} if self._takes_n and count > 1 else {}
        body: dict[str, Any] = options | several | {"messages": [message._asdict() for message in chat]}
        try:
            reply = await client.chat.completions.create(**body)
            turns = [_as_turn(prompt, choice) for choice in reply.choices[:count]]
        except openai.APIError as error:
            failure = self._explained(error)
            if isinstance(failure, _Unavailable) or not several:
                raise failure from None
            self._takes_n = False
            return []
        except (TypeError, AttributeError, ValueError):
            turns = []
        if not turns:
            raise StepFailed(f"{self._url} sent no completion")
        return turns

    async def _only_model(self) -> str:
        try:
            async with self._client() as client:
                names = [str(entry.id) for entry in (await client.models.list()).data]
        except openai.APIError as error:
            raise self._explained(error) from None
        except (TypeError, AttributeError, ValueError):
            names = []
        if len(names) != 1:
            raise SwarmnodeError(
                f"{self._url} lists {', '.join(names[:20]) or 'no models'}. Name one with --model."
            )
        return names[0]

    def _client(self) -> openai.AsyncOpenAI:
        # Without a key, the client would send the user's OPENAI_API_KEY to this server.
        return openai.AsyncOpenAI(base_url=self._url, api_key=self._key or "none", max_retries=_RETRIES)

    def _explained(self, error: openai.APIError) -> SwarmnodeError:
        code = error.status_code if isinstance(error, openai.APIStatusError) else None
        if code is None or code in _PASSING_TROUBLE:
            cause = f"{self._url} did not answer ({f'status {code}' if code else first_line(error)})."
            return _Unavailable(cause, "Start the server, or check --endpoint.")
        if code in (401, 403):
            return SwarmnodeError(
                f"{self._url} refused the request (status {code}). Set SWARMNODE_ENDPOINT_KEY."
            )
        return SwarmnodeError(
            f"{self._url} answered with status {code} and {str(error.body)[:200]!r}.",
            "Check --endpoint and --model.",
        )


def _as_turn(prompt: Prompt, choice: Any) -> Turn:
    """Not every server lets a turn be opened for the model, so the text is made to follow the opening.

    The stop text is found here as well: servers remove it, and a closing tag is part of the answer.
    """
    text = (choice.message.content or "").encode(errors="replace").decode().lstrip()
    finished = choice.finish_reason == "stop"
    if prompt.opening:
        text = " " + text.removeprefix(prompt.opening).lstrip()
    if prompt.stop and prompt.stop in text:
        text, finished = text.partition(prompt.stop)[0] + prompt.stop, True
    return Turn(text, finished)
