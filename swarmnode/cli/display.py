"""Shows the open work of `swarmnode.progress`: as bars on a terminal, and as a few plain lines elsewhere.

Progress goes to standard error, so it never mixes with a command's result.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import click

from swarmnode.progress import Work, duration_text, open_work, watching

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_SECONDS_BEFORE_A_BAR, _SECONDS_BEFORE_A_LINE = 0.5, 1.5  # quicker work is never shown
_SHORTEST_GAP, _LONGEST_GAP = 10.0, 300.0  # seconds between the plain lines of one piece of work
_BAR_WIDTH = 20

_current: "Display | None" = None


class Display:
    """Redraws from a thread of its own, as the work may sit in an import or in native code for a minute."""

    def __init__(self) -> None:
        self._lock, self._closing = threading.RLock(), threading.Event()
        self._ticker = threading.Thread(target=self._tick, name="progress")

    def draw(self) -> None:
        raise NotImplementedError

    def erase(self) -> None:
        """Removes what `draw` left on the screen."""

    def refresh(self) -> None:
        with self._lock, suppress(OSError):  # a closed pipe or terminal must not end the work
            if not self._closing.is_set():
                self.draw()
                if self._ticker.ident is None:
                    self._ticker.start()

    @contextmanager
    def out_of_the_way(self) -> Iterator[None]:
        with self._lock:
            self.erase()
            yield
            self.refresh()

    def close(self) -> None:
        self._closing.set()
        with self._lock, suppress(OSError):
            self.erase()
        if self._ticker.is_alive():
            self._ticker.join()

    def _tick(self) -> None:
        while not self._closing.wait(_TICK_SECONDS):
            self.refresh()


class PlainLines(Display):
    """For logs and pipes. A wait gets one line, and work with a total gets lines ever further apart."""

    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write, self._due = write, WeakKeyDictionary[Work, float]()

    def draw(self) -> None:
        for work in open_work():
            if (seconds := work.seconds) >= self._due.get(work, _SECONDS_BEFORE_A_LINE):
                gap = min(max(seconds / 2, _SHORTEST_GAP), _LONGEST_GAP)
                self._due[work] = seconds + gap if work.unit or work.total else float("inf")
                self._write(str(work))


class RewrittenLine(Display):
    """For notebooks, which can rewrite one line. rich would need ipywidgets there."""

    _shown = ""

    def draw(self) -> None:
        line = " ".join(str(work) for work in open_work() if work.seconds >= _SECONDS_BEFORE_A_BAR)
        if line != self._shown:
            self._show(line)

    def erase(self) -> None:
        if self._shown:
            self._show("")

    def _show(self, line: str) -> None:
        print(f"\r{line:{len(self._shown)}}", end="" if line else "\r", flush=True)
        self._shown = line


class Bars(Display):
    """For terminals. The bars, and any panel above them, vanish when the work ends."""

    panel: "Callable[[int], RenderableType] | None" = None  # gets the width that it may take
    _live: "Live | None" = None

    def draw(self) -> None:
        shown = [work for work in open_work() if work.seconds >= _SECONDS_BEFORE_A_BAR]
        if not (shown or self.panel):
            return self.erase()
        from rich.console import Console, Group
        from rich.live import Live

        if self._live is None:
            console, has_one_screen = Console(stderr=True), sys.stdout.isatty()
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=has_one_screen
            )
            self._live.start()
            console.show_cursor()  # or a kill or Ctrl-Z would leave the shell without one
        width = self._live.console.width - 3  # the terminal's echo of ^C must not wrap the last line
        panels = [self.panel(width)] if self.panel else []
        return self._live.update(Group(*panels, *(_bar(work, width) for work in shown)), refresh=True)

    def erase(self) -> None:
        if self._live:
            live, self._live = self._live, None
            live.stop()


def _bar(work: Work, width: int) -> "RenderableType":
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    title, figures = _printable(work.title), _printable(work.figures()) or duration_text(work.seconds)
    row = Table.grid(padding=(0, 1))
    cells: list[RenderableType] = [Text(title if work.total else f"{title}...", "bold"), Text(figures)]
    if work.total and (room := min(_BAR_WIDTH, width - len(title) - len(figures) - 2)) >= _BAR_WIDTH / 4:
        cells.insert(1, ProgressBar(work.total, work.done, width=room))
    row.add_row(*cells)
    return row


def _printable(text: str) -> str:
    """Titles name files and peers, whose characters must not drive the terminal."""
    return "".join(filter(str.isprintable, text))


def in_notebook() -> bool:
    if "IPython" not in sys.modules:
        return False  # spares every command the import of rich
    from rich.console import Console

    return Console().is_jupyter


@contextmanager
def showing_progress(write_line: Callable[[str], None] = log.info) -> Iterator[None]:
    """Shows progress during the block, unless it is shown already. `write_line` gets any plain lines."""
    global _current
    if _current:
        yield
        return
    display: Display
    if in_notebook():
        display = RewrittenLine()
    elif sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown"):
        display = Bars()
    else:
        display = PlainLines(lambda line: write_line(_printable(line)))
    _current = display
    try:
        with watching(display.refresh):
            yield
    finally:
        _current = None
        display.close()


def terminal_bars() -> Bars | None:
    """The display, if it and standard output are both on a terminal."""
    return _current if isinstance(_current, Bars) and sys.stdout.isatty() else None


def above_progress() -> AbstractContextManager[None]:
    """Whatever the block prints appears above the bars, and does not garble them."""
    return _current.out_of_the_way() if _current else nullcontext()


def echo(text: str, err: bool = False) -> None:
    """`click.echo` for a line that is printed while work is open."""
    with above_progress():
        click.echo(text, err=err)
