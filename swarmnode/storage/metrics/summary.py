"""The summary of a node's rounds: its totals, recent averages and curves.

`status`, the signed status record, the dashboard, Prometheus and simulation reports all use it.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from statistics import fmean

from swarmnode.storage.metrics.curve import Curve
from swarmnode.storage.metrics.lessons import Lessons
from swarmnode.storage.records import HeldOutCheck, KnownMember, NodeStatus, RoundMetrics

RECENT = 20
_MAX_CHECKS, _MAX_ORIGINS_IN_STATUS, _MAX_ORIGINS = 64, 128, 4096
COUNTS = (
    *("groups_sampled", "groups_flat", "groups_used", "rollbacks", "questions_skipped"),
    *("answers_used", "demonstrations_made", "demonstrations_used"),
)


class Checks:
    """A node's held-out checks, as far back as a rollback is likely to go."""

    def __init__(self) -> None:
        self.last: RoundMetrics | None = None
        self._by_round: dict[int, HeldOutCheck] = {}
        self._inputs: dict[str, str] = {}  # from the newest line that has `inputs`

    def add(self, line: RoundMetrics) -> None:
        self._inputs = line.inputs or self._inputs
        if self.last and line.inputs and not same_inputs(self.last, line):
            self.last, self._by_round = None, {}
        if line.heldout is None:
            return
        self.last = line
        if line.rolled_back_to is None:
            self._by_round[line.round] = line.figures()
            if len(self._by_round) > _MAX_CHECKS:
                del self._by_round[next(iter(self._by_round))]

    @property
    def present_round(self) -> int | None:
        """The round of the weights that `present` describes."""
        if self.last is None:
            return None
        return self.last.round if self.last.rolled_back_to is None else self.last.rolled_back_to

    def present(self, base: HeldOutCheck) -> HeldOutCheck:
        """The check of the node's current weights. After a rollback that is an earlier check, or `base`."""
        if self.last is None or (back := self.last.rolled_back_to) is None:
            return self.last or HeldOutCheck(inputs=self._inputs)
        earlier = self._by_round.get(back, HeldOutCheck() if back else base)
        return earlier if same_inputs(earlier, self.last) else HeldOutCheck(inputs=self._inputs)


