"""Many members of `starter` in one process, each with its own daemon, gossip and verification.

    python -m tests.support.crowd FOLDER SEED COUNT SECONDS_A_ROUND

In a round each signs one group and asks for two. FOLDER/crowd.json says how each is doing.
"""

import itertools
import json
import random
import sys
from pathlib import Path

import trio

from swarmnode.protocol.envelope import GROUP
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.storage.files import write_atomically
from swarmnode.swarm.member import Member, MemberState
from swarmnode.swarm.validator import Hooks
from tests.support.hosts import circuits, new_host
from tests.support.swarms import STARTER, SWARM, make_group

_QUESTIONS = itertools.count()


async def run_member(folder, seed, seconds, records, task_status):
    identity, invite = Identity.generate(), Invite(swarm=SWARM, addresses=(seed,))
    record = records[identity.peer_id] = {"from": [], "reserved": False, "peers": 0}
    hooks = Hooks(lambda group: record["from"].append(group.origin))
    async with (
        new_host(folder, identity, "/ip4/0.0.0.0/tcp/0", relays=[seed]) as host,
        trio.open_nursery() as nursery,
    ):
        member = Member(identity, invite, host, MemberState(itertools.count(1)), random.Random(), hooks)
        member.follow(STARTER)
        nursery.start_soon(member.run)
        task_status.started()
        while True:
            member.publish_group(make_group(next(_QUESTIONS)))
            member.gossip.room[GROUP] = 2
            await trio.sleep(seconds)
            record |= {"reserved": bool(await circuits(host)), "peers": len(member.neighbours)}


async def main(folder, seed, count, seconds):
    records = {}
    async with trio.open_nursery() as nursery:
        for _ in range(int(count)):
            await nursery.start(run_member, Path(folder), seed, float(seconds), records)
        while True:
            write_atomically(Path(folder, "crowd.json"), json.dumps(records).encode(), durable=False)
            await trio.sleep(1)


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
