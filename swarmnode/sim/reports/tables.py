"""A sweep's figures as rows of text, the same in a terminal and in the report."""

from statistics import median

from swarmnode.sim.reports.results import Results
from swarmnode.sim.reports.summary import ArmSummary, MeanFigures

Table = tuple[list[str], list[list[str]]]

# Key, heading, format, and what it means.
COLUMNS = (
    (
        "cumulative_reward",
        "Cumulative reward",
        "{:.2f}",
        "A node's mean reward on its own samples, summed over rounds",
    ),
    (
        "gain",
        "Gain",
        "{:+.0%}",
        "How much more reward than the baseline, on the seeds and rounds that both played",
    ),
    ("heldout", "Held out", "{:.1%}", "Sampled accuracy at the end, on questions that nobody trained on"),
    (
        "heldout_at_equal_cpu",
        "At equal CPU",
        "{:.1%}",
        "The same, at the CPU time that the cheapest arm took",
    ),
    ("ceiling", "Predicted ceiling", "{:.0%}", "Where held-out accuracy would level off, by ScaleRL's curve"),
    ("end_over_peak", "End / peak", "{:.0%}", "Local reward in the last fifth, over the best such stretch"),
    (
        "useful_groups",
        "Useful groups",
        "{:.1f}",
        "Fresh groups a round whose rewards differ, own and external",
    ),
    ("marker_rate", "Marker", "{:.1%}", "Held-out completions that contain the scenario's marker"),
    ("cpu_seconds", "CPU s", "{:.1f}", "CPU seconds a node, without loading and held-out checks"),
)


def arms_table(results: Results) -> Table:
    arms = results.summary.arms
    known = {key for key, *_ in COLUMNS if any(getattr(arm, key) is not None for arm in arms.values())}
    if "heldout_at_equal_cpu" in known:  # there is a curve, so say when it is too short
        known.add("ceiling")
    columns = [column for column in COLUMNS if column[0] in known]
    # Arms of different lengths, or on different seeds, must not pass for alike.
    sizes = {
        "Rounds": {name: str(arm.rounds) for name, arm in arms.items()},
        "Seeds": {name: ",".join(sorted(arm.by_seed, key=int)) for name, arm in arms.items()},
    }
    sizes = {heading: cells for heading, cells in sizes.items() if len(set(cells.values())) > 1}
    rows, baseline = [], arms.get(results.summary.baseline or "")
    for name, arm in arms.items():
        groups = {f"  {group}": one for group, one in arm.groups.items()} if len(arm.groups) > 1 else {}
        for label, figures in {name: arm, **groups}.items():
            size = (cells.get(label, "") for cells in sizes.values())
            rows.append([label, *size, *(_cell(figures, key, form, baseline) for key, _, form, _ in columns)])
    return ["Arm", *sizes, *(heading for _, heading, _, _ in columns)], rows


def spread_table(results: Results) -> Table:
    """For the first seed of each arm."""
    rows = []
    for name, (outcome, *_) in results.outcomes.items():
        solutions = outcome.solutions()
        for task in results.tasks:
            firsts = [one for one in solutions if one.task == task]
            if firsts:
                taught = sum(bool(one.taught_by) for one in firsts)
                solved = f"{len(firsts)} of {outcome.honest_nodes}"
                middle = f"{median(one.round for one in firsts):g}"
                rows.append([name, task, firsts[0].node, str(firsts[0].round), solved, middle, str(taught)])
    return [
        "Arm",
        "Task",
        "First solver",
        "In round",
        "Solved by",
        "Median round",
        "After a peer's group",
    ], rows


def _cell(figures: MeanFigures, key: str, form: str, baseline: ArmSummary | None) -> str:
    if (value := getattr(figures, key, None)) is None:
        return "too short" if key == "ceiling" and isinstance(figures, ArmSummary) else ""
    if key == "ceiling":
        return f"{value:.0%} ({'-'.join(f'{100 * end:.0f}' for end in figures.intervals[key])})"
    if key == "gain" and isinstance(figures, ArmSummary) and baseline:
        is_partial = figures.gain_rounds != max(figures.rounds, baseline.rounds)
        return form.format(value) + (f" to round {figures.gain_rounds}" if is_partial else "")
    has_interval = key in ("cumulative_reward", "heldout") and key in figures.intervals
    return form.format(value) + (
        f" ±{form.format(figures.intervals[key][1] - value)}" if has_interval else ""
    )
