"""Many members of `starter` in one process, each with its own daemon, gossip and verification.

    python -m tests.support.crowd RECORDS.json SEED COUNT SECONDS_A_ROUND full|quiet

In a round each signs one group and asks for two. A quiet member answers as usual, but calls only twice a
round: the seed, and one other member through the seed's relay. Hundreds of those fit on one machine.
"""

import itertools
import json
import random
import sys
from pathlib import Path

import trio

from swarmnode.protocol.address import Contact, parse_peer
from swarmnode.protocol.envelope import GROUP
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.storage.files import write_atomically
from swarmnode.swarm.member import Member, MemberState
from swarmnode.swarm.validator import Hooks
from tests.support.hosts import circuits, new_host
from tests.support.swarms import STARTER, SWARM, make_group


async def call(member, contact):
    async def exchange(peer_id, stream):
        await member.gossip.call(peer_id, stream)
        return True

    member.book.learn(contact)
    return bool(await member.mesh._request(contact.peer_id, exchange))


async def run_member(folder, seed, seconds, is_quiet, records, all_started, task_status):
    identity, invite = Identity.generate(), Invite(swarm=SWARM, addresses=(seed,))
    record = records[identity.peer_id] = {"from": [], "reserved": False, "relayed": []}
    hooks = Hooks(lambda group, _: record["from"].append(group.origin))
    async with (
        new_host(folder, identity, "/ip4/0.0.0.0/tcp/0", relays=[seed]) as host,
        trio.open_nursery() as nursery,
    ):
        member = Member(identity, invite, host, MemberState(itertools.count(1)), random.Random(), hooks)
        member.follow(STARTER)
        nursery.start_soon(*(member.mesh._keep_answering, nursery) if is_quiet else (member.run,))
        task_status.started()
        await all_started.wait()
        await trio.sleep(random.uniform(0, seconds))
        for number in itertools.count():
            member.publish_group(make_group(f"{identity.peer_id} {number}"))
            member.gossip.room[GROUP], record["reserved"] = 2, bool(await circuits(host))
            if is_quiet:
                await member.publish_status()
                await call(member, parse_peer(seed))
                other = random.choice([key for key in records if key != identity.peer_id])
                record["relayed"].append(await call(member, Contact(other, (f"{seed}/p2p-circuit",))))
            await trio.sleep(seconds)


async def main(file, seed, count, seconds, pace):
    records, all_started = {}, trio.Event()
    async with trio.open_nursery() as nursery:
        for _ in range(int(count)):
            arguments = Path(file).parent, seed, float(seconds), pace == "quiet", records, all_started
            await nursery.start(run_member, *arguments)
        all_started.set()
        while True:
            write_atomically(Path(file), json.dumps(records).encode(), durable=False)
            await trio.sleep(1)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
