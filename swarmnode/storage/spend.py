"""Counts the tokens that a home has used at servers, and enforces its token budget.

A node, its network process and commands such as `eval` all call servers, so the count is one file under a
lock. Each request reserves its highest possible cost before it is sent, and is charged when it ends.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import psutil
from filelock import FileLock
from pydantic import BaseModel

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.files import Damaged, read_as, write_record

DEFAULT_BUDGET = 1_000_000  # for requests that carry an API key, which are taken to cost money
# A server is reported as silent after max(_SILENT_SECONDS, _SILENT_FACTOR * its slowest reply's seconds).
_SILENT_SECONDS, _SILENT_FACTOR = 5.0, 3

ServerRole = Literal["endpoint", "judge"]


class BudgetSpent(SwarmnodeError):
    """The next request could cost more tokens than are left."""


class Usage(BaseModel):
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated_requests: int = 0  # requests whose tokens the server did not report
    unconfirmed_tokens: int = 0  # the highest possible cost of the requests whose replies were lost

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens + self.unconfirmed_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in Usage.model_fields})


class Spend(Usage):
    """What `status` shows: the totals of both servers, each server's part, and the budget."""

    by_server: dict[ServerRole, Usage] = {}
    budget: int | None = None
    budget_used: int = 0


class Server(BaseModel, frozen=True):
    role: ServerRole
    url: str
    has_key: bool


class _Reservation(BaseModel):
    server: Server
    tokens: int
    time: float
    process: tuple[int, float]  # (pid, start time); the pid alone may be reused


class _Account(BaseModel):
    usage: Usage = Usage()
    answered_at: float = 0.0
    slowest_seconds: float = 0.0
    trouble: str = ""
    trouble_at: float = 0.0


class _LedgerFile(BaseModel):
    budget: int | None = None  # given by the user; it covers every request
    tokens_with_key: int | None = None  # tokens of requests with an API key, for the default budget
    accounts: dict[ServerRole, _Account] = {}
    reservations: dict[str, _Reservation] = {}

    def account(self, role: ServerRole) -> _Account:
        return self.accounts.setdefault(role, _Account())

    def charge(self, server: Server, usage: Usage) -> None:
        self.account(server.role).usage += usage
        if server.has_key:
            self.tokens_with_key = (self.tokens_with_key or 0) + usage.tokens

    def spend(self) -> Spend:
        by_server = {role: account.usage for role, account in self.accounts.items()}
        total = sum(by_server.values(), Usage())
        spend = Spend(**total.model_dump(), by_server=by_server)
        if self.budget is not None:
            spend.budget, spend.budget_used = self.budget, total.tokens
        elif self.tokens_with_key is not None:
            spend.budget, spend.budget_used = DEFAULT_BUDGET, self.tokens_with_key
        return spend


