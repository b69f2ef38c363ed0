"""Paces a contributor behind --endpoint, so that it buys only the completions that will be used."""

import math
import time
from collections.abc import Callable
from typing import Protocol

from swarmnode.storage.records import RoundMetrics

# These amounts are in groups. A demonstration counts as one group.
_MOST_CREDIT = 48  # a learner's buffer, plus what it trains on between two status records
_CREDIT_PER_USE = 1.25  # some groups are lost on the way, or are cut by a learner's guards
_EPISODES_PER_GROUP = 8  # completions that nobody can use cost credit at this rate
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 30.0, 3600.0


class Audience(Protocol):
    """What the network process knows about the peers that use this node's groups."""

    taught: int  # this node's groups that members report having trained on
    learners: int  # members that are training now

    @property
    def peers(self) -> int: ...

    def is_taken_up(self) -> bool:
        """Whether peers have fetched most of this node's groups, or most of its demonstrations."""


class SamplingCredit:
    """A budget of groups. Each round spends some, and members refill it by training on this node's groups.

    If the credit is used up while a learner is present, one trial round is played after a wait. The wait
    doubles each time.
    """

    def __init__(
        self, audience: Audience, group_size: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._audience, self._group_size, self._clock = audience, group_size, clock
        self._credit: float = _MOST_CREDIT
        self._taught, self._learners = audience.taught, 0
        self._last_round, self._wait = -math.inf, _FIRST_WAIT_SECONDS

    def allows_a_round(self) -> bool:
        taught, learners = self._audience.taught, self._audience.learners
        if taught > self._taught or learners > self._learners:
            self._wait = _FIRST_WAIT_SECONDS
        if learners > self._learners:  # a new learner has had no chance to use anything yet
            self._credit = max(self._credit, _MOST_CREDIT / 2)
        self._credit = min(_MOST_CREDIT, self._credit + _CREDIT_PER_USE * max(0, taught - self._taught))
        self._taught, self._learners = taught, learners
        if not (self._audience.peers and self._audience.is_taken_up()):
            return False
        return self._credit > 0 or (learners > 0 and self._clock() - self._last_round >= self._wait)

    def spend_on(self, played: RoundMetrics) -> None:
        if self._credit <= 0:
            self._wait = min(2 * self._wait, _LONGEST_WAIT_SECONDS)
        offered = played.groups_local - played.groups_flat + played.demonstrations_made
        bought = played.groups_local * self._group_size + played.demonstrations_made
        cost = max(offered, bought / _EPISODES_PER_GROUP, 1)
        if not (offered or self._learners):  # nobody asks for anything, so wait for a learner
            cost = _MOST_CREDIT
        self._credit, self._last_round = max(self._credit, 0) - cost, self._clock()
