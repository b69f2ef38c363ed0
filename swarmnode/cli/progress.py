"""A running node's progress: a live panel on a terminal, and plain lines anywhere else."""

import math
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

import click
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

from swarmnode.cli.logs import printing_logs
from swarmnode.cli.reports import grid
from swarmnode.cli.status_report import demonstrations_text, round_text, status_rows
from swarmnode.storage.records import NodeStatus, RoundMetrics

_BARS = "▁▂▃▄▅▆▇█"
_CURVE_WIDTH = 32


class PlainView:
    def on_round(self, line: RoundMetrics) -> None:
        click.echo(round_text(line))

    def on_status(self, status: NodeStatus) -> None:
        """Prints nothing, because each change of state is already in the log."""


class LiveView:
    def __init__(self, live: Live) -> None:
        self._live = live
        self._rewards: deque[float] = deque(maxlen=100 * _CURVE_WIDTH)
        self._rows: dict[str, str] = {}

    def on_round(self, line: RoundMetrics) -> None:
        if line.reward_local is not None:
            self._rewards.append(line.reward_local)
            self._rows = self._rows | {"Trend": _curve(list(self._rewards))}
        groups = f"{line.groups_local} local + {line.groups_external} external groups"
        self._rows = self._rows | {"Last round": f"{groups}{demonstrations_text(line)}, {line.seconds:.1f} s"}

    def on_status(self, status: NodeStatus) -> None:
        rows = grid([*status_rows(status), *self._rows.items()])
        rows.columns[0].style = "cyan"
        width = self._live.console.width - 3  # the terminal's echo of ^C must not wrap the last line
        panel = Panel(rows, title="swarmnode", subtitle="Ctrl-C saves and stops", width=width)
        self._live.update(panel, refresh=True)


@contextmanager
def showing_progress() -> Iterator[PlainView | LiveView]:
    live = Live(Text(), auto_refresh=False)
    if sys.stdout.isatty() and not live.console.is_dumb_terminal:
        with live, printing_logs(lambda line: live.console.print(Text(line), soft_wrap=True)):
            yield LiveView(live)
    else:
        with printing_logs(click.echo):
            yield PlainView()


def _curve(values: list[float]) -> str:
    """A sparkline of `values`, at most _CURVE_WIDTH characters long."""
    step = math.ceil(len(values) / _CURVE_WIDTH)
    means = [fmean(values[start : start + step]) for start in range(0, len(values), step)]
    return "".join(_BARS[round(mean / (max(means) or 1) * (len(_BARS) - 1))] for mean in means)
