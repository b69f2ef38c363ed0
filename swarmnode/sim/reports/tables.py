"""A simulation's figures as tables of text, for both the terminal and the HTML report."""

from statistics import median
from typing import NamedTuple

from swarmnode.sim.reports.ranking_text import ranking_table
from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.summary_file import ArmSummary, MeanFigures

# Each figure's heading and number format. report.html.jinja explains the headings.
_COLUMNS = {
    "cumulative_reward": ("Cumulative reward", ".2f"),
    "gain": ("Gain", "+.0%"),
    "heldout": ("Held out", ".1%"),
    "rounds_to_target": ("Rounds to target", ".0f"),
    "cpu_seconds_to_target": ("CPU s to target", ".0f"),
    "times_sooner": ("Times sooner", ".1f"),
    "ceiling": ("Predicted ceiling", ".0%"),
    "end_over_peak": ("End / peak", ".0%"),
    "useful_groups": ("Useful groups", ".1f"),
    "marker_rate": ("Marker", ".1%"),
    "cpu_seconds": ("CPU s", ".1f"),
}
_SPREAD = ["Arm", "Task", "First solver", "In round", "Solved by", "Median round", "After a peer's group"]


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]


def ranking(results: Results) -> Table:
    columns, rows = ranking_table(results.comparison)
    return Table([column.heading for column in columns], [row.cells for row in rows])


def arms_table(results: Results) -> Table:
    """Each arm at its own last round, in the order of the ranking. Groups of nodes are under their arm."""
    arms = {name: results.summary.arms[name] for name in results.comparison.standings}
    known = {key for key in _COLUMNS if any(getattr(arm, key) is not None for arm in arms.values())}
    if any(len(results.curve(name, "heldout")) > 1 for name in arms):  # show a ceiling, or "too short"
        known.add("ceiling")
    if results.summary.target is not None:
        known.add("cpu_seconds_to_target")
    keys = [key for key in _COLUMNS if key in known]
    rows, baseline = [], arms.get(results.summary.baseline or "")
    for name, arm in arms.items():
        groups = {f"  {group}": one for group, one in arm.groups.items()} if len(arm.groups) > 1 else {}
        for label, figures in {name: arm, **groups}.items():
            rounds = str(arm.rounds) if figures is arm else ""
            rows.append([label, rounds, *(_cell(figures, key, baseline) for key in keys)])
    return Table(["Arm", "Rounds", *(_COLUMNS[key][0] for key in keys)], rows)


def spread_table(results: Results) -> Table:
    """Which node solved each task first and how soon the others followed, on each arm's first seed."""
    rows = []
    for name, (finished, *_) in results.by_arm.items():
        solutions = finished.solutions
        for task in results.tasks:
            firsts = [one for one in solutions if one.task == task]
            if firsts:
                taught = sum(bool(one.taught_by) for one in firsts)
                solved = f"{len(firsts)} of {len(finished.summary.nodes)}"
                middle = f"{median(one.round for one in firsts):g}"
                rows.append([name, task, firsts[0].node, str(firsts[0].round), solved, middle, str(taught)])
    return Table(_SPREAD, rows)


def _cell(figures: MeanFigures, key: str, baseline: ArmSummary | None) -> str:
    if key == "gain" and figures is baseline:
        return "baseline"
    if (value := getattr(figures, key, None)) is None:
        missing = {"ceiling": "too short", "cpu_seconds_to_target": "not reached"}
        return missing.get(key, "") if isinstance(figures, ArmSummary) else ""
    _, number_format = _COLUMNS[key]
    text = format(value, number_format)
    if key == "ceiling":
        low, high = figures.intervals[key]
        text += f" ({100 * low:.0f}-{100 * high:.0f})"
    elif key == "gain" and isinstance(figures, ArmSummary) and baseline:
        if figures.gain_rounds != max(figures.rounds, baseline.rounds):
            text += f" to round {figures.gain_rounds}"
    elif key in ("cumulative_reward", "heldout") and key in figures.intervals:
        _, high = figures.intervals[key]
        text += f" ±{high - value:{number_format}}"
    return text
