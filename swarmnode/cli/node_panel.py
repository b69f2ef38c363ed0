"""A running node's rounds: a live panel on a terminal, and a line for each round anywhere else."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

import click
from rich.panel import Panel

from swarmnode.cli.display import Bars, echo, terminal_bars
from swarmnode.cli.logs import printing_logs
from swarmnode.cli.reports import grid
from swarmnode.cli.status_report import groups_text, round_text, status_rows
from swarmnode.storage.home import Home
from swarmnode.storage.records import NodeStatus, RoundMetrics

_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 32


class PlainView:
    def on_round(self, line: RoundMetrics) -> None:
        echo(round_text(line))

    def on_status(self, status: NodeStatus) -> None:
        """Prints nothing, because each change of state is already in the log."""


class LiveView:
    def __init__(self, display: Bars, home: Home) -> None:
        self._display, self._home = display, home
        self._rewards: deque[float] = deque(maxlen=100 * _CURVE_WIDTH)
        self._rows: dict[str, str] = {}

    def on_round(self, line: RoundMetrics) -> None:
        if line.reward_local is not None:
            self._rewards.append(line.reward_local)
            self._rows = self._rows | {"Trend": _curve(list(self._rewards))}
        self._rows = self._rows | {"Last round": f"{groups_text(line)}, {line.seconds:.1f} s"}

    def on_status(self, status: NodeStatus) -> None:
        rows = grid([*status_rows(status, self._home), *self._rows.items()])
        rows.columns[0].style = "cyan"
        self._display.panel = lambda width: Panel(
            rows, title="swarmnode", subtitle="Ctrl-C saves and stops", width=width
        )


@contextmanager
def showing_rounds(home: Home) -> Iterator[PlainView | LiveView]:
    with printing_logs(click.echo):
        if (display := terminal_bars()) is None:
            yield PlainView()
            return
        try:
            yield LiveView(display, home)
        finally:
            display.panel = None
            display.refresh()


def _curve(values: list[float]) -> str:
    """A sparkline of `values`, at most _CURVE_WIDTH characters long."""
    step = math.ceil(len(values) / _CURVE_WIDTH)
    means = [fmean(values[start : start + step]) for start in range(0, len(values), step)]
    return "".join(_BARS[round(mean / (max(means) or 1) * (len(_BARS) - 1))] for mean in means)
