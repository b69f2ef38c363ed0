"""A real node's part in its team: it answers the averaging process, applies exchanges, and saves them."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from statistics import median
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from swarmnode.progress import counted
from swarmnode.protocol.rules import swarm_rules
from swarmnode.protocol.team import MAX_MESSAGE_BYTES, ExchangePlan, TeamCheck, TeamOffer
from swarmnode.storage.files import open_private
from swarmnode.storage.records import TeamStatus
from swarmnode.storage.team import TeamState
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.team.member import TeamMember
from swarmnode.team.messages import Cost, Outcome, Situation, Start
from swarmnode.team.planning import plan_exchange
from swarmnode.team.results import TeamResults
from swarmnode.team.supervisor import TICK_SECONDS, Supervisor

if TYPE_CHECKING:
    from swarmnode.types import Vector

log = logging.getLogger(__name__)

_SAVE_SECONDS = 30.0
_SECONDS_TO_LEAVE, _SECONDS_TO_LEAVE_IN_A_HURRY = 60.0, 10.0
_SECONDS_BEFORE_GOING_ALONE = 60.0
_COSTS_KEPT, _LEAST_CORE_SHARE = 5, 0.2


class TeamProcess:
    """Make it early, since the process takes seconds to start. `begin` then gives it the weights."""

    member: TeamMember

    def __init__(
        self, files: SwarmFiles, network: NetworkProcess, peer_id: str, bandwidth: float | None
    ) -> None:
        self._files, self._network, self._peer_id, self._bandwidth = files, network, peer_id, bandwidth
        self._saved = files.team.state()
        self._status = self._saved[0].status if self._saved else TeamStatus()
        self._manifest: bytes | None = None
        self._follow_manifest()
        self.results = TeamResults(files.team, self._status.curve, lambda: self._rules)
        self.is_ending = self._is_leaving = self._is_exchanging = False
        self._plan: ExchangePlan | None = None  # of the last exchange that worked
        self._costs = deque[float](maxlen=_COSTS_KEPT)
        self._cpu_counted = 0.0  # of the trainer's syncs, and of the thread that answers the process
        self._clocks = time.process_time(), time.monotonic()
        self._has_left, self._supervisor = (
            threading.Event(),
            Supervisor(network, self._reply_to, self._on_tick),
        )

    def __enter__(self) -> Self:
        self._supervisor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._supervisor.close()
        self._files.team.exchange_file.unlink(missing_ok=True)
        if self._supervisor.is_ready.is_set():
            self._go_alone()
            self._save()

    def begin(self, first_weights: "Vector | None") -> None:
        """`first_weights` are the untrained adapter's, used if the home has none. None for a seed."""
        record, weights = self._saved or (None, first_weights)
        self.member = TeamMember(self._peer_id, weights, record, trains=first_weights is not None)
        self._saved, self._worked_at = None, time.monotonic()
        self._counted_at = self._saved_at = self._worked_at
        self._save()
        self._supervisor.is_ready.set()

    def wait_for_first_exchange(self, seconds: float, check_for_stop: Callable[[], None]) -> None:
        """Spares a latecomer from training weights that it is about to replace."""
        deadline = time.monotonic() + seconds
        while self._plan is None and (time.monotonic() < deadline or self._is_exchanging):
            check_for_stop()
            time.sleep(TICK_SECONDS)
        self._clocks = time.process_time(), time.monotonic()

    def leave(self, is_hurried: Callable[[], bool]) -> None:
        """Stays until the team has this member's steps and all have the best model, within a time limit."""
        self.member.stop_training()
        self.is_ending, self._is_leaving, started = False, True, time.monotonic()
        while self._network.peers and not self._has_left.wait(TICK_SECONDS):
            limit = _SECONDS_TO_LEAVE_IN_A_HURRY if is_hurried() else _SECONDS_TO_LEAVE
            if time.monotonic() - started > limit:
                log.info("Some members may lack the best model. `swarmnode seed` in this home passes it on.")
                return

    def status(self) -> TeamStatus:
        best = self.results.best
        return self._status.model_copy(
            update={"curve": self.results.curve, "best": (best.steps, best.score) if best else None}
        )

    def _on_tick(self) -> None:
        patience = _SECONDS_BEFORE_GOING_ALONE + 2 * (self._plan.interval if self._plan else 0)
        if time.monotonic() - self._worked_at > patience and not self._is_exchanging:
            log.warning("No exchange of weights has worked lately. This node trains alone until one does.")
            self._go_alone()
        if time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save()

    def _reply_to(self, kind: str, body: Any) -> object:
        if kind == "start":
            assert self._network.daemon
            self._is_exchanging = False  # the last process may have died in an exchange
            return Start(*self._network.daemon, self._files.invite)
        if kind == "situation":
            self._follow_manifest()
            is_leaving = self._is_leaving and not self._has_left.is_set()
            return Situation(self._admission, self._rules, is_leaving or self.member.offer().restores)
        if kind == "offer":
            return self._offer().encode()
        if kind == "contribution":
            self._is_exchanging = True
            return self._hand_over(self.member.contribution(ExchangePlan.decode(body, MAX_MESSAGE_BYTES)))
        if kind == "outcome":
            return self._note(body)
        if kind == "best":
            return self.results.best_model()
        check, file, size = body
        self.results.add_teammates(TeamCheck.decode(check, MAX_MESSAGE_BYTES), file, size)
        return None

    def _hand_over(self, weights: "Vector") -> str | None:
        """Puts weights in a file that the process averages in place. A pipe would copy them five times."""
        path = self._files.team.exchange_file
        try:
            with open(path, "r+b" if path.exists() else "wb", opener=open_private) as file:
                file.write(weights.data)
                file.truncate()
        except OSError as error:
            log.warning("The weights for an exchange could not be written: %s.", error.strerror)
            return None
        return str(path)

    def _offer(self) -> TeamOffer:
        more = {
            "is_ending": self.is_ending,
            "cost": max(median(self._costs), self._costs[-1]) if self._costs else 0.0,
            "bandwidth": self._bandwidth and float(self._bandwidth),
            "best": self.results.best,
            "last_check": self.results.last_check,
        }
        return self.member.offer().model_copy(update=more)

    def _note(self, outcome: Outcome) -> bool:
        """Applies an exchange. Returns whether a teammate has a better model than this home."""
        plan = ExchangePlan.decode(outcome.plan, MAX_MESSAGE_BYTES)
        if plan.moves_weights:
            file = self._files.team.exchange_file
            has_worked = outcome.has_mean and self.member.finish(plan, np.fromfile(file, np.float32))
            self._count(plan, outcome.cost, has_worked)
        else:
            has_worked = self.member.finish(plan, self.member.contribution(plan))
        self._is_exchanging = False
        if has_worked:
            self._describe(plan)
        self.results.add_to_curve(plan.checks)
        is_settled = all(seat.has_best for seat in plan.seats) and plan.best == self.results.best
        has_given_all = not (plan.seat_of(self._peer_id).speed or self.member.offer().new_steps)
        if self._is_leaving and has_worked and has_given_all and is_settled and not plan.is_anyone_ending:
            self._has_left.set()
        return bool(plan.best and self.results.is_better(plan.best))

    def _count(self, plan: ExchangePlan, cost: Cost, has_worked: bool) -> None:
        status, own_cpu = self._status, time.thread_time() + self.member.sync_cpu_seconds
        cpu_seconds, self._cpu_counted = cost.cpu_seconds + max(0.0, own_cpu - self._cpu_counted), own_cpu
        # On a busy machine the node gets only part of a core, so a CPU second takes longer than a second.
        # That share is known only from a stretch in which it trained.
        before, self._clocks = self._clocks, (time.process_time(), time.monotonic())
        core_share = (self._clocks[0] - before[0] + cost.cpu_seconds) / (self._clocks[1] - before[1])
        has_trained = plan.seat_of(self._peer_id).new_steps > 0
        self._costs.append(cpu_seconds / (min(max(core_share, _LEAST_CORE_SHARE), 1) if has_trained else 1))
        status.exchanges += 1
        status.exchanges_failed += not has_worked
        status.bytes_sent += plan.bytes_sent(plan.seat_of(self._peer_id))
        status.seconds_lost += self._costs[-1] if plan.seat_of(self._peer_id).speed else 0
        status.network_seconds += cost.seconds

    def _describe(self, plan: ExchangePlan) -> None:
        status, present = self._status, sorted(seat.peer_id for seat in plan.seats)
        if len(present) != (len(self._plan.seats) if self._plan else 1):
            others = len(present) - 1
            sharing = f"Sharing weights with {counted(others, 'other member')}."
            log.info("%s", sharing if others else "No other member is online now.")
        if self._plan and plan.rollbacks > status.rollbacks:
            log.warning(
                "The team's model failed a member's held-out check, so it is back at earlier weights."
            )
        self._plan, self._worked_at = plan, time.monotonic()
        status.steps, status.rollbacks, status.present = plan.ledger, plan.rollbacks, present
        status.seconds += self._worked_at - self._counted_at
        self._counted_at = self._worked_at

    def _go_alone(self) -> None:
        """Puts this member's steps into its own copy of the team's weights, as an exchange of one."""
        plan = plan_exchange(
            {self._peer_id: self._offer()}, self._peer_id, secrets.token_bytes(16), self._rules
        )
        self.member.finish(plan, self.member.contribution(plan))
        self._status.steps, self._worked_at = plan.ledger, time.monotonic()

    def _follow_manifest(self) -> None:
        stored = self._files.stored_manifest()
        if stored != self._manifest and (manifest := self._files.manifest()):
            self._manifest, self._rules = stored, swarm_rules(manifest)
            self._admission = self._files.admission()

    def _save(self) -> None:
        (offer, weights), self._saved_at = self.member.saved(), time.monotonic()
        status = self.status().model_copy(update={"steps": offer.ledger, "rollbacks": offer.rollbacks})
        try:
            if weights is not None:
                self._files.team.save_state(TeamState(state=offer.state.hex(), status=status), weights)
        except OSError as error:
            log.warning("The team's weights could not be stored: %s.", error.strerror)
