"""Finds who takes part in each exchange, runs it, and passes the team's best model around.

Any member can lead an exchange. It calls the roll over its connections, plans the exchange from the answers,
and sends the plan back. The members wait in the order of the last plan, so the next one leads only if those
before it are gone. No clocks are compared.
"""

import asyncio
import logging
import random
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

import numpy as np

from swarmnode.protocol.codec import MAX_CONTAINER_ITEMS
from swarmnode.protocol.team import (
    BEST_MODEL_PROTOCOL,
    MAX_MESSAGE_BYTES,
    MAX_TEAM,
    ROLL_CALL_PROTOCOL,
    ExchangePlan,
    TeamCheck,
    TeamOffer,
)
from swarmnode.team.averager import TeamAverager
from swarmnode.team.messages import Cost, Outcome, Situation
from swarmnode.team.planning import plan_exchange
from swarmnode.team.streams import ANSWER_SECONDS, STREAM_ERRORS, Stream, TeamHost

log = logging.getLogger(__name__)

AskNode = Callable[[str, object], Awaitable[Any]]
_POLL_SECONDS = 0.5
_TURN_SECONDS = 1.5  # how much longer each member waits to lead than the member before it
_BUSY_SECONDS = 10.0  # how long a leader waits for members that are in another exchange
_HEADER_BYTES = 2**22


