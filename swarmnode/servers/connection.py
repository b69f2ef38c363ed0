"""One HTTP request to a server, through the `openai` library. Importing that library takes about a second."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import openai

from swarmnode.errors import first_line
from swarmnode.servers.failures import (
    Garbled,
    TimedOut,
    Unavailable,
    check_flags,
    failure_for,
    start_advice,
    the,
)
from swarmnode.storage.spend import Server

_CONNECT_SECONDS = 10.0
_LONGEST_RETRY_AFTER = 600.0
_SHORTEST_SECRET = 8  # local servers are given keys like "none", which are also ordinary words


class _OpenAI(openai.OpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Keeps OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS from any server but OpenAI's."""
        if (self.base_url.scheme, self.base_url.host) == ("https", "api.openai.com"):
            return super().default_headers
        plain = {"Accept": "application/json", "Content-Type": "application/json"}
        return {**plain, "User-Agent": self.user_agent, **self.auth_headers}


class Connection:
    """Sends requests and never retries, so that the caller can count every request against the budget."""

    def __init__(self, server: Server, key: str, timeout: float) -> None:
        self._server, self._key = server, key
        self._client = _OpenAI(
            base_url=server.url,
            api_key=key or "none",  # with no key at all, the library would send OPENAI_API_KEY
            timeout=openai.Timeout(timeout, connect=_CONNECT_SECONDS),
            max_retries=0,
        )

    def request(self, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """The reply's JSON. Without a body the request is a GET. Raises ServerError."""
        server, client = self._server, self._client
        try:
            text = client.post(path, body=body, cast_to=str) if body else client.get(path, cast_to=str)
        except openai.APIStatusError as error:
            failure = failure_for(server, error.status_code, self.without_key(error.body))
            failure.retry_after = _retry_after(error.response.headers)
            raise failure from None
        except openai.APIError as error:
            cause = error.__cause__ or error
            # Compare class names, because releases of `openai` use different HTTP packages.
            was_sent = type(cause).__name__ not in ("ConnectError", "ConnectTimeout", "ProxyError")
            kind = TimedOut if was_sent and isinstance(error, openai.APITimeoutError) else Unavailable
            failure = kind(f"{the(server)} did not answer ({first_line(cause)}).", start_advice(server))
            failure.may_be_billed = was_sent
            raise failure from None
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            shown = self.without_key(text).strip()[:60]
            raise Garbled(f"{the(server)} sent {shown!r}, which is no JSON.", check_flags(server)) from None

    def without_key(self, value: Any) -> Any:
        """Redacts the API key. Some servers repeat it in errors, which go to the log and the dashboard."""
        if len(self._key) < _SHORTEST_SECRET:
            return value
        return json.loads(json.dumps(value).replace(json.dumps(self._key)[1:-1], "[key]"))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if 0 < (seconds := float(headers[name]) * unit) < math.inf:
                return min(seconds, _LONGEST_RETRY_AFTER)
    return None
