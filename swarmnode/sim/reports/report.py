"""One HTML page that needs nothing beside it, and its pictures and numbers as files."""

import base64
import csv
import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from swarmnode.sim.reports import plots
from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.tables import COLUMNS, Table, arms_table, spread_table
from swarmnode.sim.reports.tally import ALL_TASKS, curve_name

REPORT_FILE = "report.html"
_NARROW = "640px"
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --text: #1c2430; --muted: #4a5568; --line: #dde2ea }
body { font: 16px/1.5 system-ui, sans-serif; background: var(--page); color: var(--text) }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1, h2 { line-height: 1.25 } img { width: 100% } .wide { overflow-x: auto } dt { font-weight: 600 }
dl, .note { font-size: .9rem; color: var(--muted) } a { margin-right: .5rem; white-space: nowrap }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; width: 100% }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid var(--line) }
th { overflow-wrap: normal; vertical-align: bottom } td { white-space: pre }
th:first-child, td:first-child { text-align: left }
@media screen and (prefers-color-scheme: dark) {
  :root { --page: #141414; --text: #e5ebf1; --muted: #a5b1bd; --line: #333c46 }
  img { filter: invert(.92) hue-rotate(180deg) }
}
@media (max-width: NARROW) {
  h1 { font-size: 1.5rem } h2 { font-size: 1.2rem }
  table, tbody { display: block } thead, td:empty { display: none }
  tbody tr { display: grid; grid-template-columns: repeat(3, minmax(0, 1fr)); gap: .2rem .6rem }
  tbody tr { padding: .6rem 0; border-bottom: 1px solid var(--line) }
  td { padding: 0; border: 0; text-align: left; white-space: pre-wrap }
  td:first-child { grid-column: 1 / -1; font-weight: 600 }
  td + td::before { content: attr(data-label); display: block; font-size: .7rem; color: var(--muted) }
}
""".replace("NARROW", _NARROW)


def write_report(results: Results, out: Path) -> None:
    pictures: dict[str, tuple[str, Callable[[bool], Figure]]] = {
        "curves": ("Reward against rounds and CPU time", partial(plots.curves, results)),
        "local-by-task": ("Local reward by task", partial(plots.by_task, results, "local")),
        "heldout-by-task": ("Held-out accuracy by task", partial(plots.by_task, results, "heldout")),
        "spread": ("How solutions spread", partial(plots.spread, results)),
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
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<title>{title}</title><link rel="icon" href="data:,"><style>{_STYLE}</style><h1>{title}</h1>',
        f'<p class="note">Seeds: {", ".join(map(str, seeds))}. {method}</p>{_html(table)}',
        f"<details><summary>What the columns mean</summary><dl>{meanings}</dl></details>",
    ]
    for name, (heading, draw) in pictures.items():
        # Shrunk to a phone's width, the wide picture's text could not be read.
        wide, narrow = _png(draw(False), 110), _png(draw(True), 170)
        (out / f"{name}.png").write_bytes(wide)
        parts.append(
            f'<h2>{heading}</h2><picture><source media="(max-width: {_NARROW})" '
            f'srcset="{_inline(narrow, "image/png")}">'
            f'<img alt="{heading}" src="{_inline(wide, "image/png")}"></picture>'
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
        parts.append(
            f'<a download="{path.name}" href="{_inline(path.read_bytes(), "text/csv")}">{path.name}</a>'
        )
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

    def cells(row: list[str]) -> str:
        pairs = zip(headings, row, strict=True)
        return "".join(f'<td data-label="{escape(label)}">{escape(cell)}</td>' for label, cell in pairs)

    body = "".join(f"<tr>{cells(row)}</tr>" for row in rows)
    return f'<div class="wide"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _png(figure: Figure, dpi: int) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=dpi)
    return picture.getvalue()


def _inline(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
