"""Whether the default arithmetic learns as well as `--dtype float32`, which is exact.

    python -m tests.benchmarks.exact_path FOLDER [--rounds 60] [--seeds 1 2 3]

For each seed, a lone node trains on `starter` by GRPO, once each way. `eval` then asks both results the same
held-out questions. Finished runs are kept in FOLDER, so the command resumes.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean

from tests.benchmarks.commands import QUIET, in_rounds, timed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(home, dtype, seed, rounds):
    if not (result := home.with_suffix(".json")).exists():
        flags = "--model", MODEL, "--dtype", dtype, "--rounds", rounds, "--eval-every", 0, "--seed", seed
        timed("-m", "swarmnode", "join", "--home", home, *QUIET, *flags)
        result.write_text(timed("-m", "swarmnode", "eval", "--home", home, "--threads", 1, "--json")[1])
    found = json.loads(result.read_text())
    print(
        f"{dtype:8} seed {seed}: {found['base']:.1%} to {found['trained']:.1%} "
        f"on {found['overall']['questions']} questions, in {in_rounds(home):.0f} CPU s",
        flush=True,
    )
    return found["trained"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    for dtype in ("auto", "float32"):
        scores = [run(given.folder / f"{dtype}-{seed}", dtype, seed, given.rounds) for seed in given.seeds]
        print(f"{dtype:8} mean: {fmean(scores):.1%}")
