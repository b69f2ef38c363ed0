"""hivemind's all-reduce between real daemons on loopback, when a member's weights do not arrive.

test_averager.py runs these tests in a process of their own.
"""

import asyncio
import secrets

import numpy as np
import pytest

from swarmnode.protocol.invite import Invite
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.team import MAX_MESSAGE_BYTES, ExchangePlan
from swarmnode.team import averager
from swarmnode.team.exchanges import Exchanges
from swarmnode.team.planning import plan_exchange
from swarmnode.team.streams import TeamHost
from tests.support.team_caller import connect, control_socket, loopback_daemon
from tests.team.test_planning import Node

SIZE = 3000


class Teammate(Node):
    @classmethod
    async def started(cls, folder):
        daemon = await loopback_daemon()
        host = await TeamHost.attach(control_socket(daemon), Invite(swarm=bytes(32)), Admission())
        self = cls(host.own_id, size=SIZE)
        self.id, self.daemon, self.exchanges = host.own_id, daemon, Exchanges(host, self._answer, float)
        self.averager, self._file = self.exchanges._averager, folder / host.own_id
        await self.averager.listen()
        return self

    async def take_part(self, plan):
        """Returns whether the exchange worked."""
        await self.exchanges._take_part(plan, is_leader=False)
        return self._has_worked

    async def offer(self):
        return await self.exchanges._own_offer()

    async def _answer(self, kind, body):
        """The node's side of the averaging process."""
        if kind == "offer":
            return self.member.offer().encode()
        if kind == "contribution":
            self.member.contribution(ExchangePlan.decode(body, MAX_MESSAGE_BYTES)).tofile(self._file)
            return self._file
        plan, mean = ExchangePlan.decode(body.plan, MAX_MESSAGE_BYTES), np.fromfile(self._file, np.float32)
        self._has_worked = body.has_mean and self.member.finish(plan, mean)
        return False


def plan_of(team, mere_senders=()):
    everyone = tuple(one.id for one in team)
    links = {one.id: {"links": () if one in mere_senders else everyone} for one in team}
    offers = {one.id: one.member.offer().model_copy(update=links[one.id]) for one in team}
    return plan_exchange(offers, team[0].id, secrets.token_bytes(16), "")


async def play(story, folder):
    team = [await Teammate.started(folder) for _ in range(3)]
    try:
        for place, one in enumerate(team):
            for other in team[:place]:
                await connect(one.daemon, str((await other.daemon.get_visible_maddrs())[0]))
        first = plan_of(team)
        assert all(one.member.finish(first, one.member.contribution(first)) for one in team)
        await story(*team)
    finally:
        for one in team:
            await one.daemon.shutdown()


@pytest.mark.parametrize("dies", ["as a reducer", "before it sends", "halfway through sending"])
def test_a_mean_that_lacks_a_members_change_is_taken_by_nobody(dies, monkeypatch, tmp_path):
    monkeypatch.setattr(averager, "_PART_BYTES", 1000)  # so that a slice has several parts
    whole = averager._AllOrNothing._generate_input_for_peer

    async def story(ana, ben, victim):
        async def first_part_only(runner, reducer):
            async for part in whole(runner, reducer):
                yield part
                if str(runner.peer_id) == victim.id:
                    return

        ana.step(np.full(SIZE, 0.3))
        ben.step(np.full(SIZE, 0.6))
        victim.step(np.full(SIZE, 0.9), steps=8)
        plan = plan_of([ana, ben, victim], mere_senders=[] if dies == "as a reducer" else [victim])
        assert plan.seat_of(victim.id).is_reducer == (dies == "as a reducer") and victim.id in plan.ledger
        present = [ana, ben]
        if dies == "halfway through sending":
            monkeypatch.setattr(averager._AllOrNothing, "_generate_input_for_peer", first_part_only)
            present.append(victim)
        else:
            await victim.daemon.shutdown()

        assert not any(await asyncio.gather(*(one.take_part(plan) for one in present)))
        assert ana.averager.missing == ben.averager.missing == {victim.id}
        assert ana.member.offer().ledger == ben.member.offer().ledger == {}

        plan = plan_of([ana, ben])
        assert all(await asyncio.gather(ana.take_part(plan), ben.take_part(plan)))
        for one in (ana, ben):
            assert one.member.offer().ledger == {ana.id: 1, ben.id: 1} and not one.averager.missing
            assert one.latest() == pytest.approx([(0.3 + 0.6) / 3] * SIZE, abs=1e-3)

    asyncio.run(play(story, tmp_path))


def test_the_team_does_without_a_member_whose_weights_failed_to_arrive_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(averager, "_SILENCE_SECONDS", 0.5)  # only the silent member is ever waited for

    async def story(ana, slow, _):
        ana.step(np.full(SIZE, 0.3))
        slow.step(np.full(SIZE, 0.9))
        outcomes = []
        for _ in range(3):
            offers = {one.id: await one.offer() for one in (ana, slow)}
            outcomes.append(await ana.take_part(plan_exchange(offers, ana.id, secrets.token_bytes(16), "")))
        assert outcomes == [False, False, True] and ana.member.offer().ledger == {ana.id: 1}
        assert ana.latest() == pytest.approx([0.3 / 3] * SIZE, abs=1e-3)

    asyncio.run(play(story, tmp_path))
