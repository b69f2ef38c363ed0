"""Reads a chat completion, in the variants that real servers send."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from swarmnode.data.answers.markup import END_OF_THINKING, THINK
from swarmnode.servers.failures import Garbled, Refused, check_flags, failure_for, the
from swarmnode.storage.spend import Server, Usage

# Values of `finish_reason`. A normal end has many spellings (stop, eos, eos_token, end_turn, end), so any
# value that is not listed here counts as a normal end.
_CUT_OFF = ("length", "max_tokens", "max_output_tokens", "model_length", "tool_calls")
_FILTERED = ("content_filter", "safety", "recitation", "refusal")
_FAILED = ("error", "abort", "insufficient_system_resource")
_BYTES_PER_TOKEN = 3  # English takes about 4, so estimates lean high
_MAX_BYTES_PER_TOKEN = 8
_BAD_GATEWAY = 502


@dataclass(frozen=True)
class Reply:
    text: str
    thinking: str
    finished: bool  # false if the token limit cut it off
    has_thought: bool  # also true where the server hides the thinking


def as_utf8(text: str) -> str:
    """Replaces unpaired surrogates, which JSON text can hold but UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()


def estimate_tokens(texts: Iterable[str]) -> int:
    return sum(math.ceil(len(text.encode(errors="replace")) / _BYTES_PER_TOKEN) for text in texts)


def read_replies(server: Server, body: Any, max_tokens: int, redact: Callable[[Any], Any]) -> list[Reply]:
    """The usable replies in `body`, at least one. Raises ServerError, also for an error with status 200."""
    try:
        choices = [] if body.get("error") else body["choices"]
        failed = [one for one in choices if one.get("error") or _finish_reason(one) in _FAILED]
        usable = [one for one in choices if one not in failed and _finish_reason(one) not in _FILTERED]
        usage = _as_dict(body.get("usage"))
        thought = bool(_as_dict(usage.get("completion_tokens_details")).get("reasoning_tokens"))
        at_limit = (_count(usage, "completion_tokens") or 0) >= max_tokens * len(choices)
        replies = [_reply(one, thought, at_limit) for one in usable]
    except (AttributeError, KeyError, TypeError):
        choices, failed, replies = [], [], []
    if replies:
        return replies
    error = _as_dict(body).get("error") or (failed and (failed[0].get("error") or _finish_reason(failed[0])))
    if error:
        code = str(_as_dict(error).get("code"))
        status = int(code) if len(code) == 3 and code.isdecimal() and code >= "400" else _BAD_GATEWAY
        raise failure_for(server, status, redact(error))
    if choices:
        raise Refused(
            f"{the(server)} withheld its reply ({_finish_reason(choices[0])}).", check_flags(server)
        )
    raise Garbled(f"{the(server)} sent no completion.", check_flags(server))


def usage_of(body: Any, replies: Sequence[Reply], prompt_estimate: int, max_tokens: int) -> Usage:
    """The tokens that a request used: the server's count, or an estimate if that is absent or implausible."""
    usage = _as_dict(_as_dict(body).get("usage"))
    prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    if prompt and completion is not None:  # some servers always report 0
        # Some services bill hidden thinking, and show it only in the total.
        completion = max(completion, (_count(usage, "total_tokens") or 0) - prompt)
        # llama.cpp counts only the first of several replies. A count that is too low for the text shows that.
        least = _estimate_completion_tokens(replies, max_tokens, _MAX_BYTES_PER_TOKEN)
        if not (len(replies) > 1 and completion <= max_tokens and completion < least):
            return Usage(requests=1, prompt_tokens=prompt, completion_tokens=completion)
    if not replies:
        return Usage()
    return Usage(
        requests=1,
        prompt_tokens=prompt or prompt_estimate,
        completion_tokens=_estimate_completion_tokens(replies, max_tokens, _BYTES_PER_TOKEN),
        estimated_requests=1,
    )


def _estimate_completion_tokens(replies: Sequence[Reply], max_tokens: int, bytes_per_token: int) -> int:
    return sum(
        min(math.ceil(len((one.thinking + one.text).encode()) / bytes_per_token), max_tokens)
        if one.finished
        else max_tokens
        for one in replies
    )


def _reply(choice: Any, has_thought: bool, at_limit: bool) -> Reply:
    """Splits a choice into thinking and text. Thinking may be in a field, in content parts, or in tags."""
    message, reason = choice["message"], _finish_reason(choice)
    content = message.get("content")
    text = _text(content).lstrip()
    parts = [part.get("thinking") for part in content] if isinstance(content, list) else []
    thinking = "".join(map(_text, [message.get("reasoning_content") or message.get("reasoning"), *parts]))
    if text.startswith(THINK) or END_OF_THINKING in text:
        thinking, _, text = text.removeprefix(THINK).partition(END_OF_THINKING)
    finished = reason not in _CUT_OFF if reason else not at_limit
    has_thought = has_thought or bool(thinking.strip()) or not (text or finished)
    return Reply(text.lstrip(), thinking.strip(), finished, has_thought)


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content)
    return "" if content is None else as_utf8(content)


def _finish_reason(choice: Any) -> str:
    return str(choice.get("finish_reason") or "").lower()


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _count(usage: dict[str, object], name: str) -> int | None:
    value = usage.get(name)
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None
