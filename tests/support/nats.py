"""Trials with members behind NAT, which the tests run small and the benchmark runs large."""

import json
import math
import random
import re
import time
from collections import ChainMap

import numpy
from safetensors.numpy import load_file, save_file

from swarmnode.model.adapter_source import ADAPTER_WEIGHTS
from swarmnode.protocol.address import is_public, is_relayed
from swarmnode.storage.checkpoints import WEIGHTS, Checkpoints
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import Profile
from tests.support.processes import COMMAND

_MEMBERS_A_PROCESS = 75


def start_seed(lab, name="seed", invite="starter"):
    lab.public_host(name)
    restart_seed(lab, name, invite)
    return address_of(lab, name, is_public)


def restart_seed(lab, name="seed", invite="starter"):
    lab.command(name, "seed", invite, "--listen", "/ip4/0.0.0.0/tcp/4001", host=name)


def address_of(lab, name, kind=is_relayed):
    return lab.wait(lambda: next(filter(kind, lab.status(name)["addresses"]), None), name)


def printed(lab, name, pattern):
    return lab.wait(lambda: re.search(pattern, lab.output(name)), name)[1]


def echo_a_frame(lab, relays, keeps_ports=False):
    """The seconds that the largest frame takes there and back."""
    for name in ("echo", "caller"):
        lab.host_behind_nat(name, keeps_ports)
    lab.script("echo", "echo", "echo", lab.folder, relays)
    lab.script("caller", "caller", "echo", lab.folder, relays, printed(lab, "echo", r"At (\S+)\n"))
    return float(printed(lab, "caller", r"Echoed in (\S+) s"))


def write_task_file(lab, size):
    rng, file = random.Random(0), lab.folder / "notes.jsonl"
    rows = (
        {"question": f"{rng.randbytes(500).hex()} What is {n} + 1?", "answer": n + 1}
        for n in range(size // 1000)
    )
    file.write_text("\n".join(map(json.dumps, rows)))
    return file


def trade_files(lab, task_bytes, adapter_bytes):
    """`b` gets the task file and the adapter of `a`. Returns each one's size and seconds.

    Only `a` has the adapter, so that at least comes through the relay.
    """
    file = write_task_file(lab, task_bytes)
    for name in "ab":
        lab.host_behind_nat(name)
    invite, home = lab.create("a", "--tasks", file, host="a"), Home(lab.folder / "a")
    relay = start_seed(lab, "relay", invite)
    weights = numpy.random.default_rng(0).random((16, adapter_bytes // 64), numpy.float32)
    tensors = {"model.layers.0.mlp.up_proj.lora_A.default.weight": weights}
    Checkpoints(home.checkpoints).save(1, 0, lambda folder: save_file(tensors, folder / WEIGHTS))
    home.save_profile(Profile("local", None, "lora", 16, invite, (), None))
    lab.command("a", "seed", "--publish", "--name", "ada", "--relay", relay, host="a")
    lab.command("b", "seed", invite, "--relay", relay, "--peer", address_of(lab, "a"), host="b")

    started, (original,) = time.monotonic(), home.store.folder.iterdir()
    lab.wait((copy := Home(lab.folder / "b").store.folder / original.name).exists, "a", "b", seconds=300)
    assert copy.read_bytes() == original.read_bytes()
    stored, fetched = time.monotonic(), lab.folder / "fetched"
    lab.inside("b", *COMMAND, "fetch", "ada", fetched, "--home", lab.folder / "b")
    assert numpy.array_equal(*load_file(fetched / ADAPTER_WEIGHTS).values(), weights)
    return (copy.stat().st_size, stored - started), (weights.nbytes, time.monotonic() - stored)


def restart_the_relay(lab, relay, outage):
    """Seconds from its restart until two nodes that have no other way train on each other's groups."""
    for name in "ab":
        lab.host_behind_nat(name)
    lab.light_node("a", "starter", "a", relay=relay)
    lab.light_node("b", "starter", "b", relay=relay, peer=address_of(lab, "a"))
    lab.exchange("a", "b")
    lab.kill("seed")
    for name in "ab":
        lab.wait(
            lambda name=name: not lab.status(name)["peers"] and not lab.metrics(name)[-1]["origins"], name
        )
        lab.wait(lambda name=name: not any(map(is_relayed, lab.status(name)["addresses"])), name)
    time.sleep(outage)
    restart_seed(lab)
    return lab.exchange("a", "b")


def start_crowd(lab, seed, count, round_seconds, pace="full"):
    """Members behind one address, which cannot dial each other. Returns the way to read their records."""
    lab.host_behind_nat("crowd")
    lab.isolate("crowd")
    processes = math.ceil(count / _MEMBERS_A_PROCESS)
    files = {f"crowd{n}": lab.folder / f"crowd{n}.json" for n in range(processes)}
    for n, (name, file) in enumerate(files.items()):
        lab.script(name, "crowd", "crowd", file, seed, len(range(n, count, processes)), round_seconds, pace)
    lab.wait(lambda: all(file.exists() for file in files.values()), "seed", *files, seconds=600)
    return lambda: ChainMap(*(json.loads(file.read_text()) for file in files.values()))


def taking_part(records):
    """How many hold a reservation, have verified another's group, and have had one of theirs verified."""
    givers = {origin for record in records.values() for origin in record["from"]}
    return sum(bool(one["reserved"] and one["from"] and key in givers) for key, one in records.items())
