"""Learns which optional request fields a server refuses.

A refused request is sent again with one field fewer, until it works. If the server's error named the field,
the field is never sent again. If the field was only a guess, the refusal may have been temporary, so after
the k-th such guess the field is left out of 2^(k-1) - 1 requests and then tried again. That is worth doing:
without `n`, the prompt is paid for once for each completion.
"""

import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from swarmnode.servers.failures import ServerError


@dataclass(frozen=True)
class Option:
    field: str
    error_pattern: str  # matches an error message that names this option
    may_guess: bool = True  # whether the option may be dropped when an error names no option


# Where two options set one field, the first that is not refused is sent.
REPLY_COUNT = Option(
    "n", r"""(?:^|[\s'"`])n(?:$|[\s'"`=:])|\bn_cmpl|one (?:completion )?choice|multiple candidates"""
)
TEMPERATURE = Option("temperature", "temperature", may_guess=False)
THINKING_SWITCH = Option("chat_template_kwargs", "chat_template_kwargs|enable_thinking")  # vLLM, llama.cpp
NO_EFFORT = Option("reasoning_effort", r"reasoning[_. ]?effort|think value|'none'")  # Ollama, OpenAI
LOW_EFFORT = Option("reasoning_effort", r"reasoning[_. ]?effort|think value")  # if "none" is refused
_OF_A_SCHEMA = r"response_format|json_schema|schema|grammar|structured"
SCHEMA = Option("response_format", _OF_A_SCHEMA)
LOOSE_SCHEMA = Option("response_format", f"{_OF_A_SCHEMA}|json")  # if a limit on a text's length is refused
# OpenAI's newer models take only max_completion_tokens, which older servers ignore.
MAX_TOKENS = Option("max_tokens", "max_completion_tokens", may_guess=False)


@dataclass
class Attempt:
    """The options of one request, minus the options that were dropped after refusals."""

    options: dict[Option, Any]
    named: list[Option] = field(default_factory=list)  # dropped because an error named them
    guessed: Option | None = None  # the last option that was dropped on a guess

    def fields(self, max_tokens: int) -> dict[str, Any]:
        fields = {option.field: value for option, value in reversed(self.options.items())}
        return fields if MAX_TOKENS in self.options else fields | {"max_completion_tokens": max_tokens}

    def sent(self) -> list[Option]:
        """The options that go into the request: for each field, the first option that sets it."""
        return list({option.field: option for option in reversed(self.options)}.values())[::-1]

    def drop_one(self, error: ServerError, may_guess: bool) -> bool:
        """Drops the option that `error` names, or else a guessed option. False if none can be dropped."""
        named = [one for one in self.sent() if re.search(one.error_pattern, error.said, re.IGNORECASE)]
        suspects = named or [one for one in self.sent() if one.may_guess and may_guess]
        if not suspects:
            return False
        del self.options[suspects[0]]
        if len(named) == 1:
            self.named.append(suspects[0])
        else:
            self.guessed = suspects[0]
        return True


class Dialect:
    def __init__(self) -> None:
        self._refused = set[Option]()
        self._guesses, self._requests_to_skip = Counter[Option](), Counter[Option]()
        self._lock = threading.Lock()

    def attempt(self, wanted: dict[Option, Any]) -> Attempt:
        with self._lock:
            left_out = self._refused | self._requests_to_skip.keys()
            self._requests_to_skip -= Counter(wanted.keys())
        return Attempt({option: value for option, value in wanted.items() if option not in left_out})

    def worked(self, attempt: Attempt) -> None:
        with self._lock:
            self._refused.update(attempt.named)
            for option in attempt.sent():
                del self._guesses[option], self._requests_to_skip[option]
            if option_guessed := attempt.guessed:
                self._requests_to_skip |= Counter({option_guessed: 2 ** self._guesses[option_guessed] - 1})
                self._guesses[option_guessed] += 1
