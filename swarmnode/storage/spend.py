"""The tokens that a home has bought from servers, and its budget for them.

A node, its network process and commands such as `eval` all call servers, so the count is one file under a
lock. A request reserves the most that it can cost before it is sent, and is charged when its reply arrives.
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
# A server is called silent after this long, or after this many times its slowest reply if that is longer.
_SILENT_SECONDS, _SILENT_FACTOR = 5.0, 3

ServerRole = Literal["endpoint", "judge"]


class BudgetSpent(SwarmnodeError):
    """The next request could cost more tokens than are left."""


class Usage(BaseModel):
    requests: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated_requests: int = 0  # those whose tokens the server did not report
    unconfirmed_tokens: int = 0  # the most that requests whose replies were lost can have cost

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
    process: tuple[int, float]  # its id and start time, because ids are used again


class _Account(BaseModel):
    usage: Usage = Usage()
    answered_at: float = 0.0
    slowest_seconds: float = 0.0
    trouble: str = ""
    trouble_at: float = 0.0


class _Books(BaseModel):
    budget: int | None = None  # given by the user; it covers every request
    tokens_with_key: int | None = None  # what the default budget covers; None until a key is used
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
    """Kept in `folder`, which is a home's task store. Without a folder it lasts as long as this object."""

    def __init__(self, folder: Path | None = None) -> None:
        self._path = folder / "spend.json" if folder else None
        self._in_memory, self._lock = _Books(), threading.RLock()

    def spend(self) -> Spend | None:
        """None if the count is damaged, which the next request will report."""
        try:
            return self._read().spend()
        except SwarmnodeError:
            return None

    def given_budget(self) -> int | None:
        """The budget that the user set. None if the default holds."""
        return self._read().budget

    def set_budget(self, tokens: int | None) -> None:
        """None goes back to the default. What has been spent stays counted."""
        if self.given_budget() != tokens:
            with self._editing() as books:
                books.budget = tokens
                for account in books.accounts.values():
                    account.trouble = ""

    def reserve(self, server: Server, tokens: int) -> str | None:
        """Returns a ticket for `settle`, or None if requests under way must end first. Raises BudgetSpent."""
        with self._editing() as books:
            books.charge(server, Usage())
            spend, covers_all = books.spend(), books.budget is not None
            if spend.budget is not None and (covers_all or server.has_key):
                left = spend.budget - spend.budget_used
                if tokens > left:
                    raise BudgetSpent(
                        f"The token budget is used up: {spend.budget_used:,} of {spend.budget:,} tokens are "
                        f"spent, and the {server.role}'s next request may take {tokens:,}.",
                        "To buy more, run the command with a higher total, such as "
                        f"--token-budget {spend.tokens + max(spend.budget, tokens)}.",
                    )
                under_way = (one for one in books.reservations.values() if covers_all or one.server.has_key)
                if tokens + sum(one.tokens for one in under_way) > left:
                    return None
            ticket, process = secrets.token_hex(8), (os.getpid(), psutil.Process().create_time())
            books.reservations[ticket] = _Reservation(
                server=server, tokens=tokens, time=time.time(), process=process
            )
            return ticket

    def settle(self, ticket: str, server: Server, usage: Usage, answered: bool) -> None:
        """Replaces a reservation with what the request cost. An answer ends the server's trouble."""
        with self._editing() as books:
            reservation, account = books.reservations.pop(ticket, None), books.account(server.role)
            books.charge(server, usage)
            if answered:
                account.answered_at, account.trouble = time.time(), ""
            if answered and reservation:
                account.slowest_seconds = max(account.slowest_seconds, time.time() - reservation.time)

    def report_trouble(self, role: ServerRole, message: str) -> None:
        """For the node's status, whichever process met the trouble."""
        with self._editing() as books:
            account = books.account(role)
            account.trouble, account.trouble_at = message, time.time()

    def trouble(self, since: float) -> str:
        """What has been reported after the time `since`, or which server is silent. Empty if all is well."""
        try:
            books = self._read()
        except SwarmnodeError as error:
            return str(error)
        for account in books.accounts.values():
            if account.trouble and account.trouble_at >= since:
                return account.trouble
        for waiting in books.reservations.values():
            server, account = waiting.server, books.account(waiting.server.role)
            seconds = time.time() - max(waiting.time, account.answered_at)
            if seconds > max(_SILENT_SECONDS, _SILENT_FACTOR * account.slowest_seconds):
                return (
                    f"The {server.role} at {server.url} has not answered for {seconds:.0f} s. "
                    "If this lasts, check that server."
                )
        return ""

    def _read(self) -> _Books:
        if self._path is None:
            with self._lock:
                return self._in_memory.model_copy(deep=True)
        try:
            books = read_as(_Books, self._path) or _Books()
        except (Damaged, OSError):
            raise SwarmnodeError(
                f"{self._path} cannot be read, so the tokens spent so far are unknown.",
                "Delete it to count from 0, and give --token-budget again if you had set one.",
            ) from None
        for ticket, waiting in list(books.reservations.items()):
            if not _is_running(*waiting.process):  # the server may have billed it all the same
                books.charge(waiting.server, Usage(requests=1, unconfirmed_tokens=waiting.tokens))
                del books.reservations[ticket]
        return books

    @contextmanager
    def _editing(self) -> Iterator[_Books]:
        with self._lock:
            if self._path is None:
                yield self._in_memory
                return
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with FileLock(self._path.with_suffix(".lock"), mode=0o600).acquire(poll_interval=0.005):
                    yield (books := self._read())
                    write_record(self._path, books.model_dump(), durable=False)
            except OSError as error:
                raise SwarmnodeError(
                    f"Cannot count tokens in {self._path}: {error.strerror}.",
                    "Make room on the disk, and check the folder's permissions.",
                ) from None


def _is_running(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        is_the_same = abs(process.create_time() - started) < 2  # it moves when the clock is corrected
        return is_the_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
