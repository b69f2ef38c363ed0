"""The comparison of arms as text: a verdict and a table, for the terminal, the report and the dashboard."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from swarmnode.progress import round_span
from swarmnode.sim.reports.comparison import Comparison, Measure, Scores, Standing
from swarmnode.sim.reports.estimates import Estimate
from swarmnode.storage.metrics.summary import RECENT

_MEASURES = {"heldout": "held-out reward", "local": "local reward"}
_INTERVAL = " With several seeds, ± is the 95% interval."


class Column(NamedTuple):
    heading: str
    meaning: str


class Row(NamedTuple):
    arm: str
    cells: list[str]  # one for each column, and empty where the figure is not known


class RankingTable(NamedTuple):
    columns: list[Column]
    rows: list[Row]


def verdict(comparison: Comparison) -> list[str]:
    """Sentences that say which arm leads at equal rounds and at equal CPU, and how the baseline did."""
    ranked = [one for one in comparison.standings.values() if one.at_equal_rounds.rank]
    if not ranked:
        return []
    at_rounds = [(one, one.at_equal_rounds) for one in ranked]
    if comparison.ranked_by == "heldout":
        when = f"At round {comparison.heldout_round:,}"
    else:
        when = f"In {_recent_rounds(comparison)}"
    sentences = [f"{when}, {_who_leads(comparison, at_rounds, comparison.ranked_by)}."]
    at_cpu = [(one, one.at_equal_cpu) for one in ranked if one.at_equal_cpu.rank]
    if len(at_cpu) > 1:
        leader = _who_leads(comparison, at_cpu, comparison.ranked_by_at_equal_cpu)
        sentences.append(f"At equal CPU, {_cpu_seconds(comparison)} s a node, {leader}.")
    return sentences + _doubts(comparison, ranked)


def ranking_table(comparison: Comparison) -> RankingTable:
    """A row for each arm, the best at equal rounds first."""
    cpu_measure = comparison.ranked_by_at_equal_cpu
    columns: dict[Column, Callable[[Standing], str]] = {}

    def add(heading: str, meaning: str, cell: Callable[[Standing], str]) -> None:
        columns[Column(heading, meaning)] = cell

    add(
        "Arm",
        "An arm of the scenario. Gains are measured against the baseline.",
        lambda one: f"{one.arm} (baseline)" if one.arm == comparison.baseline else one.arm,
    )
    add(
        "Rank at equal rounds",
        f"By {_MEASURES[comparison.ranked_by]}. An arm that has not reached that round has no rank yet.",
        lambda one: str(one.at_equal_rounds.rank or ""),
    )
    if comparison.heldout_round:
        add(
            f"Held out at round {comparison.heldout_round:,}",
            f"Reward on questions that nobody trained on, at the last check that all share.{_INTERVAL}",
            lambda one: _score(comparison, one.at_equal_rounds.heldout),
        )
    add(
        f"Local reward in {_recent_rounds(comparison)}" if comparison.shared_round else "Local reward",
        f"A node's mean reward on its own samples.{_INTERVAL}",
        lambda one: _score(comparison, one.at_equal_rounds.local),
    )
    add(
        "Rank at equal CPU",
        f"By {_MEASURES[cpu_measure]}, once each node has used as much CPU time as one of the cheapest arm. "
        "The network's share of that time is added when a run ends.",
        lambda one: str(one.at_equal_cpu.rank or ""),
    )
    add(
        f"{'Held out' if cpu_measure == 'heldout' else 'Local reward'} at {_cpu_seconds(comparison)} CPU s",
        "Interpolated between held-out checks, at that many CPU seconds a node."
        if cpu_measure == "heldout"
        else f"The mean of the last {RECENT} rounds that fit in that many CPU seconds a node.",
        lambda one: _score(comparison, one.at_equal_cpu.of(cpu_measure)),
    )
    add("Nodes", "The nodes in the arm. Faulty and unmeasured nodes are in no figure.", _node_count)
    add(
        "Seeds",
        f"The seeds that have reached round {comparison.shared_round:,}. This row is their mean.",
        lambda one: ", ".join(map(str, one.seeds)),
    )
    rows = [Row(arm, [cell(one) for cell in columns.values()]) for arm, one in comparison.standings.items()]
    return RankingTable(list(columns), rows)


def _who_leads(comparison: Comparison, arms: Sequence[tuple[Standing, Scores]], measure: Measure) -> str:
    def score(scores: Scores) -> str:
        return _score(comparison, scores.of(measure), with_interval=False)

    def named(standing: Standing) -> str:
        nodes = f"{standing.nodes:,} {'node' if standing.nodes == 1 else 'nodes'}"
        return f"{'the baseline ' if standing.arm == comparison.baseline else ''}{standing.arm} ({nodes})"

    leaders = [(standing, scores) for standing, scores in arms if scores.rank == 1]
    names = " and ".join(named(standing) for standing, _ in leaders)
    verb = "has" if len(arms) == 1 else "leads with" if len(leaders) == 1 else "tie with"
    text = f"{names} {verb} a {_MEASURES[measure]} of {score(leaders[0][1])}"
    # The rival is the baseline, or the runner-up if the baseline leads or there is none.
    rivals = sorted(
        (one for one in arms if one[1].rank != 1),
        key=lambda one: (one[0].arm != comparison.baseline, one[1].rank),
    )
    return f"{text}, against {score(rivals[0][1])} for {named(rivals[0][0])}" if rivals else text


def _doubts(comparison: Comparison, ranked: Sequence[Standing]) -> list[str]:
    """Says when the lead at equal rounds may be chance."""
    scores = [score for one in ranked[:2] if (score := one.at_equal_rounds.of(comparison.ranked_by))]
    if len(scores) < 2 or ranked[1].at_equal_rounds.rank == 1:
        return []
    first, second = scores
    if first.low is None or second.high is None:
        return ["One seed gives no interval, so a small lead may be chance."]
    if first.low <= second.high:
        return [f"The intervals of {ranked[0].arm} and {ranked[1].arm} overlap, so the lead may be chance."]
    return []


def _score(comparison: Comparison, score: Estimate | None, with_interval: bool = True) -> str:
    if score is None:
        return ""
    means = (
        one.mean
        for standing in comparison.standings.values()
        for scores in (standing.at_equal_rounds, standing.at_equal_cpu)
        for one in (scores.local, scores.heldout)
        if one
    )
    style = ".1%" if all(0 <= mean <= 1 for mean in means) else ".2f"  # reward functions have any scale
    if with_interval and score.high is not None:
        return f"{score.mean:{style}} ±{score.high - score.mean:{style}}"
    return format(score.mean, style)


def _node_count(standing: Standing) -> str:
    if standing.measured_nodes == standing.nodes:
        return f"{standing.nodes:,}"
    return f"{standing.nodes:,} ({standing.measured_nodes:,} measured)"


def _recent_rounds(comparison: Comparison) -> str:
    last = comparison.shared_round
    return round_span(max(1, last - RECENT + 1), max(1, last))


def _cpu_seconds(comparison: Comparison) -> str:
    seconds = comparison.equal_cpu_seconds
    return f"{seconds:,.0f}" if seconds >= 100 else f"{seconds:.3g}"
