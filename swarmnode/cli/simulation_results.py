"""What `swarmnode simulate` prints at its end: a plot, each arm's figures, the ranking and the verdict."""

import click
from rich.console import Console
from rich.text import Text

from swarmnode.cli.reports import print_table
from swarmnode.sim.reports.ranking_text import verdict
from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.tables import arms_table, ranking

_PLOT_ROWS, _PLOT_COLUMNS = 10, 60
_MARKS = "*o+x#@%&=~"


def print_results(results: Results) -> None:
    """The verdict comes last, where it stays on the screen."""
    click.echo()
    Console(highlight=False).print(_plot(results), soft_wrap=True)
    click.echo("Each arm at its own last round:")
    print_table(*arms_table(results))
    click.echo("Ranking:")
    print_table(*ranking(results))
    for sentence in verdict(results.comparison):
        click.echo(sentence)


def _plot(results: Results) -> Text:
    """Each arm's local reward by round, drawn with characters, since rich has no plots."""
    marks = {
        arm: Text(mark, results.colours[arm].hex) for arm, mark in zip(results.by_arm, _MARKS, strict=False)
    }
    points = [
        (mark, point) for arm, mark in marks.items() for point in results.curve(arm, "local", max_points=20)
    ]
    top = max((point.reward.mean for _, point in points), default=0) or 1
    low = min([0, *(point.reward.mean for _, point in points)])
    span = max(top, 0) - low
    style = "6.1%" if low == 0 and top <= 1 else "6.3g"
    end = max((point.round for _, point in points), default=1)
    grid: list[list[Text | str]] = [[" "] * (_PLOT_COLUMNS + 1) for _ in range(_PLOT_ROWS + 1)]
    for mark, point in reversed(points):
        row = round((point.reward.mean - low) / span * _PLOT_ROWS)
        grid[row][round(point.round / end * _PLOT_COLUMNS)] = mark
    lines = [
        Text.assemble(f"{low + span * row / _PLOT_ROWS:{style}} |", *cells) for row, cells in enumerate(grid)
    ]
    for line in lines:
        line.rstrip()
    legend = Text.assemble("Local reward:", *(Text.assemble("   ", m, f" {arm}") for arm, m in marks.items()))
    axis = Text(f"{'':7}+{'-' * _PLOT_COLUMNS} round {end}\n")
    return Text("\n").join([legend, *reversed(lines), axis])
