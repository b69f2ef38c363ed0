"""Real members against a lone node on a labelled file: accuracy by the CPU time of each member.

    python -m tests.benchmarks.team TRAIN.jsonl TEST.jsonl --members 4 --rounds 15 --out team-1.json
    python -m tests.benchmarks.team TRAIN.jsonl TEST.jsonl --members 1 --rounds 44 --out lone-1.json
    python -m tests.benchmarks.team --plot team.png team-*.json lone-*.json

Nodes run `join` on default settings with one thread, over libp2p on loopback. CPU time is that of a member
and all its child processes, from their start. The curve is `predict --last` on each checkpoint of the first
member. The last point is the team's export, asked through transformers.

Method: SmolLM2-135M-Instruct, with 3,000 training rows of Banking77 and 400 test rows. All nodes shared two
cores of an AMD EPYC with bf16, whose speed drifted by a quarter between runs. docs/benchmarks.md has the
means.

    CPU time to 80%       Seed 1  Seed 2  Seed 3
    A lone node            184 s   200 s   179 s
    Each of four members   100 s    93 s   130 s

The team's last weights are right on 83.3% after 124 seconds, and the lone node's on 81.9% after 230.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from statistics import fmean

import numpy as np
import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import swarmnode
from swarmnode.storage.checkpoints import Checkpoints
from tests.benchmarks.fine_tuning import accuracy, read_rows
from tests.support.lab import LOOPBACK, Lab
from tests.support.teams import RealTeam

TICK_SECONDS = 0.5


class CpuMeter:
    """The CPU seconds of a process and its descendants, including those that have ended."""

    def __init__(self, pid):
        self._root, self.seconds, self.processes = psutil.Process(pid), {}, []

    def read(self):
        with suppress(psutil.Error):
            self.processes = [self._root, *self._root.children(recursive=True)]
        for process in self.processes:
            with suppress(psutil.Error):
                self.seconds[process.pid] = sum(process.cpu_times()[:2])
        return sum(self.seconds.values())


def start(lab, given):
    """Starts the nodes, and returns their names. The first is the organiser."""
    common = ["--rounds", given.rounds, "--seed", given.seed, "--priority", "normal", *given.flags]
    common += ["--listen", LOOPBACK]
    if given.members == 1:
        lab.command("seed", "join", "--threads", 1, "--model", given.model, "--tasks", given.train, *common)
        return ["seed"]
    team = RealTeam(lab, given.model, "--tasks", given.train, has_seed=False)
    names = ["seed", *(f"member-{number}" for number in range(2, given.members + 1))]
    for name in names:
        team.join(name, *common)
        lab.wait(lambda: lab.status("seed")["addresses"], "seed")
    return names


def watch(lab, names):
    """Waits for the nodes. Returns their CPU seconds, and (CPU seconds, a copy of the first's home) pairs."""
    meters, home, copies = [CpuMeter(lab.processes[name].pid) for name in names], lab.folder / names[0], {}
    while any(lab.processes[name].poll() is None for name in names):
        seconds = [meter.read() for meter in meters]
        if (newest := Checkpoints(home / "checkpoints").newest_round()) and newest not in copies:
            copy = lab.folder / f"copy-{newest}"
            shutil.copytree(home, copy, ignore=shutil.ignore_patterns(".swarmnode-[!h]*", "published"))
            copies[newest] = seconds[0], copy
        time.sleep(TICK_SECONDS)
    for name in names:
        assert lab.processes[name].returncode == 0, lab.output(name)
    print("The first member's processes took", [round(one, 1) for one in meters[0].seconds.values()])
    return [meter.read() for meter in meters], list(copies.values())


def share_right(home, rows):
    replies = swarmnode.predict([question for question, _ in rows], home=home, last=True, threads=1)
    right = 0
    for reply, (_, answer) in zip(replies, rows, strict=True):
        with suppress(ValueError, TypeError):
            right += (reply if isinstance(answer, str) else json.loads(reply)) == answer
    return right / len(rows)


def measure(given):
    rows = read_rows(given.test)[: given.rows]
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        names = start(lab, given)
        seconds, copies = watch(lab, names)
        print(lab.output(names[0]), flush=True)
        result = {"members": given.members, "seed": given.seed, "cpu_seconds": seconds}
        result["team"] = swarmnode.status(lab.folder / names[0])["team"]
        result["cpu_in_rounds"] = sum(line["cpu_seconds"] for line in lab.metrics(names[0]))
        print(json.dumps(result), flush=True)
        result["curve"] = [(used, share_right(copy, rows)) for used, copy in copies]
        print(result["curve"], flush=True)
        swarmnode.export(out := lab.folder / "out", home=lab.folder / names[-1])
        model = AutoModelForCausalLM.from_pretrained(out, dtype=torch.bfloat16).eval()
        result["export"] = accuracy(model, AutoTokenizer.from_pretrained(out), rows)
    print(f"The export is right on {result['export']:.1%}, after {fmean(seconds):.0f} CPU seconds a member.")
    if given.out:
        given.out.write_text(json.dumps(result))


def plot(out, files, target):
    """Draws each team size's runs and their mean, and prints when each run first reaches the target."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    runs = sorted((json.loads(file.read_text()) for file in files), key=lambda run: run["members"])
    figure, reached = Figure(figsize=(6.4, 3.4), layout="constrained"), defaultdict(list)
    axes = figure.subplots()
    for number, (members, alike) in enumerate(groupby(runs, lambda run: run["members"])):
        name = "A lone node" if members == 1 else f"A team of {members}"
        for place, run in enumerate(alike):
            seconds, right = np.array(run["curve"]).T
            axes.plot(seconds, right, f"C{number}o-", markersize=3, label=None if place else name)
            highest = np.maximum.accumulate(right)
            reached[name].append(float(np.interp(target, highest, seconds, right=np.nan)))
    axes.axhline(target, color="grey", linewidth=0.8, linestyle=":")
    axes.set(xlabel="CPU seconds of each node", ylabel="Test rows right", xlim=(0, None))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(out, dpi=130)
    for name, seconds in reached.items():
        print(f"{name}: {target:.0%} at {fmean(seconds):.0f} CPU seconds", np.round(seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+", help="unknown flags are passed to `join`")
    parser.add_argument("--plot", type=Path, help="draw the results in the files")
    parser.add_argument("--target", type=float, default=0.8)
    parser.add_argument("--members", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=400, help="test rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path)
    given, flags = parser.parse_known_args()
    if given.plot:
        plot(given.plot, given.files, given.target)
        return
    (given.train, given.test), given.flags = given.files, flags
    torch.set_num_threads(1)
    measure(given)


if __name__ == "__main__":
    main()
