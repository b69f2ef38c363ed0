"""Draws the rewards in a node's metrics as an SVG. Needs matplotlib, from the `bench` extra.

    python tests/benchmarks/learning_curve.py HOME/metrics.jsonl OUT.svg

docs/lone-node.svg is of the lone node in docs/benchmarks.md: one run of 663 rounds, with bf16. Its held-out
accuracy by level, sampled at temperature 1:

    Level   Before  After
    1          11%    62%
    2           6%    21%
    3 to 5      1%     6%
"""

import json
import sys
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

WINDOW = 25

if __name__ == "__main__":
    lines = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    start = lines[0]["time"] - lines[0]["seconds"]
    minutes = [(line["time"] - start) / 60 for line in lines]
    rewards = [line["reward_local"] for line in lines]
    smooth = [fmean(rewards[max(0, end - WINDOW) : end]) for end in range(1, len(rewards) + 1)]
    checks = [
        (minute, line["heldout"]) for minute, line in zip(minutes, lines, strict=True) if "heldout" in line
    ]

    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.add_subplot(
        xlabel="Minutes of training", ylabel="Correct samples", ylim=(0, 0.6), xmargin=0.01
    )
    axes.plot(minutes, smooth, label=f"Training questions, mean of {WINDOW} rounds")
    axes.plot(*zip(*checks, strict=True), "o", label="Held-out check, 80 questions")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(sys.argv[2], metadata={"Date": None} if sys.argv[2].endswith(".svg") else None)
