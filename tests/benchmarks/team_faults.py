"""A team of four on slow links, one of them behind NAT, through a kill, a sleep and a split.

    python -m tests.benchmarks.team_faults TRAIN.jsonl

Every link carries 20 Mbit/s each way, and a round trip between members takes 100 ms. It needs root, iproute2,
nftables, vde-switch and vde-wirefilter. Nothing leaves the network namespaces that it makes.

Result: an exchange of SmolLM2-135M's adapter takes 7.6 seconds, beside training. The team goes on after a
kill, a sleep of two minutes and a split, and all four end with the same best model. On two cores, exchanges
took 8 to 13% of each member's time. That run aimed at 9%; the present aim of 8% has not been run.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from swarmnode.model.source import locate
from tests.support.lab import Lab
from tests.support.teams import RealTeam

NAMES = ("seed", "ana", "ben", "nat")  # the first is the organiser, and trains too


def rehearse(lab, team, sleep_seconds):
    def say(what):
        print(f"{time.monotonic() - started:4.0f} s  {what}", flush=True)

    def goes_on(*names):
        before = time.monotonic()
        team.wait_for_steps_from(*names, seen_by=names, least=1, seconds=600)
        lost = {name: team.status(name)["exchanges_failed"] for name in names}
        say(
            f"after {time.monotonic() - before:.0f} s they have each other's new steps; failed so far: {lost}"
        )

    started = time.monotonic()
    goes_on(*NAMES)
    before = {name: team.status(name) for name in NAMES}
    lab.wait(
        lambda: all(team.status(one)["exchanges"] >= before[one]["exchanges"] + 3 for one in NAMES), *NAMES
    )
    for name in NAMES:
        now = team.status(name)
        keys = ("seconds", "seconds_lost", "network_seconds", "exchanges")
        seconds, lost, travelling, count = (now[key] - before[name][key] for key in keys)
        say(
            f"{name}: {count} exchanges of {travelling / count:.1f} s took {lost / seconds:.1%} "
            f"from training, and were under way for {travelling / seconds:.0%} of the time"
        )

    team.wait_for_an_exchange_to_begin("ben")
    time.sleep(1)
    for process in team.processes("ben"):
        process.kill()
    say("ben is killed during an exchange")
    goes_on("seed", "ana", "nat")

    with team.asleep("ana"):
        say("ana is stopped, and ben starts again")
        wakes = time.monotonic() + sleep_seconds
        team.join("ben", "--priority", "normal", host="ben")
        goes_on("seed", "nat")
        goes_on("seed", "ben", "nat")
        time.sleep(max(0, wakes - time.monotonic()))
    say("ana goes on")
    goes_on(*NAMES)

    mend = lab.split(["seed", "ana"], ["ben", "nat-nat"])
    say("the team is split in two")
    lab.wait(lambda: all(len(team.status(name)["present"]) == 2 for name in NAMES), *NAMES, seconds=600)
    goes_on("seed", "ana")
    goes_on("ben", "nat")
    mend()
    say("the network is whole again")
    goes_on(*NAMES)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sleep", type=float, default=120, help="seconds for which a member is stopped")
    given = parser.parse_args()
    locate(given.model).fetch(print)
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        for name in NAMES:
            lab.host_behind_nat(name) if name == "nat" else lab.public_host(name)
            lab.slow_down("nat-nat" if name == "nat" else name, megabits=20, milliseconds=25)
        team = RealTeam(lab, given.model, "--tasks", given.train, host="seed", has_seed=False)
        for name in NAMES:
            team.join(name, "--priority", "normal", host=name)
        rehearse(lab, team, given.sleep)
        for name in NAMES:
            lab.processes[name].terminate()
        codes = [lab.processes[name].wait() for name in NAMES]
        weights = [team.files(name).state()[1] for name in NAMES]
        gaps = [np.linalg.norm(one - weights[0]) / np.linalg.norm(weights[0]) for one in weights[1:]]
        print(f"Exit codes {codes}. The members' last weights differ by up to {max(gaps):.2%}.")
        print("Their best models:", {name: team.status(name)["best"] for name in NAMES})
        print("Checks:", team.status("seed")["curve"], "Rollbacks:", team.status("seed")["rollbacks"])


if __name__ == "__main__":
    main()
