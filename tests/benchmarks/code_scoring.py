"""Scores a code data set's own solutions, empty ones and swapped ones, and times the first.

    python -m tests.benchmarks.code_scoring HUMANEVAL_OR_MBPP.jsonl

Results on one core of an AMD EPYC, for HumanEval (Chen et al. 2021) and MBPP (Austin et al. 2021):

    Data set   Rows  Own solutions pass  Empty or swapped ones pass  Median time
    HumanEval   164                 164                           0        12 ms
    MBPP        600                 598                           0         9 ms

One of MBPP's solutions needs 17 times the fuel, and another's tests hand it a class of their own. The default
fuel is set so that HumanEval's slowest solution passes.
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import open_named_tasks
from swarmnode.envs.rewards.formats import ANSWER_FORMATS
from swarmnode.storage.blobs import BlobStore
from tests.support.processes import succeed


def main(name):
    rows = [json.loads(line) for line in Path(name).read_text().splitlines()]
    own = [row.get("canonical_solution") or row["code"] for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        answers = Path(folder, "answers.jsonl")
        for kind, codes in {"own": own, "empty": [""] * len(own), "swapped": own[1:] + own[:1]}.items():
            answers.write_text(
                "\n".join(json.dumps({"row": n, "completion": c}) for n, c in enumerate(codes))
            )
            report = json.loads(succeed("tasks", "score", name, answers, "--json"))
            scores = report["scores"]
            print(
                f"{kind}: {scores.count(1)} of {len(scores)} pass, and {scores.count(None)} have no verdict"
            )
            for row in (row for row, score in enumerate(scores) if score != (kind == "own")):
                print(f"  row {row}: {report['observations'][row]}")
        ((_, task),) = open_named_tasks([name], Settings(), BlobStore(Path(folder)))
        seconds = []
        for row, code in enumerate(own):
            started = time.perf_counter()
            task.env(task.question(1, row), ANSWER_FORMATS["free"]).step(code)
            seconds.append(time.perf_counter() - started)
    print(f"median {1000 * statistics.median(seconds):.1f} ms, slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
