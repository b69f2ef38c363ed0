"""Writes a simulation's self-contained HTML report, and beside it the plots and CSV files that it embeds."""

import base64
import csv
import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from swarmnode.sim.reports import plots
from swarmnode.sim.reports.ranking_text import ranking_table, verdict
from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.run_summary import ALL_TASKS, curve_name
from swarmnode.sim.reports.tables import arms_table, spread_table

REPORT_FILE = "report.html"
CsvRows = Iterable[Sequence[object]]


def write_report(results: Results, out: Path, unfinished: Sequence[str]) -> None:
    """`unfinished` names the folder's runs that the results lack."""
    plotters: dict[str, tuple[str, Callable[..., Figure]]] = {
        "curves": ("Reward against rounds and CPU time", plots.curves),
        "local-by-task": ("Local reward by task", partial(plots.by_task, measure="local")),
        "heldout-by-task": ("Held-out accuracy by task", partial(plots.by_task, measure="heldout")),
        "spread": ("How solutions spread", plots.spread),
    }
    pictures = []
    for name, (heading, plot) in plotters.items():
        # Phones get a plot of their own, because the wide one's text is too small for them.
        wide, narrow = _png(plot(results), dpi=110), _png(plot(results, narrow=True), dpi=170)
        (out / f"{name}.png").write_bytes(wide)
        pictures.append((heading, wide, narrow))
    csv_files = {out / "arms.csv": _arms, out / "curves.csv": _curves, out / "solutions.csv": _solutions}
    for path, rows_of in csv_files.items():
        with path.open("w", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(rows_of(results))
    loader = PackageLoader("swarmnode.sim", "reports")
    templates = Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = templates.get_template("report.html.jinja").render(
        title=results.sweep.title or "Simulation",
        seeds=results.sweep.seeds,
        verdict=verdict(results.comparison),
        ranking=ranking_table(results.comparison),
        colours=results.colours,
        unfinished=unfinished,
        arms=arms_table(results),
        spread=spread_table(results),
        pictures=pictures,
        csv_files=csv_files,
    )
    (out / REPORT_FILE).write_text(page, encoding="utf-8")


def _arms(results: Results) -> CsvRows:
    rows = [
        {"arm": name, "seed": seed} | figures.as_json()
        for name, arm in results.summary.arms.items()
        for seed, figures in arm.by_seed.items()
    ]
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _curves(results: Results) -> CsvRows:
    yield "arm", "measure", "task", "round", "cpu_seconds", "mean", "low", "high"
    for arm in results.by_arm:
        for measure in ("local", "heldout"):
            for task in (ALL_TASKS, *map(curve_name, results.tasks)):
                for point in results.curve(arm, measure, task, max_points=None):
                    yield arm, measure, task, point.round, point.cpu_seconds, *point.reward


def _solutions(results: Results) -> CsvRows:
    yield "arm", "seed", "task", "node", "round", "time", "taught_by"
    for arm, runs in results.by_arm.items():
        for finished in runs:
            for task, node, round, time, teachers in finished.solutions:
                yield arm, finished.run.seed, task, node, round, time, " ".join(teachers)


def _png(figure: Figure, dpi: int) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=dpi)
    return picture.getvalue()