class NodeSummary:
    """Sums up one node's rounds, a metrics line at a time, in bounded memory.

    Curves and origins take most of that memory, so a caller that follows thousands of nodes leaves them out.
    """

    def __init__(self, keep_curves: bool = False, keep_origins: bool = True) -> None:
        self._keep_curves, self._keep_origins = keep_curves, keep_origins
        self.last: RoundMetrics | None = None
        self.last_sampled: RoundMetrics | None = None  # the last round that has a reward
        self.rounds, self.cumulative_reward, self.cpu_seconds = 0, 0.0, 0.0
        self.checks = Checks()
        self.counts = dict.fromkeys(COUNTS, 0)
        self.solved: dict[str, float] = {}
        self.learned_from: Counter[str] = Counter()
        self._rewards: deque[tuple[int, float | None]] = deque(maxlen=RECENT)  # with their rounds
        self._seconds: deque[float] = deque(maxlen=RECENT)
        # For each recent round and task: its mean reward, and its share of the round's episodes.
        self._by_task: deque[dict[str, tuple[float, float]]] = deque(maxlen=RECENT)
        self.lessons, self._has_reward_functions = Lessons(), False
        # With `keep_curves`: the newest lines, and curves by task. The key None is all tasks together.
        self.recent: deque[RoundMetrics] = deque(maxlen=RECENT)
        self.local: defaultdict[str | None, Curve] = defaultdict(Curve)
        self.heldout: defaultdict[str | None, Curve] = defaultdict(Curve)
        self.parts: defaultdict[str, Curve] = defaultdict(Curve)  # by reward function
        self.loss = Curve()  # of the rounds that imitated a file's answers

    def add(self, line: RoundMetrics) -> None:
        self.last, counts = line, self.counts
        self.rounds += 1
        self.cpu_seconds += line.cpu_seconds
        if line.reward_local is not None:
            self.last_sampled = line
        # A round with no samples repeats the last reward. Failing nodes skip sampling most, so leaving those
        # rounds out would raise a swarm's mean.
        if self.last_sampled:
            self.cumulative_reward += self.last_sampled.reward_local or 0.0
        self.checks.add(line)
        self._rewards.append((line.round, line.reward_local))
        self._seconds.append(line.seconds)
        self._by_task.append(_with_shares(line))
        for task, reward in line.reward_by_task.items():
            if reward > 0:
                self.solved.setdefault(task, line.time)
        if line.reward_local is not None:
            self._has_reward_functions = bool(line.reward_parts)
        if self._keep_origins:
            self.learned_from.update(line.origins)
            self.lessons.add(line, lambda: self.reward_by_task)
        if len(self.learned_from) > _MAX_ORIGINS:  # anyone can create peer ids, so this table is capped
            self.learned_from = Counter(dict(self.learned_from.most_common(_MAX_ORIGINS // 2)))
        counts["groups_sampled"] += line.groups_local
        counts["groups_flat"] += line.groups_flat
        counts["groups_used"] += line.groups_external
        if line.rolled_back_to is not None:
            counts["rollbacks"] += 1
        for name in ("questions_skipped", "answers_used", "demonstrations_made", "demonstrations_used"):
            counts[name] += getattr(line, name)
        if self._keep_curves:
            self.recent.append(line)
            _extend(self.local, line.round, line.reward_local, line.reward_by_task)
            _extend(self.heldout, line.round, line.heldout, line.heldout_by_task)
            for name, reward in line.reward_parts.items():
                self.parts[name].add(line.round, reward)
            if line.imitation_loss is not None:
                self.loss.add(line.round, line.imitation_loss)

    def add_final_check(self, check: HeldOutCheck) -> None:
        """Adds the held-out check that a simulation makes after a node's last round."""
        if self.last and check.heldout is not None and check.heldout != self.last.heldout:
            self.last = self.last.model_copy(update=check.given_fields() | {"rolled_back_to": None})
            self.checks.add(self.last)
            _extend(self.heldout, self.last.round, check.heldout, check.heldout_by_task)

    def restore(self, earlier: NodeStatus) -> None:
        """Merges in a saved status, which also counts rounds that a kill undid or log rotation dropped."""
        self.counts = {name: max(count, getattr(earlier, name) or 0) for name, count in self.counts.items()}
        self.learned_from |= Counter(earlier.learned_from)
        self.solved |= earlier.solved

    @property
    def reward(self) -> float | None:
        rewards = [reward for _, reward in self._rewards if reward is not None]
        return fmean(rewards) if rewards else None

    @property
    def reward_by_task(self) -> dict[str, float]:
        """Each task's mean in the rounds of `reward`, which is therefore a weighted mean of these."""
        sums, shares = defaultdict[str, float](float), defaultdict[str, float](float)
        for tasks in self._by_task:
            for task, (reward, share) in tasks.items():
                sums[task] += reward * share
                shares[task] += share
        return {task: sums[task] / shares[task] for task in sums}

    @property
    def reward_rounds(self) -> tuple[int, int] | None:
        """The first and the last of the rounds that `reward` is the mean of."""
        rounds = [round for round, reward in self._rewards if reward is not None]
        return (rounds[0], rounds[-1]) if rounds else None

    @property
    def round_seconds(self) -> float | None:
        return fmean(self._seconds) if self._seconds else None

    def as_status(self, base: HeldOutCheck) -> dict[str, object]:
        """Fields of a NodeStatus."""
        check, last_check = self.checks.present(base), self.checks.last
        return {
            **self.counts,
            "reward_local": self.last.reward_local if self.last else None,
            "reward_recent": self.reward,
            "round_seconds": self.round_seconds,
            "reward_rounds": self.reward_rounds,
            "has_reward_functions": self._has_reward_functions,
            "heldout": check.heldout,
            "heldout_round": None if check.heldout is None else self.checks.present_round,
            "heldout_questions": check.heldout_questions,
            "rolled_back_to": last_check.rolled_back_to if last_check else None,
            "teachers": self.lessons.teachers(),
            "lessons": self.lessons.progress(self.reward_by_task),
            "heldout_base": _comparable_base_score(check, base),
            "solved": dict(self.solved),
            "learned_from": dict(self.learned_from.most_common(_MAX_ORIGINS_IN_STATUS)),
        }


def _with_shares(line: RoundMetrics) -> dict[str, tuple[float, float]]:
    """Each task's reward with its share of the round's episodes. Without the counts, every share is 1."""
    episodes = line.episodes_by_task
    total = sum(episodes.values())
    return {
        task: (reward, episodes[task] / total if episodes.get(task, 0) > 0 and total > 0 else 1.0)
        for task, reward in line.reward_by_task.items()
    }


def _extend(
    curves: defaultdict[str | None, Curve], round: int, overall: float | None, by_task: dict[str, float]
) -> None:
    if overall is not None:
        curves[None].add(round, overall)
        for task, value in by_task.items():
            curves[task].add(round, value)


def groups_taught(members: Iterable[KnownMember]) -> Counter[str]:
    """For each node, how many of its groups the other members report having trained on."""
    counts: Counter[str] = Counter()
    for member in (one for one in members if not one.shut_out):
        counts.update({key: count for key, count in member.learned_from.items() if key != member.peer_id})
    return counts


def same_inputs(one: HeldOutCheck, other: HeldOutCheck) -> bool:
    """Whether two checks share tasks, all asked and scored alike. True if either records no `inputs`."""
    if not (one.inputs and other.inputs):
        return True
    shared = one.inputs.keys() & other.inputs.keys()
    return bool(shared) and all(one.inputs[task] == other.inputs[task] for task in shared)


def _comparable_base_score(check: HeldOutCheck, base: HeldOutCheck) -> float | None:
    """The base model's score on the tasks of `check`, or None if `base` has no comparable score."""
    before, now = base.heldout_by_task, check.heldout_by_task
    if not same_inputs(check, base):
        return None
    if not (before and now) or before.keys() == now.keys():
        return base.heldout
    return fmean(before[task] for task in now) if now.keys() <= before.keys() else None
