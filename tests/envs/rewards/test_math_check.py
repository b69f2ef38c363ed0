"""The math check's worker. What it accepts is pinned by protocol/vectors/answers.json."""

import pytest

from swarmnode.envs.python import worker
from swarmnode.envs.rewards.math_check import same_math
from swarmnode.protocol.codec import Reason
from swarmnode.swarm.verification import Unverifiable, verify
from tests.support.swarms import group_for


def test_an_answer_that_takes_too_long_is_not_verifiable_and_the_next_is_scored(task_set, save, monkeypatch):
    tasks = task_set(save("a.csv", "question,answer\nDouble 9?,2\\sqrt{2}\n"))
    group = group_for(next(tasks.files()[0].rows_spread_evenly()), wrong=" 9^{9^{9^{9}}}")
    with monkeypatch.context() as patched:
        patched.setattr(worker, "CALL_SECONDS", 0.5)
        verdict = verify(group, tasks)
    assert isinstance(verdict, Unverifiable) and verdict.reason == Reason.UNSCORABLE
    assert same_math(r"2\sqrt{2}", r"\frac{4}{\sqrt 2}")


@pytest.mark.parametrize(
    "wrapper", ["{}", r"\text{{{}}}", r"\begin{{pmatrix}}{}\end{{pmatrix}}", r"\operatorname{{{}}}(2)"]
)
def test_an_answer_is_never_run(wrapper, tmp_path):
    assert not same_math("x + 1", wrapper.format(f"open('{tmp_path}/ran', 'w')"))
    assert not list(tmp_path.iterdir())