class Exchanges:
    def __init__(self, host: TeamHost, ask: AskNode, cpu_seconds: Callable[[], float]) -> None:
        self._host, self._ask, self._cpu_seconds, self._averager = host, ask, cpu_seconds, TeamAverager(host)
        self._in_exchange = asyncio.Lock()
        self._rules, self._links = "", set[str]()
        self._silent = set[str]()  # peers that let a roll call time out, and are no longer waited for
        self._teammates = set[str]()  # those in any exchange of this member's, since the last that it led
        self._missing = set[str]()  # the members whose weights did not reach this one in the last exchange
        self._too_slow = set[str]()  # and those of them that were missing in the one before, too
        self._next_turn = self._ended = 0.0
        self._busy_since: float | None = None
        self._download: asyncio.Task[None] | None = None
        self._late_calls = set[asyncio.Task[Any]]()

    async def run(self) -> None:
        await self._averager.listen()
        await self._look_around()
        await self._host.serve(ROLL_CALL_PROTOCOL, self._answer_roll_call)
        await self._host.serve(BEST_MODEL_PROTOCOL, self._send_best)
        while True:
            is_urgent = await self._look_around() and time.monotonic() > self._ended + _POLL_SECONDS
            if (is_urgent or time.monotonic() >= self._next_turn) and not self._in_exchange.locked():
                async with self._in_exchange:
                    has_led = await self._lead()
                if not has_led:
                    await asyncio.sleep(random.uniform(0.1, 0.6))
            wait = self._next_turn - time.monotonic()
            await asyncio.sleep(min(wait, _POLL_SECONDS) if wait > 0 else _POLL_SECONDS / 2)

    async def _look_around(self) -> bool:
        """Returns whether an exchange is wanted at once."""
        situation: Situation = await self._ask("situation", None)
        self._host.admission, self._rules = situation.admission, situation.rules
        earlier, self._links = self._links, await self._host.direct_links()
        if self._links - earlier:  # perhaps the other half of a team that was split
            self._next_turn = min(self._next_turn, time.monotonic() + random.uniform(0, _TURN_SECONDS))
        return situation.is_urgent

    async def _own_offer(self) -> TeamOffer:
        offer = TeamOffer.decode(await self._ask("offer", None), MAX_MESSAGE_BYTES)
        links, too_slow = sorted(self._links)[:MAX_CONTAINER_ITEMS], sorted(self._too_slow)
        return offer.model_copy(update={"links": tuple(links), "too_slow": tuple(too_slow)})

    async def _lead(self) -> bool:
        """Returns False if the exchange was put off, because some members are in another."""
        async with AsyncExitStack() as streams:
            answers = await self._call_the_roll(streams)
            if any(offer is None for _, offer in answers):
                self._busy_since = self._busy_since or time.monotonic()
                if time.monotonic() - self._busy_since < _BUSY_SECONDS:
                    return False
            offers = {stream.peer_id: offer for stream, offer in answers if offer}
            offers = dict(random.sample(list(offers.items()), min(len(offers), MAX_TEAM - 1)))
            offers[self._host.own_id] = await self._own_offer()
            plan = plan_exchange(offers, self._host.own_id, secrets.token_bytes(16), self._rules)
            for stream, _ in answers:
                with suppress(*STREAM_ERRORS):
                    await stream.send(plan)
            await self._take_part(plan, is_leader=True)
        return True

    async def _call_the_roll(self, streams: AsyncExitStack) -> list[tuple[Stream, TeamOffer | None]]:
        is_over = False

        async def call(peer_id: str) -> tuple[Stream, TeamOffer | None] | None:
            async with AsyncExitStack() as own:
                try:
                    answer = await own.enter_async_context(self._host.call(peer_id, ROLL_CALL_PROTOCOL))
                except TimeoutError:
                    self._silent.add(peer_id)
                except STREAM_ERRORS:  # such as a member that shares only text
                    self._silent.discard(peer_id)
                else:
                    self._silent.discard(peer_id)
                    if not is_over:
                        streams.push_async_exit(own.pop_all())
                        return answer
            return None

        self._silent &= self._links
        calls = {peer_id: asyncio.create_task(call(peer_id)) for peer_id in self._links}
        self._late_calls = {task for task in (*self._late_calls, *calls.values()) if not task.done()}
        await asyncio.gather(*(task for peer_id, task in calls.items() if peer_id not in self._silent))
        is_over = True
        return [answer for task in calls.values() if task.done() and (answer := task.result())]

    async def _answer_roll_call(self, stream: Stream) -> None:
        if self._in_exchange.locked():
            await self._host.greet(stream)
            return
        async with self._in_exchange:
            await self._host.greet(stream, await self._own_offer())
            plan = await stream.receive(ExchangePlan, 3 * ANSWER_SECONDS)
            seated = [seat.peer_id for seat in plan.seats]
            is_sound = len(set(seated)) == len(seated) and any(seat.is_reducer for seat in plan.seats)
            if is_sound and self._host.own_id in seated and all(map(self._host.admission.admits, seated)):
                await self._take_part(plan, is_leader=False)

    async def _take_part(self, plan: ExchangePlan, is_leader: bool) -> None:
        started, cpu, has_mean, missing = time.monotonic(), self._cpu_seconds(), False, set[str]()
        if plan.moves_weights and (file := await self._ask("contribution", plan.encode())):
            has_mean = await self._averager.average(plan, np.memmap(file, np.float32, "r+"))
            missing = set(self._averager.missing)
        self._missing, self._too_slow = missing, missing & self._missing
        cost = Cost(self._cpu_seconds() - cpu, time.monotonic() - started)
        lacks_best = await self._ask("outcome", Outcome(plan.encode(), has_mean, cost))
        holders = [seat.peer_id for seat in plan.seats if seat.has_best and seat.peer_id in self._links]
        if lacks_best and holders and (self._download is None or self._download.done()):
            self._download = asyncio.create_task(self._fetch_best(random.choice(holders), plan.size))
        self._ended, self._busy_since = time.monotonic(), None
        turn = plan.seats.index(plan.seat_of(self._host.own_id))
        # A pause after a long exchange lets gossip through on a slow link.
        due = max(started + plan.interval, self._ended + cost.seconds / 10)
        self._next_turn = due + turn * _TURN_SECONDS
        seated = {seat.peer_id for seat in plan.seats}
        if not is_leader and len(seated) < MAX_TEAM and (self._teammates - seated) & self._links:
            # The leader may be behind NAT. This member reaches more of the team, so it tries next.
            self._next_turn = self._ended + random.uniform(0, _TURN_SECONDS)
        self._teammates = seated if is_leader else self._teammates | seated

    async def _fetch_best(self, holder: str, size: int) -> None:
        try:
            async with self._host.call(holder, BEST_MODEL_PROTOCOL) as (stream, _):
                check = await stream.receive(TeamCheck)
                file = await stream.receive_bytes(4 * size + _HEADER_BYTES)
        except STREAM_ERRORS as error:
            log.debug("The team's best model did not arrive from %s: %r", holder, error)
        else:
            await self._ask("keep best", (check.encode(), file, size))

    async def _send_best(self, stream: Stream) -> None:
        await self._host.greet(stream)
        if best := await self._ask("best", None):
            check, file = best
            await stream.send(check)
            await stream.send_bytes(file)
