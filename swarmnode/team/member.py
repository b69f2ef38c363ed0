"""One member's copy of its team's weights, between its trainer and the exchanges. Simulated nodes use it too.

The trainer's weights are always the team's, plus this member's unshared change. Neither side waits for the
other: steps that are taken during an exchange are added to its result, and go into the next exchange.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from swarmnode.protocol.team import ExchangePlan, TeamOffer
from swarmnode.storage.team import TeamState
from swarmnode.team.planning import share_of
from swarmnode.types import TeamNews, TeamShare

if TYPE_CHECKING:
    from swarmnode.types import Vector

log = logging.getLogger(__name__)

_LARGEST_WEIGHT = 100.0  # an adapter's weights are near 1 at most, and far larger ones overflow in a model
_MOST_SYNC_SHARE = 0.03  # of the trainer's time that copying its weights may take, while there is no news
_STEPS_FOR_SPEED, _LEAST_STEPS_FOR_SPEED = 32, 4
_IDLE_SECONDS = 30.0


class TeamMember:
    def __init__(
        self,
        peer_id: str,
        weights: "Vector | None",
        record: TeamState | None = None,
        trains: bool = True,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`weights` are the team's as far as this member knows. A seed starts with none."""
        record = record or TeamState()
        self.peer_id, self.share = peer_id, TeamShare(steps=sum(record.status.steps.values()))
        self.sync_cpu_seconds = 0.0  # that the trainer has spent in `sync`
        self._state, self._ledger = bytes.fromhex(record.state), record.status.steps
        self._rollbacks, self._weights = record.status.rollbacks, weights
        self._unshared: Vector | None = None  # the trainer's change that is not in the team's weights
        self._sent: Vector | None = None  # the part of that change which is in the exchange under way
        self._restored: Vector | None = None  # the weights that this member wants the team to go back to
        self._last_seen: Vector | None = None  # the trainer's weights after the last sync, if they count
        self._new_steps = self._unseen_steps = 0
        self._has_news = self._starts_over = False
        self._step_times = deque[float](maxlen=_STEPS_FOR_SPEED)
        self._trains, self._clock, self._next_look = trains, clock, 0.0
        self._lock = threading.RLock()

    def sync(self, read_weights: "Callable[[], Vector]", steps: int) -> TeamNews | None:
        with self._lock:
            started = self._clock()
            if steps and self._speed() == 0:  # a pause says nothing about the member's speed
                self._step_times.clear()
            self._step_times.extend([started] * steps)
            self._unseen_steps += steps
            is_due = self._unseen_steps and (started >= self._next_look or not steps)
            if self._restored is not None or not (is_due or self._has_news or self._last_seen is None):
                return None
            cpu, news = time.thread_time(), self._take_steps(read_weights)
            self.sync_cpu_seconds += time.thread_time() - cpu
            self._next_look = started + (self._clock() - started) / _MOST_SYNC_SHARE
            return news

    def _take_steps(self, read_weights: "Callable[[], Vector]") -> TeamNews | None:
        assert self._weights is not None
        steps, self._unseen_steps = self._unseen_steps, 0
        if self._last_seen is not None and steps:
            before, self._last_seen = self._last_seen, read_weights()
            change = self._last_seen - before
            self._unshared = change if self._unshared is None else np.add(change, self._unshared, out=change)
            self._new_steps += steps
        if self._last_seen is not None and not self._has_news:
            return None
        self._last_seen = self._weights if self._unshared is None else self._weights + self._unshared
        news = TeamNews(self._last_seen, self._weights, self._starts_over)
        self._has_news = self._starts_over = False
        return news

    def lose_track(self) -> None:
        with self._lock:
            self._last_seen = None

    def restore(self, weights: "Vector") -> None:
        with self._lock:
            self._restored, self._new_steps = weights, 0

    def stop_training(self) -> None:
        self._trains = False

    def offer(self) -> TeamOffer:
        with self._lock:
            return TeamOffer(
                state=self._state,
                ledger=self._ledger,
                rollbacks=self._rollbacks,
                size=0 if self._weights is None else len(self._weights),
                new_steps=self._new_steps,
                speed=self._speed(),
                restores=self._restored is not None,
            )

    def contribution(self, plan: ExchangePlan) -> "Vector":
        """What this member puts into the plan's weighted mean."""
        seat = plan.seat_of(self.peer_id)
        with self._lock:
            self._sent = self._unshared if seat.new_steps else None
            if seat.starts_over and seat.weight and self._restored is not None:
                return self._restored
            if self._weights is None or len(self._weights) != plan.size:
                return np.zeros(plan.size, np.float32)
            if self._sent is None or not seat.part:
                return self._weights
            # Members that took themselves for alone have learned the same things, which must not add up.
            size = max(self.share.size, seat.contributors)
            scaled = self._sent * np.float32(1 / (size * seat.part))
            scaled += self._weights
            return scaled

    def finish(self, plan: ExchangePlan, mean: "Vector") -> bool:
        """Makes `mean` the team's weights. Returns False, and changes nothing, if they cannot be used."""
        seat = plan.seat_of(self.peer_id)
        if self._weights is not None and len(self._weights) != len(mean):
            log.warning(
                "The team's adapter has another shape than this node's. Use one release on all nodes."
            )
            return False
        if len(mean) and not -_LARGEST_WEIGHT < mean.min() <= mean.max() < _LARGEST_WEIGHT:  # NaN fails too
            log.warning(
                "An exchange failed, because a member's weights did not arrive whole, or were far too large. "
                "This node keeps its weights, and its steps go into the next exchange."
            )
            return False
        with self._lock:
            if seat.starts_over:
                self._unshared = self._last_seen = self._restored = None
                self._new_steps, self._starts_over = 0, True
            elif self._sent is not None and self._unshared is not None:
                self._unshared = None if self._unshared is self._sent else self._unshared - self._sent
                self._new_steps = max(0, self._new_steps - seat.new_steps)
            if plan.size and (seat.starts_over or plan.state != self._state):
                self._weights, self._has_news = mean, True
            self._state, self._ledger, self._rollbacks = plan.state, plan.ledger, plan.rollbacks
            self.share = share_of(self.peer_id, plan.seats, sum(plan.ledger.values()))
        return True

    def saved(self) -> "tuple[TeamOffer, Vector | None]":
        """The team's weights, with the offer that describes them."""
        with self._lock:
            return self.offer(), self._weights

    def _speed(self) -> float | None:
        """Steps a second of late. 0 once the member has been idle for 30 seconds and 8 of its usual steps."""
        times, now = self._step_times, self._clock()
        if not self._trains or len(times) < _LEAST_STEPS_FOR_SPEED or times[-1] == times[0]:
            return None if self._trains else 0.0
        step_seconds = (times[-1] - times[0]) / (len(times) - 1)
        return 0.0 if now - times[-1] > max(_IDLE_SECONDS, 8 * step_seconds) else 1 / step_seconds
