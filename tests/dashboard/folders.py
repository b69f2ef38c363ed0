"""Made-up homes and simulations, for the states and sizes that real nodes cannot reach in a test."""

import json
import random
import time
from statistics import fmean

from swarmnode.protocol.identity import Identity
from swarmnode.sim.layout import ROUNDS_FILE, Run
from swarmnode.sim.scenario import load_scenario
from swarmnode.storage.files import write_record
from swarmnode.storage.home import Home

TASKS = "arithmetic calendar counting equation ordering ranking sequence story swaps variables".split()  # noqa: SIM905
MARKUP = "<img src=x onerror=alert(1)>"


def peer_id(number):
    return Identity(number.to_bytes(32)).peer_id


ME = peer_id(0)


def line(round, **fields):
    return {
        "format": 1,
        "round": round,
        "time": time.time(),
        "seconds": 4.0,
        "cpu_seconds": 7.5,
        "peers": 3,
        "reward_local": 0.5,
        "groups_local": 4,
        "groups_flat": 1,
        "groups_external": len(fields.get("origins", ())),
        "origins": [],
        "reward_by_task": {},
        "tokens_sampled": 300,
        "tokens_trained": 500,
        "seconds_sampling": 2.25,
        "seconds_training": 1.5,
        **dict.fromkeys(("loss", "grad_norm", "kl", "clipped", "sampler_gap"), 0.012345678901234567),
    } | fields


def append(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps(one) + "\n" for one in lines)


def write_status(home, **fields):
    home.mkdir(parents=True, exist_ok=True)
    usual = {"state": "running", "detail": "Training.", "peer_id": ME, "name": "attic", "role": "train"}
    usual |= {"model": "org/model", "swarm": "starter", "round": 0, "peers": 3, "updated": time.time()}
    usual |= {"groups_given": 0, "groups_received": 0, "groups_used": 0, "rejected": {}, "rollbacks": 0}
    write_record(home / "status.json", usual | fields, durable=False)


def write_swarm(home, nodes, updated=None):
    record = {"updated": updated or time.time(), "swarm": "starter", "peer_id": ME, "nodes": nodes}
    write_record(home / "swarm.json", record, durable=False)


def _learning_line(rng, round, share, origins, **fields):
    def reward(task):
        return min(1.0, 0.02 + (0.15 + share**0.6) * TASKS.index(task) / 12)

    by_task = {task: fmean(rng.random() < reward(task) for _ in range(8)) for task in rng.sample(TASKS, 4)}
    fields |= {"origins": rng.choices(origins, k=4), "origin_tasks": rng.choices(TASKS, k=4)}
    if round % 100 == 0:
        heldout = {task: 0.9 * reward(task) for task in TASKS}
        fields |= {"heldout": fmean(heldout.values()), "heldout_by_task": heldout}
    return line(round, reward_local=fmean(by_task.values()), reward_by_task=by_task, **fields)


def write_busy_home(home, nodes, rounds):
    rng, now, ids = random.Random(0), time.time(), [peer_id(n) for n in range(nodes)]
    counts = {"groups_given": 3 * rounds, "groups_received": 5 * rounds, "groups_used": 4 * rounds}
    refused = {"duplicate": 41, "false_reward": 7, "new_reason": 2}
    write_status(home, round=rounds, rejected=refused, banned=[ids[2]], rollbacks=1, **counts)
    append(
        home / "metrics.jsonl",
        (
            _learning_line(rng, n, n / rounds, ids[1:], time=now - 4 * (rounds - n))
            for n in range(1, rounds + 1)
        ),
    )
    base = {task: 0.02 + place / 80 for place, task in enumerate(TASKS)}
    write_record(home / "baseline.json", {"heldout": fmean(base.values()), "heldout_by_task": base})
    append(
        home / "online.jsonl",
        (
            {"format": 1, "time": now - 4 * (rounds - n), "nodes_online": round(nodes * (n / rounds) ** 0.3)}
            for n in range(0, rounds, 3)
        ),
    )
    write_swarm(home, [_entry(rng, now, id, ids) for id in ids])
    verdicts = ["own", "accepted", "own", "accepted", "false_reward"]
    groups = [
        {
            "time": now - 100 + n,
            "origin": ME if verdicts[n % 5] == "own" else rng.choice(ids[1:]),
            "task": "arithmetic",
            "level": 2,
            "question": None if n == 94 else f"What is {n} + 17? Reply with the number alone.",
            "completions": [
                {"text": str(n + 17 + error), "finished": error < 3, "reward": float(not error)}
                for error in rng.choices([0, 0, 1, 3], k=8)
            ],
            "verdict": verdicts[n % 5],
        }
        for n in range(100)
    ]
    write_record(home / "rollouts.json", {"groups": groups})


def _entry(rng, now, id, ids):
    online, tasks = (
        id == ME or rng.random() < 0.9,
        {task: rng.random() * n / 9 for n, task in enumerate(TASKS)},
    )
    return {
        "peer_id": id,
        "seen": now - (rng.uniform(0, 10) if online else rng.uniform(100, 900)),
        "online": online,
        "name": "attic" if id == ME else None,
        "role": "train",
        "paused": id != ME and rng.random() < 0.1,
        "round": rng.randrange(5000),
        "model": rng.choice(["Qwen/Qwen2.5-0.5B-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"]),
        "hardware": rng.choice(["cpu-2", "cpu-8", "cuda-24"]),
        "reward": fmean(tasks.values()),
        "heldout": 0.9 * fmean(tasks.values()),
        "round_seconds": rng.uniform(0.5, 30),
        "tasks": tasks,
        "solved": {
            task: now - n * rng.uniform(200, 400) for n, task in enumerate(TASKS) if rng.random() < n / 7
        },
        "learned_from": {other: rng.randrange(1, 90) for other in rng.sample(ids, min(16, len(ids) // 2))},
        "verified": rng.randrange(200),
    }


def prepare_run(out, nodes, rounds, processes=False):
    flags = {"model": "scripted", "nodes": nodes, "rounds": rounds, "arms": ("swarm",)}
    run = Run.within(out, load_scenario(None, flags, Home(out).store).arms[0], 0)
    run.prepare(processes)
    return run


def write_busy_run(out, nodes, rounds):
    run, rng = prepare_run(out, nodes, rounds), random.Random(0)
    names, seconds = [name for name, _, _ in run.arm.nodes()], run.arm.world.round_seconds
    lines = (
        _learning_line(rng, n, n / rounds, names, node=name, time=(n + place / nodes) * seconds)
        for n in range(1, rounds + 1)
        for place, name in enumerate(names)
    )
    append(run.folder / ROUNDS_FILE, lines)
