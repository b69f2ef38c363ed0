"""What a running `join` spends on anything but sampling and training.

    python tests/benchmarks/overhead.py [SECONDS]

One SmolLM2-135M node runs on default settings. Its peer is a real network process, fed by this script
with more groups than the node can use, so that fetching and verifying never rest.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from round_speed import MODEL

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.starter import BUILTIN_SWARMS
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.messages import Completion, Group
from swarmnode.storage.home import Home
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.verification import verify
from swarmnode.types import Intake

LOOPBACK = "/ip4/127.0.0.1/tcp/0"


def feed(peer, dice):
    groups, tasks = [], TaskSet(BUILTIN_SWARMS["starter"])
    for question in tasks.draw(dice, 8):
        right = Completion(text=f" {question.answer}", finished=True, reward=1.0)
        wrong = [Completion(text=f" -{dice.below(9)}x", finished=True, reward=0.0) for _ in range(7)]
        groups.append(verify(Group(question=question.ref, completions=(right, *wrong)), tasks).group)
    peer.share(groups)
    peer.take(Intake(4), dice, tasks)
    time.sleep(1)


def network_cpu(node):
    return sum(sum(child.cpu_times()[:2]) for child in psutil.Process(node.pid).children(recursive=True))


def measure(folder, seconds):
    Home(folder).identity()
    metrics, dice = folder / "node/metrics.jsonl", Dice("overhead")
    with NetworkProcess(
        Settings(invite="starter", home=folder, listen=LOOPBACK, local_discovery=False),
        "train",
        True,
        Intake(12),
        [],
    ) as peer:
        command = ["join", "--model", MODEL, "--home", folder / "node", "--peer", peer.addresses[0]]
        command += ["--listen", LOOPBACK, "--no-local-discovery"]
        node = subprocess.Popen([sys.executable, "-m", "swarmnode", *command], stdout=subprocess.DEVNULL)
        try:
            while not metrics.exists() and node.poll() is None:
                feed(peer, dice)
            started, cpu = time.time(), network_cpu(node)
            while time.time() - started < seconds:
                feed(peer, dice)
            cpu_share = (network_cpu(node) - cpu) / (time.time() - started)
        finally:
            node.terminate()
            node.wait()
    first, *lines = map(json.loads, metrics.read_text().splitlines())
    elapsed = lines[-1]["time"] - first["time"]
    model = sum(line["seconds_sampling"] + line["seconds_training"] for line in lines)
    return {
        "rounds": len(lines),
        "seconds_per_round": elapsed / len(lines),
        "external_per_round": sum(line["groups_external"] for line in lines) / len(lines),
        "trainer_share": 1 - model / elapsed,  # sharing, metrics, status, checkpoints and held-out checks
        "network_share": cpu_share / psutil.cpu_count(),  # of the machine's CPU time
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 150), indent=1))
