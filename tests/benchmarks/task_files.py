"""Time and peak memory of a large task file: importing it, opening it as a member, and refusing a larger one.

    python tests/benchmarks/task_files.py [--rows 1000000]

Results for a million rows, from one run on 2 shared cores of an AMD EPYC (load average 4 to 5). Python and
the imports take 45 MB of each peak.

    Step                                              File    Time  Peak RSS
    Import CSV                                       84 MB   8.1 s    142 MB
    Import JSON Lines                               109 MB  12.6 s    143 MB
    Import JSON                                     110 MB  13.5 s    143 MB
    Open the stored file, and draw 2,000 questions   82 MB   1.1 s    133 MB
    Refuse a file past the limit                    269 MB  0.01 s     45 MB
    Import a contest set in CodeContests' layout      1 GB    76 s    686 MB
"""

import argparse
import itertools
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import entries_for, new_manifest
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import MAX_TASK_FILE_BYTES
from swarmnode.storage.blobs import BlobStore


def write(path, count):
    with path.open("w") as file:
        file.write({".csv": "question,answer\n", ".json": "["}.get(path.suffix, ""))
        for row in range(count):
            sold = row % 97
            question = f"A shop has {row + 100} lamps in stock, and sells {sold} of them. How many are left?"
            record = {"question": question, "answer": row + 100 - sold}
            if path.suffix == ".csv":
                file.write('"{question}",{answer}\n'.format(**record))
            else:
                file.write("," * (path.suffix == ".json" and row > 0) + json.dumps(record) + "\n")
        file.write("]" * (path.suffix == ".json"))


def write_contest(path, size):
    """Rows in CodeContests' layout, with tests from a few bytes to 2 MB."""
    with path.open("w") as file:
        for row in itertools.count():
            lists = [
                range(row, row + 10**power) for power in [0, 1, 2, 3] * 5 + [4, 5 if row % 10 == 0 else 4]
            ]
            tests = {
                "input": [" ".join(map(str, one)) for one in lists],
                "output": [str(sum(one)) for one in lists],
            }
            solutions = {"language": [3], "solution": ["print(sum(map(int, input().split())))"]}
            record = {"description": f"{row}. Add them.", "generated_tests": tests, "solutions": solutions}
            file.write(json.dumps(record) + "\n")
            if file.tell() > size:
                return


def bring_in(path, store):
    try:
        return entries_for([str(path)], Settings(), store)
    except SwarmnodeError as refusal:
        return str(refusal)


def use(entries, store):
    tasks = TaskSet(new_manifest("benchmark", bytes(16), entries, "short", None), (), store)
    return len(tasks.draw(Dice(0), 1000) + tasks.held_out(1000))


def timed(work, arguments):
    started = time.perf_counter()
    result = work(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return result, time.perf_counter() - started, peak


def measure(title, size, work, *arguments):
    """In a new process, so that the peak is this step's own."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        result, seconds, peak = pool.apply(timed, (work, arguments))
    print(f"{title:<28}{size / 1e6:6.0f} MB file {seconds:7.3f} s {peak / 1e6:6.0f} MB peak RSS")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure("imports alone", 0, int)
        for suffix in (".csv", ".jsonl", ".json"):
            path, store = folder / f"rows{suffix}", BlobStore(folder / suffix[1:])
            write(path, count)
            entries = measure(f"import {suffix}", path.stat().st_size, bring_in, path, store)
        measure("open, draw, hold out", entries[0].file.size, use, entries, store)
        with path.open("ab") as file:
            file.truncate(MAX_TASK_FILE_BYTES + 2**20)
        print(measure("refuse", path.stat().st_size, bring_in, path, store))
        write_contest(path := folder / "contest.jsonl", 1000 * count)
        (entry,) = measure("import a contest set", path.stat().st_size, bring_in, path, store)
        print(f"It is stored in {entry.file.size / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
