"""Members behind NAT, at full size: large transfers, a relay's restart, a classroom, and a full seed.

    python -m tests.benchmarks.nat [--outage SECONDS] [--members N] [CASE...]

Real processes and libp2p, in network namespaces, so it needs root and nftables. Each member of the full
seed has a daemon of its own, of about 35 MB.

The NATs pick a random port for each connection and let nothing in, so no hole can be punched. The links add
no delay. Results of one run each, on 2 cores:

- Between two NATs, a 2 MiB frame goes there and back in 0.08 s. A 51 MB task file takes 23 s, and a 20 MB
  adapter 10 s.
- When a killed relay is started again after five minutes, two members train on each other's groups within 11
  s.
- 20 members behind one address all hold a reservation, and give and get groups, within 5 s.
- 300 such members at one seed, each calling the seed and one other member every 30 s, all stay connected for
  150 s. All 1,542 relayed calls succeed. The seed's network takes 23% of a core and 400 MB.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.support import nats
from tests.support.lab import Lab

# The daemon spares a connection for its first two minutes, and then trims every ten seconds.
HOLD_SECONDS = 150


def frame(lab, seed):
    return f"2 MiB there and back in {nats.echo_a_frame(lab, seed)} s"


def files(lab, _seed):
    sizes = nats.trade_files(lab, 50 * 10**6, 20 * 10**6)
    return "; ".join(
        f"{name} of {size / 1e6:.1f} MB in {seconds:.0f} s"
        for name, (size, seconds) in zip(("a task file", "an adapter"), sizes, strict=True)
    )


def restart(lab, seed):
    return f"back in {nats.restart_the_relay(lab, seed, options.outage):.0f} s"


def classroom(lab, seed):
    records, started = nats.start_crowd(lab, seed, 20, 2), time.monotonic()
    lab.wait(lambda: nats.taking_part(records()) == 20, "crowd0", "seed")
    return (
        f"all 20 hold a reservation, give and get, {time.monotonic() - started:.0f} s after the last starts"
    )


def full_seed(lab, seed):
    def connections():
        lines = lab.inside("seed", "ss", "-Htn", "state", "established").splitlines()
        return {line.split()[-1] for line in lines}

    def cpu():
        return sum(sum(one.cpu_times()[:2]) for one in lab.children("seed"))

    records = nats.start_crowd(lab, seed, options.members, 30, "quiet")
    time.sleep(5)
    before, used = connections(), cpu()
    time.sleep(HOLD_SECONDS)
    used, memory = cpu() - used, sum(one.memory_info().rss for one in lab.children("seed"))
    relayed = [went for one in records().values() for went in one["relayed"]]
    return (
        f"{len(before & connections())} of {len(before)} connections kept for {HOLD_SECONDS} s; "
        f"{lab.status('seed')['peers']} peers at the seed; "
        f"{nats.taking_part(records())} members hold a reservation, give and get, "
        f"and {sum(relayed)} of their {len(relayed)} relayed calls succeeded; "
        f"the seed's network takes {used / HOLD_SECONDS:.0%} of a core and {memory / 1e6:.0f} MB"
    )


CASES = {case.__name__: case for case in (frame, files, restart, classroom, full_seed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--outage", type=float, default=300)
    parser.add_argument("--members", type=int, default=300)
    options = parser.parse_args()
    for name in options.cases or CASES:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Lab(Path(folder)) as lab:
            print(f"{name}: {CASES[name](lab, nats.start_seed(lab))}", flush=True)
