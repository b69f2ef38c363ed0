"""Sampling from an OpenAI-compatible server, such as vLLM, llama.cpp or Ollama."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from swarmnode.data.answers.markup import END_OF_THINKING
from swarmnode.data.tool_calls import in_text_form
from swarmnode.errors import RepeatedWarnings, StepFailed, SwarmnodeError
from swarmnode.servers.background import Background
from swarmnode.servers.client import AT_ONCE, ChatClient, ChatRequest
from swarmnode.servers.failures import Garbled, Refused, TooLong
from swarmnode.servers.replies import Reply
from swarmnode.storage.spend import Ledger
from swarmnode.types import Message, Prompt, Turn

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 600
_IDENTICAL_ROUNDS = 10
_MOST_REFUSALS = 20  # this many in a row mean that the server is at fault, not the prompts


class EndpointSampler:
    skips_because = "the server refused it, or found it too long"
    version = 0  # we never change a server's weights

    def __init__(self, url: str, model: str | None, key: str | None, ledger: Ledger | None = None) -> None:
        self.check_for_stop: Callable[[], None] = lambda: None
        self._client = ChatClient("endpoint", url, key, ledger or Ledger(), _TIMEOUT_SECONDS, waits=True)
        self._background = Background(AT_ONCE, self._while_waiting)
        self._pause = threading.Lock()
        self._refusals, self._identical_rounds, self._warnings = 0, 0, RepeatedWarnings(log)
        self.model = model or self._only_model()

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        """Samples turns, waiting as long as it takes if the server is down.

        A refused prompt gets no turns.
        """
        request, cancel = ChatRequest((), max_new_tokens, 0.0 if greedy else 1.0, count), threading.Event()
        try:
            jobs = [self._background.submit(partial(self._group, one, request, cancel)) for one in prompts]
            groups = [job.result() for job in jobs]
        finally:
            cancel.set()
        identical = all(len(set(group)) == 1 for group in groups)
        self._identical_rounds = self._identical_rounds + 1 if identical else 0
        if self._identical_rounds == _IDENTICAL_ROUNDS:
            log.warning(
                "%s gives every question one answer, which teaches nothing. Turn its sampling on.",
                self._client.server.url,
            )
        return groups

    def _while_waiting(self) -> None:
        with self._pause:  # the check does not return while the node is paused
            self.check_for_stop()

    def _group(self, prompt: Prompt, request: ChatRequest, cancel: threading.Event) -> list[Turn]:
        chat = list(prompt.messages)
        for turn in prompt.turns:
            chat += [Message("assistant", prompt.opening + turn.text), *turn.observation]
        request = replace(request, messages=in_text_form(chat, prompt.tools), thinking=prompt.thinking)
        replies: list[Reply] = []
        try:
            while missing := request.count - len(replies):
                with self._pause:  # a paused node buys nothing
                    rest = replace(request, count=missing)
                replies += self._client.complete(self.model, rest, cancel)
                self._refusals = 0
        except TooLong:
            return []
        except Refused as error:
            self._refusals += 1
            if self._refusals >= _MOST_REFUSALS:
                raise
            self._warnings.warn("%s That question is skipped.", error.cause)
            return []
        except Garbled as error:
            raise StepFailed(error.cause.removesuffix(".")) from None
        if not prompt.thinking and any(one.has_thought and not one.text for one in replies):
            self._warnings.warn(
                "%s thinks until it runs out of tokens, and this swarm leaves no room for thinking. "
                "Turn it off on the server, or raise --max-new-tokens.",
                self.model,
            )
        return [_as_turn(prompt, reply) for reply in replies]

    def _only_model(self) -> str:
        if len(names := self._client.models()) != 1:
            listed = ", ".join(names[:20]) or "no models"
            raise SwarmnodeError(f"{self._client.server.url} lists {listed}. Name one with --model.")
        return names[0]


def _as_turn(prompt: Prompt, reply: Reply) -> Turn:
    """Turns a server's reply into a turn.

    Not every server can continue the prompt's opening text, so the reply is trimmed to what follows that
    opening. The stop text is handled here too: servers remove it, but a closing tag is part of the answer.
    """
    thought, text, finished = reply.thinking, reply.text, reply.finished
    if prompt.thinking:
        return Turn(f"{thought}\n{END_OF_THINKING}\n\n{text}" if text else thought, finished)
    if prompt.opening.endswith("\n"):  # the opening of a code block, which may come after a few words
        text = text.partition(prompt.opening)[2] or text
    elif prompt.opening:
        text = " " + text.removeprefix(prompt.opening).lstrip()
    if prompt.stop and prompt.stop in text:
        text, finished = text.partition(prompt.stop)[0] + prompt.stop, True
    return Turn(text, finished)
