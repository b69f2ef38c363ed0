"""A real node's rounds and memory, before and during a flood at a hundred times the honest rate.

    python -m tests.benchmarks.flood [MODEL] [--seconds S]

An honest peer calls about once a second. The flooder calls 100 times a second, and signs 100 times as
many valid groups. It runs on the same machine, so its own CPU time counts against the node.
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import trio

from swarmnode.net.hosts import open_host
from swarmnode.net.transport import HostOptions, Unreachable
from swarmnode.protocol.address import parse_peer
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.swarm.member import Member, MemberState
from swarmnode.swarm.validator import Hooks
from tests.support.lab import LOOPBACK, Lab
from tests.support.swarms import STARTER, SWARM, make_group

CALLS_A_SECOND, HONEST_ROUND_SECONDS = 100, 4


async def flood(folder, address, seconds):
    identity, victim, calls = Identity.generate(), parse_peer(address), 0
    (folder / "key").write_bytes(identity.to_key_file())
    async with open_host("daemon", HostOptions(folder / "key", [LOOPBACK])) as host:
        member = Member(
            identity, Invite(swarm=SWARM), host, MemberState(itertools.count(1)), random.Random(), Hooks()
        )
        member.follow(STARTER)

        async def call():
            with suppress(Unreachable, trio.TooSlowError):
                async with await host.open(victim) as stream:
                    await member.gossip.call(victim.peer_id, stream)

        async with trio.open_nursery() as nursery:
            start = trio.current_time()
            for calls in range(int(seconds * CALLS_A_SECOND)):
                await trio.sleep_until(start + calls / CALLS_A_SECOND)
                member.publish_group(make_group(calls))
                nursery.start_soon(call)
    return calls


def watch(lab, name, work):
    def usage():
        children = lab.children("victim")
        return sum(sum(one.cpu_times()[:2]) for one in children), sum(
            one.memory_info().rss for one in children
        )

    first, started, (cpu, _) = len(lab.metrics("victim")), time.monotonic(), usage()
    work()
    lines, honest, (later, memory) = lab.metrics("victim")[first:], lab.status("honest")["peer_id"], usage()
    print(
        f"{name}: {fmean(line['seconds'] for line in lines):.2f} s a round, "
        f"{fmean(line['origins'].count(honest) for line in lines):.1f} honest groups a round, "
        f"network {(later - cpu) / (time.monotonic() - started):.1%} of a core and {memory / 1e6:.0f} MB",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--seconds", type=float, default=45)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        # Batches of one size, from a model that hardly changes, so that only the flood differs.
        steady = ["--external", 2, "--learning-rate", 1e-9, "--threads", 1, "--eval-every", 0]
        lab.command("victim", "join", "--model", options.model, "--listen", LOOPBACK, *steady)
        (address,) = lab.status("victim")["addresses"]
        lab.light_node("honest", "starter", seconds=HONEST_ROUND_SECONDS, peer=address)
        lab.wait(lambda: len(lab.metrics("victim")) > 2, "victim", seconds=600)
        watch(lab, "calm", lambda: time.sleep(options.seconds))
        for phase in ("flood", "flood again"):
            watch(lab, phase, lambda: trio.run(flood, lab.folder, address, options.seconds))
        print("refused:", lab.status("victim")["rejected"], file=sys.stderr)
