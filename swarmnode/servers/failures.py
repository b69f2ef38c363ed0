"""The ways in which a request can fail, sorted by what the caller should do next."""

import re
from typing import Any

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.spend import Server

_KEY_VARIABLES = {"endpoint": "SWARMNODE_ENDPOINT_KEY", "judge": "JUDGE_API_KEY"}
_MODEL_FLAGS = {"endpoint": "--model", "judge": "--judge-model"}
_TOO_LONG = re.compile(
    r"context[ _](?:length|size|window)|maximum model length|(?:prompt|input) is too long", re.IGNORECASE
)
_FLAGGED = re.compile(r"moderation|flagged|guardrail", re.IGNORECASE)


class ServerError(SwarmnodeError):
    """A failed request. The base class itself means that the user must act first, as for a wrong key."""

    status: int | None = None
    said = ""  # the server's own words
    retry_after: float | None = None  # in seconds, if the server asked for a wait
    may_be_billed = False  # the server may have done the work, and its reply was lost


class Unavailable(ServerError):
    """The server is busy or down, and may answer later."""


class TimedOut(Unavailable):
    may_be_billed = True


class Garbled(ServerError):
    """The reply is not a chat completion."""

    may_be_billed = True


class Refused(ServerError):
    """The server would not take this request, and may take others."""


class TooLong(ServerError):
    """The prompt does not fit the server's model."""


def key_variable(server: Server) -> str:
    return _KEY_VARIABLES[server.role]


def the(server: Server) -> str:
    """The server's name, as the subject of a message."""
    return f"The {server.role} at {server.url}"


def check_flags(server: Server) -> str:
    return f"Check --{server.role} and {_MODEL_FLAGS[server.role]}."


def start_advice(server: Server) -> str:
    return f"Start the server, or check --{server.role}."


def failure_for(server: Server, status: int, error: Any) -> ServerError:
    """`error` is the `error` object of the reply, or else its whole body."""
    fields = error if isinstance(error, dict) else {}
    said = " ".join(str(fields[key]) for key in ("param", "message") if fields.get(key)) or str(error or "")
    cause = f"{the(server)} answered with status {status}" + (f" and {said[:200]!r}." if said else ".")
    failure: ServerError
    if status == 402 or "insufficient_quota" in (fields.get("code"), fields.get("type")):
        failure = ServerError(cause, "The account is out of credit. Add some, and run this again.")
    elif status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(str(error))):
        failure = TooLong(cause)
    elif status in (408, 409, 425, 429) or status >= 500:
        failure = Unavailable(cause, "If this lasts, check that server.")
    elif status == 401 or (status == 403 and not _FLAGGED.search(str(error))):
        failure = ServerError(cause, f"Set {key_variable(server)} to a key that it accepts.")
    else:
        failure = (ServerError if status in (404, 405) else Refused)(cause, check_flags(server))
    failure.status, failure.said = status, said
    return failure
