"""How soon two nodes train on each other's groups again after each kind of failure.

    python -m tests.benchmarks.recovery [--outage SECONDS] [CASE...]

Real processes and libp2p, in network namespaces, so it needs root and nftables. The nodes are scripted.

Outages last five minutes, and the NATs let nothing in. A time runs from the mend or the kill, and includes
starting any process. Results of one run each, on 2 busy cores; the method cannot tell times under 4 s apart:

    What happens                                                               Exchange is back in
    Two nodes behind two NATs wait for a seed that starts late                                11 s
    Their seed goes away, and comes back                                                      16 s
    The seed dies, and a node restarts with only dead addresses in its invite                  8 s
    A daemon is killed                                                                         4 s
    A network process is killed                                                                4 s
    A partition heals                                                                          7 s
    A node restarts on a new address                                                           4 s
    A fresh start with Python's clocks an hour ahead and an hour behind                       15 s
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from swarmnode.protocol.invite import Invite
from tests.support.lab import PUBLIC, Lab

DRAIN_SECONDS = 2  # in which a pool that nothing refills runs dry


def seed_starts_late(lab, invite, outage):
    """A node trains only once it has the manifest, so these use a built-in swarm."""
    (address,) = [one for one in Invite.from_text(invite).addresses if PUBLIC in one]
    start_nodes(lab, "starter", behind_nat=True, peer=address)
    time.sleep(outage)
    lab.command("seed", "seed", "starter", "--listen", address.partition("/p2p/")[0], host="seed")


def seed_comes_back(lab, invite, outage):
    start_all(lab, invite, behind_nat=True)
    lab.kill("seed")
    time.sleep(outage)
    lab.command("seed", "seed", host="seed")


def seed_dies_for_good(lab, invite, outage):
    start_all(lab, invite)
    lab.kill("seed")
    lab.kill("b")  # every address in its invite is dead now
    time.sleep(outage)
    lab.light_node("b", invite, "b")


def daemon_is_killed(lab, invite, _):
    start_all(lab, invite, behind_nat=True)
    lab.children("a")[1].kill()


def network_process_is_killed(lab, invite, _):
    start_all(lab, invite, behind_nat=True)
    lab.children("a")[0].kill()


def partition_heals(lab, invite, outage):
    start_all(lab, invite, behind_nat=True)
    mend = lab.cut_off("a-nat")
    time.sleep(outage)
    mend()


def restart_on_a_new_address(lab, invite, _):
    start_all(lab, invite)
    lab.cut_off("b")
    lab.kill("b")
    time.sleep(5)
    lab.public_host("moved")
    lab.light_node("b", invite, "moved")


def clocks_an_hour_off(lab, invite, _):
    lab.command("seed", "seed", host="seed")
    start_nodes(lab, invite, behind_nat=True, clock=3600)


def start_nodes(lab, invite, behind_nat=False, clock=0, **settings):
    for name, sign in (("a", 1), ("b", -1)):
        (lab.host_behind_nat if behind_nat else lab.public_host)(name)
        lab.light_node(name, invite, name, clock=sign * clock, checkpoint_seconds=0, **settings)


def start_all(lab, invite, behind_nat=False):
    lab.command("seed", "seed", host="seed")
    start_nodes(lab, invite, behind_nat)
    lab.exchange("a", "b")
    time.sleep(12)


def measure(case, outage):
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        lab.public_host("seed")
        case(lab, lab.create("seed", host="seed"), outage)
        started = time.monotonic()
        time.sleep(DRAIN_SECONDS)
        lab.exchange("a", "b", seconds=400)
        gap = max(later["time"] - line["time"] for line, later in pairwise(lab.metrics("a")))
        print(
            f"{case.__name__}: back in {time.monotonic() - started:.0f} s; longest round {gap:.1f} s",
            flush=True,
        )


CASES = {
    case.__name__: case
    for case in (
        seed_starts_late,
        seed_comes_back,
        seed_dies_for_good,
        daemon_is_killed,
        network_process_is_killed,
        partition_heals,
        restart_on_a_new_address,
        clocks_an_hour_off,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--outage", type=float, default=300)
    arguments = parser.parse_args()
    with ThreadPoolExecutor(4) as pool:  # mostly they wait
        list(pool.map(lambda name: measure(CASES[name], arguments.outage), arguments.cases or CASES))
