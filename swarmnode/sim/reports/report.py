"""One HTML page that needs nothing beside it, and its pictures and numbers as files."""

import base64
import csv
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from swarmnode.sim.reports import plots
from swarmnode.sim.reports.outcome import ALL_TASKS, curve_name
from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.tables import COLUMNS, Table, arms_table, spread_table

REPORT_FILE = "report.html"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430 }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
img { width: 100% } .wide { overflow-x: auto } dt { font-weight: 600 }
dl, .note { font-size: .9rem; color: #4a5568 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100% }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #dde2ea; white-space: pre }
th:first-child, td:first-child { text-align: left }
"""


def write_report(results: Results, out: Path) -> None:
    pictures = {
        "curves": ("Reward against rounds and CPU time", plots.curves(results)),
        "local-by-task": ("Local reward by task", plots.by_task(results, "local")),
        "heldout-by-task": ("Held-out accuracy by task", plots.by_task(results, "heldout")),
        "spread": ("How solutions spread", plots.spread(results)),
    }
    title, seeds, table = (
        escape(results.sweep.title or "Simulation"),
        results.sweep.seeds,
        arms_table(results),
    )
    method = "Bands and ± are 95% intervals over seeds." if len(seeds) > 1 else "One seed gives no intervals."
    meanings = "".join(
        f"<dt>{name}</dt><dd>{escape(text)}.</dd>" for _, name, _, text in COLUMNS if name in table[0]
    )
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f'<title>{title}</title><link rel="icon" href="data:,"><style>{_STYLE}</style><h1>{title}</h1>',
        f'<p class="note">Seeds: {", ".join(map(str, seeds))}. {method}</p>{_html(table)}',
        f"<details><summary>What the columns mean</summary><dl>{meanings}</dl></details>",
    ]
    for name, (heading, figure) in pictures.items():
        figure.savefig(out / f"{name}.png", dpi=110)
        parts.append(
            f'<h2>{heading}</h2><img alt="{heading}" src="{_inline(out / f"{name}.png", "image/png")}">'
        )
    parts.append(
        f"<h2>Who solved each task first, on an arm's first seed</h2>{_html(spread_table(results))}"
        "<h2>Data</h2>"
    )
    for name, rows in {
        "arms": _arms(results),
        "curves": _curves(results),
        "solutions": _solutions(results),
    }.items():
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        path = out / f"{name}.csv"
        path.write_text(text.getvalue(), encoding="utf-8")
        parts.append(f'<a download="{path.name}" href="{_inline(path, "text/csv")}">{path.name}</a>')
    (out / REPORT_FILE).write_text("\n".join(parts) + "\n</html>\n", encoding="utf-8")


def _arms(results: Results) -> Iterable[Sequence[Any]]:
    rows = [
        {"arm": name, "seed": seed} | figures.as_json()
        for name, arm in results.summary.arms.items()
        for seed, figures in arm.by_seed.items()
    ]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _curves(results: Results) -> Iterable[Sequence[Any]]:
    yield "arm", "measure", "task", "round", "cpu_seconds", "mean", "low", "high"
    for arm in results.outcomes:
        for measure in ("local", "heldout"):
            for task in (ALL_TASKS, *map(curve_name, results.tasks)):
                for point in results.curve(arm, measure, task, points=10**9):
                    yield arm, measure, task, point.round, point.cpu_seconds, *point.reward


def _solutions(results: Results) -> Iterable[Sequence[Any]]:
    yield "arm", "seed", "task", "node", "round", "time", "taught_by"
    for arm, outcomes in results.outcomes.items():
        for outcome in outcomes:
            for *first, teachers in outcome.solutions():
                yield arm, outcome.run.seed, *first, " ".join(teachers)


def _html(table: Table) -> str:
    headings, rows = table
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    return f'<div class="wide"><table><tr>{head}</tr>{body}</table></div>'


def _inline(path: Path, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"
