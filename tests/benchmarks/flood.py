"""A real node's rounds with and without a flood at a hundred times the honest rate, in alternating phases.

    python -m tests.benchmarks.flood [MODEL] [--seconds S] [--pairs N] [--local N]

An honest peer calls about once a second. The flooder calls 100 times a second, and signs 100 times as
many valid groups, under a new key in each phase. On Linux the node's three processes share one core, and
the other peers keep off it. In a calm phase the flooder calls a decoy, so that its own load on the machine
is in both. The model is the tests' tiny one unless another is given.

Other programs disturb the clock's figures, and the trainer's CPU seconds too. So the slowdown is also worked
out from the share of the core that the network leaves to the trainer. Each change has its standard error.
A flood counts only if the node refuses 90 calls a second; a weaker one is run again.

Results with --pairs 8, on a quiet AMD EPYC:

    Figure                              Calm    Flood  Standard error of the change
    A round, by the clock            0.831 s  0.896 s                       0.016 s
    Honest groups a round               1.47     1.39                          0.16
    The network's share of the core     7.1%    11.4%                    0.2 points
    The daemon's part of that           0.2%     4.0%                    0.1 points
    The network's memory              135 MB   135 MB                        0.3 MB

The daemon cannot block a peer, so each refused call still costs it a stream. Groups that a flooder delivered
before it was shut out stay in the buffer.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean, stdev

import psutil
import trio

from swarmnode.net.transport import Unreachable
from swarmnode.protocol.address import Contact, parse_peer
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.swarm.member import Member, MemberState
from swarmnode.swarm.validator import Hooks
from tests.support.hosts import new_host
from tests.support.lab import LOOPBACK, Lab
from tests.support.swarms import STARTER, SWARM, make_group

CALLS_A_SECOND, HONEST_ROUND_SECONDS, MAX_FLOOD_SECONDS = 100, 1, 600


async def flood(folder, address):
    identity = Identity.generate()
    async with new_host(folder, identity) as host, new_host(folder) as decoy, trio.open_nursery() as nursery:
        nursery.start_soon(decoy.accept_from, lambda _: False)
        victim = parse_peer(address) if address else Contact(decoy.peer_id, await decoy.addresses())
        member = Member(
            identity, Invite(swarm=SWARM), host, MemberState(itertools.count(1)), random.Random(), Hooks()
        )
        member.follow(STARTER)

        async def call():
            with suppress(Unreachable, trio.TooSlowError):
                async with await host.open(Contact(victim.peer_id)) as stream:
                    await member.gossip.call(victim.peer_id, stream)

        await (await host.open(victim)).aclose()  # so that the calls need no addresses
        print("Flooding", flush=True)
        start = trio.current_time()
        for calls in range(MAX_FLOOD_SECONDS * CALLS_A_SECOND):
            await trio.sleep_until(start + calls / CALLS_A_SECOND)
            member.publish_group(make_group(f"{identity.peer_id} {calls}"))
            nursery.start_soon(call)


def refused(lab):
    return lab.status("victim")["rejected"].get("too_fast", 0)


def watch(lab, target):
    """The phase's figures. It begins and ends as a round does."""

    def mark():
        played = len(lab.metrics("victim"))
        lab.wait(lambda: len(lab.metrics("victim")) > played, "victim", seconds=600)
        processes = psutil.Process(lab.processes["victim"].pid), *lab.children("victim")
        return played + 1, time.monotonic(), [sum(one.cpu_times()[:2]) for one in processes], refused(lab)

    with flooding(lab, target):
        first, started, before, before_refused = mark()
        time.sleep(options.seconds)
        last, ended, after, after_refused = mark()
    trainer, python, daemon = (late - early for early, late in zip(before, after, strict=True))
    lines, honest = lab.metrics("victim")[first:last], lab.status("honest")["peer_id"]
    network = (python + daemon) / (ended - started)
    return {
        "rounds": len(lines),
        "clock s a round": fmean(line["seconds"] for line in lines),
        "trainer's CPU s a round": trainer / len(lines),
        "network's % of a core": 100 * network,
        "of which the daemon's": 100 * daemon / (ended - started),
        "round, if no network is 1": 1 / (1 - network),
        "honest groups a round": fmean(line["origins"].count(honest) for line in lines),
        "calls refused a second": (after_refused - before_refused) / (ended - started),
        "network's MB": sum(one.memory_info().rss for one in lab.children("victim")) / 1e6,
    }


