"""Decides when a node makes its held-out checks, if --eval-every does not."""

import math
from dataclasses import dataclass, field

from swarmnode.types import TeamShare

FIRST_CHECK_SECONDS = 45.0
_MOST_SHARE = 0.1  # of the time that is spent on rounds and checks
_GAP_SHARE, _LONGEST_GAP_SECONDS = 0.25, 300.0  # a model changes ever more slowly, so the gaps grow


@dataclass
class CheckSchedule:
    """Counts the seconds of one run. `limit` is the run's length in seconds, if that is known."""

    limit: float = math.inf
    seconds: float = 0.0  # in rounds and checks
    checking: float = 0.0  # in checks
    last_cost: float = 0.0  # of the last check of the trained model
    team: TeamShare = field(default_factory=TeamShare)  # teammates take turns, and share the tenth
    _checked_at: float | None = None

    def add_round(self, seconds: float) -> None:
        self.seconds += seconds

    def add_check(self, seconds: float, of_start: bool = False) -> None:
        self.seconds, self.checking = self.seconds + seconds, self.checking + seconds
        self.last_cost, self._checked_at = self.last_cost if of_start else seconds, self.seconds

    @property
    def is_due(self) -> bool:
        """True after the first 45 seconds. Later checks wait until they fit in a tenth of the time."""
        if self.seconds * (1 + _GAP_SHARE) > self.limit:  # the run's last check is near
            return False
        if self._checked_at is None:
            return self.seconds >= FIRST_CHECK_SECONDS * (1 + self.team.start * self.team.size)
        has_waited = self.seconds - self._checked_at >= min(_GAP_SHARE * self.seconds, _LONGEST_GAP_SECONDS)
        return has_waited and self.has_room_for(self.last_cost)

    def has_room_for(self, cost: float) -> bool:
        """Whether a check fits in a tenth of the time so far, and leaves room for the run's last check."""
        fits = self.checking + cost <= _MOST_SHARE / self.team.size * (self.seconds + cost)
        return fits and self.checking + cost + self.last_cost <= _MOST_SHARE * self.limit
