"""What summary.json holds. docs/simulation.md describes the keys."""

from swarmnode.storage.records import Record


class Figures(Record):
    """The figures of one run, or their means over seeds. A group of nodes has only the first three."""

    cumulative_reward: float = 0.0
    heldout: float | None = None
    cpu_seconds: float = 0.0
    useful_groups: float | None = None
    external_share: float | None = None
    end_over_peak: float | None = None
    completion_length: float | None = None
    marker_rate: float | None = None
    network_cpu_seconds: float | None = None
    bytes_sent: float | None = None


class MeanFigures(Figures):
    intervals: dict[str, tuple[float, float]]


class ArmSummary(MeanFigures):
    nodes: int
    rounds: int
    rejected: dict[str, int]
    distrusted: list[str]
    groups: dict[str, MeanFigures]
    by_seed: dict[str, Figures]
    gain: float | None = None
    gain_rounds: int | None = None
    rank: int | None = None
    rank_at_equal_cpu: int | None = None
    reward: float | None = None
    reward_at_equal_cpu: float | None = None
    heldout_at_shared_round: float | None = None
    heldout_at_equal_cpu: float | None = None
    ceiling: float | None = None
    rounds_to_target: float | None = None
    cpu_seconds_to_target: float | None = None
    times_sooner: float | None = None  # the baseline's CPU seconds to the target, over this arm's


class Summary(Record):
    format: int
    title: str
    seeds: tuple[int, ...]
    baseline: str | None
    target: float | None = None
    shared_round: int
    heldout_round: int | None
    equal_cpu_seconds: float
    ranked_by: str
    ranked_by_at_equal_cpu: str
    arms: dict[str, ArmSummary]