@contextmanager
def flooding(lab, address):
    (lab.folder / "flooder.out").unlink(missing_ok=True)
    lab.start("flooder", None, [sys.executable, "-m", __spec__.name, "--flood", lab.folder, address])
    earlier = refused(lab)
    lab.wait(lambda: refused(lab) > earlier if address else "Flooding" in lab.output("flooder"), "flooder")
    yield
    assert lab.processes["flooder"].poll() is None, lab.output("flooder")
    for process in lab.children("flooder"):  # its daemons would linger into the next phase
        process.kill()
    lab.kill("flooder")


def pin(processes, cores):
    for process in processes if hasattr(os, "sched_setaffinity") else ():
        for thread in process.threads():
            os.sched_setaffinity(thread.id, cores)


def main(lab):
    from tests.support.models import save_random_model

    model = options.model or save_random_model(lab.folder / "model", "llama")
    # Batches of one size, from a model that hardly changes, so that only the flood differs.
    steady = [
        "--local",
        options.local,
        "--group-size",
        32,
        "--external",
        2,
        "--recipe",
        "groups",
        "--learning-rate",
        1e-9,
    ]
    steady += ["--no-grow-limits", "--threads", 1, "--eval-every", 0, "--priority", "normal"]
    lab.command("victim", "join", "--model", model, "--listen", LOOPBACK, *steady)
    (address,) = lab.wait(lambda: lab.status("victim")["addresses"], "victim")
    lab.light_node("honest", "starter", seconds=HONEST_ROUND_SECONDS, peer=address)
    lab.wait(
        lambda: sum(line["groups_external"] for line in lab.metrics("victim")) > 4, "victim", seconds=600
    )
    own = [psutil.Process(lab.processes["victim"].pid), *lab.children("victim")]
    pin(own, {0})
    pin({psutil.Process(), *psutil.Process().children(recursive=True)} - set(own), range(1, os.cpu_count()))
    phases = {"calm": [], "flood": []}
    for _ in range(2 * options.pairs):
        pair = {"calm": watch(lab, ""), "flood": watch(lab, address)}
        for name, figures in pair.items():
            print(name, *(f"{value:.3f}" for value in figures.values()), file=sys.stderr)
            if pair["flood"]["calls refused a second"] >= 0.9 * CALLS_A_SECOND:
                phases[name].append(figures)
        if len(phases["flood"]) == options.pairs:
            break
    else:
        sys.exit("The machine is too busy for the flooder to keep up its rate.")
    for key in phases["calm"][0]:
        calm, flood = ([one[key] for one in phases[name]] for name in phases)
        changes = [during - before for before, during in zip(calm, flood, strict=True)]
        error = stdev(changes) / len(changes) ** 0.5
        print(
            f"{key:26}calm {fmean(calm):7.3f}, flood {fmean(flood):7.3f}: {fmean(changes):+.3f} ± {error:.3f}"
        )
    print("refused:", lab.status("victim")["rejected"])
    for name in ("victim", "honest"):  # a killed node's network process would still write in its home
        lab.processes[name].terminate()
        lab.processes[name].wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--seconds", type=float, default=6, help="of a phase")
    parser.add_argument("--pairs", type=int, default=12, help="of a calm phase and a flood; 2 or more")
    parser.add_argument("--local", type=int, default=32, help="the node's own questions a round")
    parser.add_argument("--flood", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.flood:
        os.setsid()  # Linux shares the CPU between sessions, and the flooder must not take the node's share
        trio.run(flood, Path(options.flood[0]), options.flood[1])
    else:
        with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
            main(lab)
