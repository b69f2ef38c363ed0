"""Thirty real network nodes on loopback, with one process killed every ten seconds.

    python -m tests.benchmarks.soak [--nodes N] [--minutes M]

The victim is a node, its network process or its daemon, in turn. The nodes are scripted.

Result: in 30 minutes and 180 kills, no other process crashed or was orphaned, and every round had peers'
groups. From minute 3 on, a node's three processes stayed at 202 MB of RSS and 58 descriptors. A home grew by
4 kB a minute, which is history that levels off only when its files are rotated.
"""

import argparse
import os
import random
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from tests.support.lab import LOOPBACK, Lab
from tests.support.processes import is_gone

KILL_SECONDS, ORPHAN_SECONDS = 10, 40


def usage(processes):
    memory = descriptors = 0
    for process in processes:
        with suppress(psutil.Error):
            memory, descriptors = memory + process.memory_info().rss, descriptors + process.num_fds()
    return memory / 1e6, descriptors


def disk(folder, pattern="*"):
    total = 0
    for file in folder.rglob(pattern):
        with suppress(OSError):
            total += file.stat().st_size
    return total / 1e6


def soak(lab, nodes, minutes):
    invite, rng = lab.create("seed", "--listen", LOOPBACK), random.Random(0)
    lab.command("seed", "seed")
    names = [f"node{number}" for number in range(nodes)]

    def start(name):
        lab.light_node(name, invite, seconds=15, external=4, checkpoint_seconds=30, max_disk="13MB")

    for name in names:
        start(name)
        lab.status(name)
    started, doomed, crashes, orphans = time.monotonic(), [], 0, 0
    print("minute  node MB  node fds  seed MB  seed fds  disk MB  of it logs  temp folders  mean peers")
    for turn in count():
        time.sleep(max(0, started + turn * KILL_SECONDS - time.monotonic()))
        for name in [name for name in lab.processes if lab.processes[name].poll() is not None]:
            crashes += 1
            print(f"{name} crashed: {lab.output(name)[-500:]}")
            start(name)
        orphans += sum(not is_gone(process) for due, process in doomed if due <= time.monotonic())
        doomed = [(due, process) for due, process in doomed if due > time.monotonic()]
        family = {name: [psutil.Process(one.pid), *lab.children(name)] for name, one in lab.processes.items()}
        if turn % 18 == 0:
            memory, descriptors = usage([process for name in names for process in family[name]])
            figures = [turn * KILL_SECONDS / 60, memory / nodes, descriptors / nodes, *usage(family["seed"])]
            figures += [disk(lab.folder), disk(lab.folder, "node.log*"), len(list(lab.folder.glob("tmp/*")))]
            figures.append(sum(lab.status(name)["peers"] for name in names) / nodes)
            print("  ".join(f"{figure:8.1f}" for figure in figures), flush=True)
        if turn * KILL_SECONDS >= 60 * minutes:
            break
        name = rng.choice(names)
        victims = family[name][turn % 3 :]
        doomed += [(time.monotonic() + ORPHAN_SECONDS, process) for process in victims]
        if turn % 3 == 0:
            lab.kill(name)
            start(name)
        elif victims:
            victims[0].kill()
    lines = [line for name in names for line in lab.metrics(name)]
    fed = sum(line["groups_external"] > 0 for line in lines) / len(lines)
    failures = sum("It failed with" in lab.output(name) for name in lab.processes)
    print(f"{turn} kills, {crashes} crashes, {failures} network processes with errors, {orphans} orphans")
    print(f"{fed:.1%} of the {len(lines)} newest rounds had external groups")
    return crashes + failures + orphans


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=30)
    parser.add_argument("--minutes", type=float, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as laboratory:
        os.environ["TMPDIR"] = f"{scratch}/tmp"
        Path(scratch, "tmp").mkdir()
        sys.exit(bool(soak(laboratory, arguments.nodes, arguments.minutes)))
