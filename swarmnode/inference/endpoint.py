"""Sampling from an OpenAI-compatible server, such as vLLM, llama.cpp or Ollama."""

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

import openai
import trio

from swarmnode.config.user_input import server_url
from swarmnode.data.markup import END_OF_THINKING, THINK
from swarmnode.envs.tools.calls import in_text_form
from swarmnode.errors import RepeatedWarnings, StepFailed, SwarmnodeError, first_line, innermost
from swarmnode.types import Message, Prompt, Turn

log = logging.getLogger(__name__)

_AT_ONCE = 4
_RETRIES = 3  # by the client, with backoff and Retry-After
_PASSING_TROUBLE = (408, 409, 425, 429, 502, 503, 504)
_WAIT_SECONDS = 2.0
_IDENTICAL_ROUNDS = 10
_MOST_REFUSALS = 20  # in a row: by then the fault is not in the questions
_NEWER_LIMIT = "max_completion_tokens"
_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window)|maximum model length|(?:prompt|input) is too long", re.IGNORECASE
)


class _Unavailable(SwarmnodeError):
    """The server may answer later."""


class _TooLong(SwarmnodeError):
    """The prompt does not fit the server's model."""


class _Refused(SwarmnodeError):
    """The server would not take this request, and may take others."""


class EndpointSampler:
    skips_because = "the server refused it, or found it too long"
    version = 0  # a server's weights are not ours to change

    def __init__(self, url: str, model: str | None, key: str | None) -> None:
        self.check_for_stop: Callable[[], None] = lambda: None
        self._url, self._key = server_url(url), key
        self._takes_n = True  # several completions in one request; some servers refuse or ignore it
        self._has_thought, self._refusals = False, 0
        self.trouble = ""  # while the server is away
        self._limit_key = "max_tokens"  # OpenAI's newer models take only another
        self._takes_thinking = True  # vLLM's and llama.cpp's switch for it, which others may refuse
        self._identical_rounds, self._warnings = 0, RepeatedWarnings(log)
        self.model = model or trio.run(self._only_model)

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        """A server that is away is waited for, however long it takes. What it has answered is kept."""
        groups: list[list[Turn]] = [[] for _ in prompts]
        options = {"model": self.model, "temperature": 0.0 if greedy else 1.0}
        limiter = trio.CapacityLimiter(_AT_ONCE)

        async def fill(client: openai.AsyncOpenAI, prompt: Prompt, group: list[Turn]) -> None:
            async with limiter:
                while len(group) < count:
                    try:
                        limited = options | {self._limit_key: max_new_tokens}
                        group += await self._complete(client, prompt, count - len(group), limited)
                    except _Refused as error:
                        self._refusals += 1
                        if self._refusals >= _MOST_REFUSALS:
                            raise
                        self._warnings.warn("%s That question is skipped.", error.cause)
                        group.clear()
                        return
                    except _TooLong:
                        group.clear()
                        return
                    except _Unavailable as error:
                        self.trouble = str(error)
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
        chat = in_text_form(chat, prompt.tools)
        several = {"n": count} if self._takes_n and count > 1 else {}
        body: dict[str, Any] = options | several | {"messages": [message._asdict() for message in chat]}
        if switches := self._takes_thinking and (prompt.thinking or self._has_thought):
            body["extra_body"] = {"chat_template_kwargs": {"enable_thinking": prompt.thinking}}
        try:
            reply = await client.chat.completions.create(**body)
            said = [
                (*_thinking_and_reply(choice.message), choice.finish_reason)
                for choice in reply.choices[:count]
            ]
        except openai.APIError as error:
            if (
                "max_tokens" in body
                and _NEWER_LIMIT in str(error.body)
                and not _TOO_LONG.search(str(error.body))
            ):
                self._limit_key = _NEWER_LIMIT
                return []
            failure = self._explained(error)
            if isinstance(failure, _Unavailable | _TooLong) or not (several or switches):
                raise failure from None
            if several:
                self._takes_n = False
            else:
                self._takes_thinking = False
            return []
        except (TypeError, AttributeError, ValueError):
            said = []
        if not said:
            raise StepFailed(f"{self._url} sent no completion")
        self._refusals, self.trouble = 0, ""
        if not prompt.thinking and any(thought for thought, _, _ in said):
            self._has_thought = True
            if self._takes_thinking and not switches:
                return []  # they are asked for again, with thinking off
            if not all(text for _, text, _ in said):
                self._warnings.warn(
                    "%s thinks until it runs out of tokens, and this swarm leaves no room for thinking. "
                    "Turn it off on the server, or raise --max-new-tokens.",
                    self.model,
                )
        return [_as_turn(prompt, thought, text, reason == "stop") for thought, text, reason in said]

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
        if code in (400, 413) and _TOO_LONG.search(str(error.body)):
            return _TooLong()
        if code in (401, 403):
            return SwarmnodeError(
                f"{self._url} refused the request (status {code}). Set SWARMNODE_ENDPOINT_KEY."
            )
        return (SwarmnodeError if code == 404 else _Refused)(
            f"{self._url} answered with status {code} and {str(error.body)[:200]!r}.",
            "Check --endpoint and --model.",
        )


def _thinking_and_reply(message: Any) -> tuple[str, str]:
    """Servers return the thinking in a field of its own, or in tags before the reply."""
    text = (message.content or "").encode(errors="replace").decode().lstrip()
    thought = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None) or ""
    if text.startswith(THINK) or END_OF_THINKING in text:
        thought, _, text = text.removeprefix(THINK).partition(END_OF_THINKING)
    return thought.encode(errors="replace").decode().strip(), text.lstrip()


def _as_turn(prompt: Prompt, thought: str, text: str, finished: bool) -> Turn:
    """Not every server lets a turn be opened for the model, so the text is made to follow the opening.

    The stop text is found here as well: servers remove it, and a closing tag is part of the answer.
    """
    if prompt.thinking:
        return Turn(f"{thought}\n{END_OF_THINKING}\n\n{text}" if text else thought, finished)
    if prompt.opening.endswith("\n"):  # that of a code block, which a few words may precede
        text = text.partition(prompt.opening)[2] or text
    elif prompt.opening:
        text = " " + text.removeprefix(prompt.opening).lstrip()
    if prompt.stop and prompt.stop in text:
        text, finished = text.partition(prompt.stop)[0] + prompt.stop, True
    return Turn(text, finished)