class Ledger:
    """The token count, stored in `folder` (a home's task store), or only in memory if there is no folder."""

    def __init__(self, folder: Path | None = None) -> None:
        self._path = folder / "spend.json" if folder else None
        self._in_memory, self._lock = _LedgerFile(), threading.RLock()

    def spend(self) -> Spend | None:
        """The totals so far. None if the file is damaged; the next request reports that error."""
        try:
            return self._read().spend()
        except SwarmnodeError:
            return None

    def given_budget(self) -> int | None:
        """The budget that the user set. None if the default holds."""
        return self._read().budget

    def set_budget(self, tokens: int | None) -> None:
        """Sets the budget, or restores the default for None. Tokens already spent stay counted."""
        if self.given_budget() != tokens:
            with self._editing() as state:
                state.budget = tokens
                for account in state.accounts.values():
                    account.trouble = ""

    def reserve(self, server: Server, tokens: int) -> str | None:
        """Reserves `tokens`, and returns a ticket for `settle`.

        Returns None if other reservations must be settled first. Raises BudgetSpent.
        """
        with self._editing() as state:
            state.charge(server, Usage())  # opens the account; a key also turns on the default budget
            spend, covers_all = state.spend(), state.budget is not None
            if spend.budget is not None and (covers_all or server.has_key):
                left = spend.budget - spend.budget_used
                if tokens > left:
                    raise BudgetSpent(
                        f"The token budget is used up: {spend.budget_used:,} of {spend.budget:,} tokens are "
                        f"spent, and the {server.role}'s next request may take {tokens:,}.",
                        "To buy more, run the command with a higher total, such as "
                        f"--token-budget {spend.tokens + max(spend.budget, tokens)}.",
                    )
                in_flight = (one for one in state.reservations.values() if covers_all or one.server.has_key)
                if tokens + sum(one.tokens for one in in_flight) > left:
                    return None
            ticket, process = secrets.token_hex(8), (os.getpid(), psutil.Process().create_time())
            state.reservations[ticket] = _Reservation(
                server=server, tokens=tokens, time=time.time(), process=process
            )
            return ticket

    def settle(self, ticket: str, server: Server, usage: Usage, answered: bool) -> None:
        """Replaces a reservation with the request's real cost. An answer clears the server's `trouble`."""
        with self._editing() as state:
            reservation, account = state.reservations.pop(ticket, None), state.account(server.role)
            state.charge(server, usage)
            if answered:
                account.answered_at, account.trouble = time.time(), ""
            if answered and reservation:
                account.slowest_seconds = max(account.slowest_seconds, time.time() - reservation.time)

    def report_trouble(self, role: ServerRole, message: str) -> None:
        """Stores a server's problem, so that the node's status shows it whichever process met it."""
        with self._editing() as state:
            account = state.account(role)
            account.trouble, account.trouble_at = message, time.time()

    def trouble(self, since: float) -> str:
        """A problem with the endpoint or judge: an error since time `since`, or a slow reply.

        "" if there is none.
        """
        try:
            state = self._read()
        except SwarmnodeError as error:
            return str(error)
        for account in state.accounts.values():
            if account.trouble and account.trouble_at >= since:
                return account.trouble
        for waiting in state.reservations.values():
            server, account = waiting.server, state.account(waiting.server.role)
            seconds = time.time() - max(waiting.time, account.answered_at)
            if seconds > max(_SILENT_SECONDS, _SILENT_FACTOR * account.slowest_seconds):
                return (
                    f"The {server.role} at {server.url} has not answered for {seconds:.0f} s. "
                    "If this lasts, check that server."
                )
        return ""

    def _read(self) -> _LedgerFile:
        if self._path is None:
            with self._lock:
                return self._in_memory.model_copy(deep=True)
        try:
            state = read_as(_LedgerFile, self._path) or _LedgerFile()
        except (Damaged, OSError):
            raise SwarmnodeError(
                f"{self._path} cannot be read, so the tokens spent so far are unknown.",
                "Delete it to count from 0, and give --token-budget again if you had set one.",
            ) from None
        for ticket, waiting in list(state.reservations.items()):
            if not _is_running(*waiting.process):  # its process died, but the server may bill it
                state.charge(waiting.server, Usage(requests=1, unconfirmed_tokens=waiting.tokens))
                del state.reservations[ticket]
        return state

    @contextmanager
    def _editing(self) -> Iterator[_LedgerFile]:
        with self._lock:
            if self._path is None:
                yield self._in_memory
                return
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with FileLock(self._path.with_suffix(".lock"), mode=0o600).acquire(poll_interval=0.005):
                    state = self._read()
                    yield state
                    write_record(self._path, state.model_dump(), durable=False)
            except OSError as error:
                raise SwarmnodeError(
                    f"Cannot count tokens in {self._path}: {error.strerror}.",
                    "Make room on the disk, and check the folder's permissions.",
                ) from None


def _is_running(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        is_the_same = abs(process.create_time() - started) < 2  # start times shift when the clock is set
        return is_the_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
