"""Chat completions from an OpenAI-compatible server, with retries, and within the home's token budget."""

import logging
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from swarmnode.config.user_input import server_url
from swarmnode.errors import RepeatedWarnings
from swarmnode.servers import dialect
from swarmnode.servers.failures import (
    Garbled,
    Refused,
    ServerError,
    TimedOut,
    TooLong,
    Unavailable,
    key_variable,
)
from swarmnode.servers.replies import Reply, as_utf8, estimate_tokens, read_replies, usage_of
from swarmnode.storage.spend import BudgetSpent, Ledger, Server, ServerRole, Usage
from swarmnode.types import Message

if TYPE_CHECKING:
    from swarmnode.servers.connection import Connection

log = logging.getLogger(__name__)

AT_ONCE = 4  # how many requests each caller of a client keeps in flight
_TRIES = 4
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 8.0  # in seconds; each wait is twice the last
_TEMPLATE_TOKENS = 16  # allowed for the chat template's text around each message


class Cancelled(Exception):
    """The caller no longer wants the reply."""


@dataclass(frozen=True)
class ChatRequest:
    messages: Sequence[Message]
    max_tokens: int
    temperature: float = 1.0
    count: int = 1
    thinking: bool = False
    fields: Mapping[str, Mapping[str, Any]] | None = None  # for structured output: each field's JSON schema


