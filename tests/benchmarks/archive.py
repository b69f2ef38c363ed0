"""Appends, a newcomer's first page, and memory, as an archive grows to a million episodes.

    python -m tests.benchmarks.archive FOLDER [EPISODES_IN_A_GROUP]

Groups are signed, and on real starter questions. Only the archive's own work is timed.

Results on one core of an AMD EPYC:

    Short episodes    File  Adding a group of 8  A page of 24  Peak memory
    100,000          14 MB              0.51 ms        2.3 ms        65 MB
    1,000,000       142 MB              0.50 ms        2.4 ms        69 MB
"""

import random
import resource
import statistics
import sys
import time
from pathlib import Path

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.archive import ArchiveQuery
from swarmnode.protocol.envelope import GROUP, seal
from swarmnode.protocol.membership import Admission
from swarmnode.protocol.messages import Status
from swarmnode.swarm.archiving import Archivist
from swarmnode.types import Episode, RolloutGroup, Turn
from tests.support.swarms import ORGANISER, STARTER, SWARM


def main(folder, size=8):
    tasks, dice, size, path = TaskSet(STARTER), Dice("archive"), int(size), Path(folder, "archive.sqlite")
    assert not path.exists()
    archivist, number = Archivist(path, 10**10), 0
    archivist.note_status(
        ORGANISER.peer_id, Status(addresses=(), failing=dict.fromkeys(map(str, tasks.skills()[:24]), 0.5))
    )
    for goal in (100_000, 1_000_000):
        appends = []
        while archivist.episodes < goal:
            (question,), number = tasks.draw(dice, 1), number + 1
            texts = [question.answer, *(f"{number} {n}" for n in range(size - 1))]
            episodes = tuple(
                Episode(
                    question, tasks.format.prompt(question), (Turn(f" {text}", True),), {"": float(not n)}
                )
                for n, text in enumerate(texts)
            )
            group = RolloutGroup(question, episodes, origin=ORGANISER.peer_id)
            envelope = seal(ORGANISER, SWARM, GROUP, number, group.to_wire().encode())
            started = time.perf_counter()
            archivist.keep(group, envelope, tasks)
            appends.append(time.perf_counter() - started)
        pages = []
        for _ in range(200):
            query = ArchiveQuery(
                failing=dict.fromkeys(map(str, tasks.skills()[:24]), 0), after=random.randbytes(16), count=24
            )
            started = time.perf_counter()
            archivist.page(query, tasks, Admission())
            pages.append(time.perf_counter() - started)
        last = appends[-5000:]
        print(
            f"{archivist.episodes} episodes, {path.stat().st_size / 1e6:.0f} MB: "
            f"append {1e3 * statistics.median(last):.3f} ms (mean {1e3 * statistics.fmean(last):.3f}), "
            f"page of 24 {1e3 * statistics.median(pages):.2f} ms, "
            f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
