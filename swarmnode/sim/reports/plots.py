"""The plots in a simulation's report. With `narrow`, each is laid out for a phone."""

import math
from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.run_summary import ALL_TASKS, curve_name

_MEASURES = {"local": "Local reward", "heldout": "Held-out accuracy"}
_CLOCKS = {"round": "Round", "cpu_seconds": "CPU seconds a node"}
_WIDE, _NARROW = 10.0, 4.0  # inches
_LETTERS_PER_INCH = 12  # for wrapping titles and fitting the legend


def curves(results: Results, narrow: bool = False) -> Figure:
    figure = Figure((_NARROW, 10) if narrow else (_WIDE, 7), layout="constrained")
    grid = figure.subplots(4, 1).reshape(2, 2) if narrow else figure.subplots(2, 2, sharey="row")
    for row, (measure, title) in zip(grid, _MEASURES.items(), strict=True):
        for axes, (clock, label) in zip(row, _CLOCKS.items(), strict=True):
            _draw_rewards(axes, results, measure, ALL_TASKS, clock, 40)
            axes.set(xlabel=label, ylabel=title if narrow or axes is row[0] else "")
    return _with_scales_and_legend(figure)


def by_task(results: Results, measure: str, narrow: bool = False) -> Figure:
    figure, panels = _panels(results.tasks, narrow)
    for task, axes in zip(results.tasks, panels, strict=True):
        _draw_rewards(axes, results, measure, curve_name(task), "round", 8)
    figure.supylabel(_MEASURES[measure], size="medium")
    return _with_scales_and_legend(figure)


def spread(results: Results, narrow: bool = False) -> Figure:
    figure, panels = _panels(results.tasks, narrow)
    for arm, runs in results.by_arm.items():
        solutions = [one for finished in runs for one in finished.solutions]
        nodes = sum(len(finished.summary.nodes) for finished in runs)
        for task, axes in zip(results.tasks, panels, strict=True):
            rounds = sorted(one.round for one in solutions if one.task == task)
            shares = [count / nodes for count in (*range(len(rounds) + 1), len(rounds))]
            end = max([runs[0].run.arm.world.rounds, *rounds])
            axes.step([0, *rounds, end], shares, where="post", **_line_style(results, arm))
    figure.supylabel("Nodes that have solved it", size="medium")
    return _with_scales_and_legend(figure)


def _panels(titles: Sequence[str], narrow: bool) -> tuple[Figure, list[Axes]]:
    columns, width = min(2 if narrow else 5, len(titles)), _NARROW if narrow else _WIDE
    rows = math.ceil(len(titles) / columns)
    figure = Figure((width, (1.6 if narrow else 2.2) * rows + 1), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for axes in panels[len(titles) :]:
        axes.remove()
    for axes, title in zip(panels, titles, strict=False):
        axes.set_title(fill(title, int(0.85 * _LETTERS_PER_INCH * width / columns)), size="medium")
    figure.supxlabel("Round", size="medium")
    return figure, panels[: len(titles)]


def _draw_rewards(axes: Axes, results: Results, measure: str, task: str, clock: str, points: int) -> None:
    for arm in results.by_arm:
        curve, style = results.curve(arm, measure, task, points), _line_style(results, arm)
        times = [getattr(point, clock) for point in curve]
        marker = "o" if measure == "heldout" else ""
        axes.plot(times, [point.reward.mean for point in curve], marker=marker, ms=4, **style)
        low = [point.reward.low or 0 for point in curve]
        high = [point.reward.high or 0 for point in curve]
        axes.fill_between(times, low, high, color=style["color"], alpha=0.12, linewidth=0)


def _line_style(results: Results, arm: str) -> dict[str, Any]:
    colour = results.colours[arm]
    return {"label": arm, "color": colour.hex, "linestyle": "--" if colour.dashed else "-"}


def _with_scales_and_legend(figure: Figure) -> Figure:
    for axes in figure.axes:
        # Scale to the lines only. With few seeds the intervals are wide, and would flatten the lines.
        lines = [line for one in axes.get_shared_y_axes().get_siblings(axes) for line in one.get_lines()]
        top = max((float(np.max(line.get_ydata(), initial=0)) for line in lines), default=0)
        bottom = min((float(np.min(line.get_ydata(), initial=0)) for line in lines), default=0)
        is_share = bottom == 0 and top <= 1  # reward functions have a scale of their own
        axes.set(xlim=(0, None), ylim=(1.25 * bottom, min(1.25 * top, 1.02 if is_share else math.inf) or 1))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if is_share:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    width, height = figure.get_size_inches()
    columns = max(1, min(6, int(_LETTERS_PER_INCH * width / (max(map(len, labels)) + 7))))
    figure.set_figheight(height + 0.22 * (math.ceil(len(labels) / columns) - 1))
    figure.legend(handles, labels, loc="outside upper center", ncols=columns, frameon=False)
    return figure