def _response_format(fields: Mapping[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {"type": "json_schema", "json_schema": {"name": "reply", "strict": True, "schema": schema}}


class ChatClient:
    """A client for one server. Any number of threads may share it."""

    def __init__(
        self, role: ServerRole, url: str, key: str | None, ledger: Ledger, timeout: float, waits: bool
    ) -> None:
        """With `waits`, an unavailable server is retried until it answers; otherwise only a few times."""
        self._key, self._ledger, self._timeout, self._waits = (key or "").strip(), ledger, timeout, waits
        self.server = Server(role=role, url=server_url(url), has_key=bool(self._key))
        self._dialect, self._warnings = dialect.Dialect(), RepeatedWarnings(log)
        self._model_thinks = False

    def models(self) -> list[str]:
        """The names of the models that the server lists. Raises ServerError."""
        try:
            listed = self._connection.request("/models")
            return [str(one["id"]) for one in (listed if isinstance(listed, list) else listed["data"])]
        except (Garbled, KeyError, TypeError):
            return []

    def complete(self, model: str, request: ChatRequest, cancel: threading.Event) -> list[Reply]:
        """From 1 to `request.count` replies. Raises ServerError, BudgetSpent or Cancelled."""
        was_known_to_think = self._model_thinks
        replies = self._complete(model, request, cancel)
        if any(one.has_thought for one in replies):
            self._model_thinks = True
            if not (request.thinking or was_known_to_think):
                # Unwanted thinking used up the tokens of the unfinished replies, so drop those replies.
                # Later requests switch thinking off.
                return [one for one in replies if one.finished] or self._complete(model, request, cancel)
        return replies

    def _complete(self, model: str, request: ChatRequest, cancel: threading.Event) -> list[Reply]:
        attempt, failures, answers_plain_requests = self._dialect.attempt(self._options(request)), 0, False
        while True:
            try:
                replies = self._send_and_charge(model, request, attempt, cancel)
            except BudgetSpent:
                if attempt.options.pop(dialect.REPLY_COUNT, None) is None:  # a single reply may still fit
                    raise
            except TooLong:
                raise
            except Refused as error:
                if error.status is None or not attempt.drop_one(error, may_guess=True):
                    raise
            except (Unavailable, Garbled) as error:
                # Status 500 is an outage, unless it names an option or the server answers other requests.
                if error.status == 500 and attempt.drop_one(error, may_guess=answers_plain_requests):
                    continue
                if error.status == 500 and answers_plain_requests:
                    raise Refused(error.cause, error.fix) from None
                failures += 1
                self._wait_or_give_up(error, failures, cancel)
                if error.status == 500 and failures % (2 * _TRIES) == 0:
                    answers_plain_requests = self._answers_a_plain_request(model, cancel)
            else:
                self._dialect.worked(attempt)
                return replies

    def _options(self, request: ChatRequest) -> dict[dialect.Option, Any]:
        """The request's options, in the order in which to drop them if the server refuses the request.

        The thinking options are sent only if thinking is wanted, or the model has been seen to think.
        """
        options: dict[dialect.Option, Any] = {}
        if fields := request.fields:
            loose = {
                name: {key: value for key, value in one.items() if key != "maxLength"}
                for name, one in fields.items()
            }
            options |= {
                dialect.SCHEMA: _response_format(fields),
                dialect.LOOSE_SCHEMA: _response_format(loose),
            }
        if request.thinking or self._model_thinks:
            options[dialect.THINKING_SWITCH] = {"enable_thinking": request.thinking}
        if self._model_thinks and not request.thinking:
            options |= {dialect.NO_EFFORT: "none", dialect.LOW_EFFORT: "low"}
        if request.count > 1:
            options[dialect.REPLY_COUNT] = request.count
        return options | {dialect.TEMPERATURE: request.temperature, dialect.MAX_TOKENS: request.max_tokens}

    def _wait_or_give_up(self, error: ServerError, failures: int, cancel: threading.Event) -> None:
        if failures >= _TRIES or isinstance(error, TimedOut):
            if not (self._waits and isinstance(error, Unavailable)):
                raise error
            self._ledger.report_trouble(self.server.role, str(error))
            self._warnings.warn("%s Trying again until it answers.", error.cause)
        cancel.wait(error.retry_after or min(_FIRST_WAIT * 2 ** min(failures - 1, 10), _LONGEST_WAIT))

    def _answers_a_plain_request(self, model: str, cancel: threading.Event) -> bool:
        request = ChatRequest([Message("user", "Say OK.")], max_tokens=16)
        try:
            self._send_and_charge(
                model, request, self._dialect.attempt({dialect.MAX_TOKENS: request.max_tokens}), cancel
            )
        except ServerError:
            return False
        return True

    def _send_and_charge(
        self, model: str, request: ChatRequest, attempt: dialect.Attempt, cancel: threading.Event
    ) -> list[Reply]:
        """Sends one request, and charges its tokens to the ledger whether it succeeds or fails."""
        connection, fields = self._connection, attempt.fields(request.max_tokens)
        request = replace(request, count=fields.get("n", 1))
        texts = [message.content for message in request.messages]
        prompt_tokens = estimate_tokens(texts) + _TEMPLATE_TOKENS * len(texts)
        max_cost = prompt_tokens + request.count * request.max_tokens
        ticket = self._reserve(max_cost, cancel)
        body, replies, may_be_billed = None, [], True
        try:
            messages = [{"role": role, "content": as_utf8(text)} for role, text in request.messages]
            body = connection.request("/chat/completions", {"model": model, "messages": messages, **fields})
            replies = read_replies(self.server, body, request.max_tokens, connection.without_key)
        except ServerError as error:
            may_be_billed = error.may_be_billed
            raise
        finally:
            usage = usage_of(body, replies, prompt_tokens, request.max_tokens)
            if may_be_billed and not usage.requests:
                usage = Usage(requests=1, unconfirmed_tokens=max_cost)
            self._ledger.settle(ticket, self.server, usage, answered=bool(replies))
        return replies[: request.count]

    def _reserve(self, tokens: int, cancel: threading.Event) -> str:
        while not cancel.is_set():
            if ticket := self._ledger.reserve(self.server, tokens):
                return ticket
            cancel.wait(0.1)
        raise Cancelled

    @cached_property
    def _connection(self) -> "Connection":
        from swarmnode.servers.connection import Connection

        if not (self._key.isascii() and self._key.isprintable()):
            raise ServerError(
                f"The {self.server.role}'s key holds a non-ASCII or unprintable character.",
                f"Copy it into {key_variable(self.server)} again.",
            )
        return Connection(self.server, self._key, self._timeout)
