"""How often noise alone causes a rollback, and how often a real fall does.

python -m tests.benchmarks.rollback
"""

import random
from statistics import fmean

from swarmnode.eval.regression import RegressionDetector


def verdicts(rng, levels, questions, kind):
    """Of one run, whose true mean reward at each check is in `levels`. A check has two samples a question."""
    detector, offsets = RegressionDetector(), [rng.uniform(-1, 1) for _ in range(questions)]

    def episode(level, offset):
        if kind == "right or wrong":
            return float(rng.random() < level + offset * min(level, 1 - level))
        return 10 * level + 20 * offset + rng.gauss(0, 2)  # questions differ far more than checks do

    for round, level in enumerate(levels):
        rewards = [fmean([episode(level, one), episode(level, one)]) for one in offsets]
        yield detector.verdict("same", questions, round, fmean(rewards), rewards)


def rates(rng, questions, kind, runs):
    """The share of checks that roll back a steady model, and of falls from 0.6 to 0.4 and to 0.15 that do."""
    steady = [one == "bad" for _ in range(runs) for one in verdicts(rng, [0.35] * 100, questions, kind)]
    falls = (
        fmean([*verdicts(rng, [0.05, 0.6, 0.6, low], questions, kind)][-1] == "bad" for _ in range(10 * runs))
        for low in (0.4, 0.15)
    )
    return fmean(steady), *falls


if __name__ == "__main__":
    for kind in ("right or wrong", "reward function"):
        for questions in (8, 80):
            found = rates(random.Random(0), questions, kind, 200)
            print(f"{kind}, {questions} questions: " + ", ".join(f"{one:.2%}" for one in found))
