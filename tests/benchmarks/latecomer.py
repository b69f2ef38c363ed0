"""The CPU time that a latecomer needs to reach 90% of the members' held-out accuracy, with real processes.

    python -m tests.benchmarks.latecomer FOLDER [--arms archive,alone,live,adapter] [--seeds 1,2,3]

First two members train in the starter swarm for 100 rounds, beside a seed. FOLDER keeps that swarm, and
each latecomer gets a copy of what it needs. In `archive` it meets the seed, in `alone` nobody, in `live`
a member that trains on, and in `adapter` a member that publishes.

Result, with SmolLM2-135M-Instruct on one core of an AMD EPYC without bf16. The members reached 31.6%, and
their seed had 2,947 episodes. The latecomer was checked every 10 rounds, on 160 samples, which are good to
about 7 points. With an adapter it needs no training. The `live` arm has not been run.

    Arm      Seed 1  Seed 2  Seed 3
    archive    70 s   129 s   152 s
    alone     512 s   681 s   350 s

These runs had a fixed learning rate of 1e-4. On the default schedule and with bf16, a lone node gets there in
about 150 seconds, so the archive saves less than the table shows. The two have not been compared on that
schedule.
"""

import argparse
import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean

from tests.support.processes import COMMAND, read_metrics, wait_for

NETWORK = ["--listen", "/ip4/127.0.0.1/tcp/0", "--no-local-discovery"]
NODE = ["--model", "HuggingFaceTB/SmolLM2-135M-Instruct", "--threads", "1", "--priority", "normal"]
ROUNDS, MEMBERS = 100, ("ada", "ben")


@contextmanager
def started(home, *arguments):
    log = home.with_suffix(".log")
    with log.open("w") as output:
        command = [*COMMAND, *map(str, arguments), "--home", str(home), *NETWORK]
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
    try:
        wait_for(lambda: "--peer " in log.read_text())
        yield process, log.read_text().split("--peer ")[1].split()[0]
    finally:
        process.terminate()
        process.wait()


def train_members(folder):
    with ExitStack() as stack:
        _, seed = stack.enter_context(started(folder / "seed", "seed", "starter"))
        flags = ["join", *NODE, "--peer", seed, "--rounds", ROUNDS]
        members = [
            stack.enter_context(started(folder / name, *flags, "--name", name, "--seed", 100 + number))[0]
            for number, name in enumerate(MEMBERS)
        ]
        assert [process.wait() for process in members] == [0, 0]


def latecomer(folder, arm, seed, target, most_seconds):
    place = folder / f"{arm}-{seed}"
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir()
    flags = ["join", *NODE, "--seed", seed, "--eval-every", 10]
    with ExitStack() as stack:
        if arm != "alone":
            other = shutil.copytree(folder / ("seed" if arm == "archive" else "ada"), place / "other")
            trains = ["join", *NODE, "--eval-every", 0]
            command = {"archive": ["seed"], "live": trains, "adapter": ["seed", "--publish", "--name", "ada"]}
            flags += ["--peer", stack.enter_context(started(other, *command[arm]))[1]]
        if arm == "adapter":
            flags += ["--from-adapter", "ada"]
        process, _ = stack.enter_context(started(home := place / "node", *flags))

        def outcome():
            assert process.poll() is None
            if not (home / "baseline.json").exists():
                return None
            cpu, curve = 0, [(0, 0, json.loads((home / "baseline.json").read_text())["heldout"])]
            for line in read_metrics(home):
                cpu += line["cpu_seconds"]
                curve += [(line["round"], round(cpu), line["heldout"])] if "heldout" in line else []
            return curve if curve[-1][2] >= target or curve[-1][1] >= most_seconds else None

        curve = wait_for(outcome, seconds=10**5, pause=1)
    result = {"arm": arm, "seed": seed, "reached": curve[-1][2] >= target, "cpu_seconds": curve[-1][1]}
    print(json.dumps(result | {"round, cpu_seconds, heldout": curve}), flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--arms", default="archive,alone,live,adapter")
    parser.add_argument("--seeds", default="1,2,3")
    parser.add_argument("--most-seconds", type=float, default=1500)
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    if any(len(read_metrics(given.folder / name)) < ROUNDS for name in MEMBERS):
        train_members(given.folder)
    reached = [read_metrics(given.folder / name)[ROUNDS - 1]["heldout"] for name in MEMBERS]
    print(json.dumps({"members": reached, "target": 0.9 * fmean(reached)}), flush=True)
    for arm in filter(None, given.arms.split(",")):
        for seed in map(int, given.seeds.split(",")):
            latecomer(given.folder, arm, seed, 0.9 * fmean(reached), given.most_seconds)


if __name__ == "__main__":
    main()
