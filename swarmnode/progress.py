"""How any package says that it is busy, and how far it has come.

    with working("Loading the model"):  # a wait of unknown length
        ...
    with working("Predicting", total=len(rows), unit="rows") as work:  # a bar, with the time left
        work.advance(len(batch))

This module only keeps the list of open work. `cli/display.py` shows it, and leaves out work that ends
quickly. With no display, nothing is printed.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_open: list["Work"] = []
_watchers: list[Callable[[], None]] = []


class Work:
    def __init__(
        self,
        title: str,
        total: float | None = None,
        unit: str = "",
        done: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`done` is what earlier runs did, which says nothing about the speed. `clock` may skip pauses."""
        self.title, self.total, self.unit, self.done = title, total, unit, done
        self.note = ""  # a few words after the figures, such as the latest reward
        self._clock, self._done_before = clock, done
        self._started = self._updated = clock()

    def advance(self, amount: float = 1) -> None:
        self.update(self.done + amount)

    def update(self, done: float) -> None:
        self.done, self._updated = done, self._clock()

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    @property
    def seconds_left(self) -> float | None:
        """An estimate from the mean speed so far. None without a total, or before the first step ends."""
        if self.total is None or self.done <= self._done_before:
            return None
        seconds_each = (self._updated - self._started) / (self.done - self._done_before)
        return max(0.0, (self.total - self.done) * seconds_each - (self._clock() - self._updated))

    def figures(self) -> str:
        """Such as "64 of 500 rows, about 40 s left". Empty for a plain wait."""
        if self.total is None:
            count = f"{self.done:,.0f} {self.unit}" if self.unit else ""
        else:
            count = f"{min(self.done, self.total):,.0f} of {self.total:,.0f} {self.unit}".rstrip()
        left = f"about {duration_text(seconds)} left" if (seconds := self.seconds_left) else ""
        return ", ".join(filter(None, (count, left, self.note)))

    def __str__(self) -> str:
        return f"{self.title}: {figures}." if (figures := self.figures()) else f"{self.title}..."


@contextmanager
def working(
    title: str,
    total: float | None = None,
    unit: str = "",
    done: float = 0,
    clock: Callable[[], float] = time.monotonic,
) -> Iterator[Work]:
    """Lists a `Work` as open during the block. Any thread may call this, and blocks may overlap."""
    _open.append(work := Work(title, total, unit, done, clock))
    try:
        _tell_watchers()
        yield work
    finally:
        _open.remove(work)
        _tell_watchers()


def open_work() -> list[Work]:
    """The work in progress, oldest first."""
    return list(_open)


@contextmanager
def watching(on_change: Callable[[], None]) -> Iterator[None]:
    """Calls `on_change` whenever work begins or ends, in the thread that does the work."""
    _watchers.append(on_change)
    try:
        yield
    finally:
        _watchers.remove(on_change)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def round_span(first: int, last: int) -> str:
    return f"round {last:,}" if first == last else f"rounds {first:,} to {last:,}"


def duration_text(seconds: float) -> str:
    minutes, rest = divmod(max(1, round(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    if minutes >= 10:
        return f"{minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _tell_watchers() -> None:
    for on_change in list(_watchers):
        on_change()
