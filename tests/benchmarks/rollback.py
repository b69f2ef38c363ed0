"""How often noise alone causes a rollback, and how often a real fall does.

    python -m tests.benchmarks.rollback

The checks are simulated, with two samples of each question. A "scaled" reward is ten times the accuracy, plus
noise with a deviation of 2. The share of checks that roll back:

    Reward          Questions  A steady model  A fall from 0.6 to 0.4  A fall from 0.6 to 0.15
    Right or wrong         80            0.6%                     91%                     100%
    Right or wrong          8            0.1%                      3%                      26%
    Scaled                 80            0.6%                    100%                     100%
    Scaled                  8            0.4%                     22%                      95%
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
