"""An own answer that the scorer could not score is left out, in training and in every report."""

import json
import math

import pytest

from tests.support.processes import read_metrics, run, succeed

PICKY = """
class Picky:
    def generate(self, dice, level):
        return f"Which month comes {dice.between(1, 900)} after May?", "June"
    def score(self, question, answer, given):
        if len(given) %% 2 or "7" in question or %s:
            raise ValueError(given)
        return 1
"""


def test_it_is_not_trained_against(pupil, save, tmp_path):
    home = tmp_path / "home"
    flags = "--rounds", 3, "--seed", 0, "--eval-every", 3, "--threads", 1
    output = succeed(
        "join", "--home", home, "--model", pupil, "--tasks", save("picky.py", PICKY % False), *flags
    )
    lines = read_metrics(home)
    assert all(line["episodes_unscored"] and line["grad_norm"] is None for line in lines)
    assert {line["reward_local"] for line in lines} == {1} and lines[-1]["heldout"] == 1
    assert "gave no score, so the answer is left out" in output

    result = run("eval", "--home", home, "--questions", 20, "--json")
    assert (
        0 < json.loads(result.stdout)["overall"]["questions"] < 20 and "could not be scored" in result.stderr
    )


UNRULY = """
import math, os, zlib
kept = []
def unruly(completions, n, **_):
    try:
        kept.append(bytes(2**28))
    except MemoryError:
        return [0]
    print("noise")
    if n[0] == 1:
        raise SystemExit
    if n[0] == 2 and not os.fork():
        return [0]
    odd = {3: math.nan, 4: 1e308, 5: "1"}
    return [odd.get(n[0], (-1e12, 1e12)[zlib.crc32(completions[0].encode()) % 2])]
"""


@pytest.mark.slow
def test_a_node_trains_on_the_largest_rewards_beside_a_function_that_misbehaves(tiny_model, save, tmp_path):
    rows = save("rows.csv", "prompt,n\n" + "".join(f"Say {n}.,{n % 10}\n" for n in range(60)))
    flags = "--tasks", rows, "--reward", save("unruly.py", UNRULY), "--max-new-tokens", 3, "--local", 6
    flags += "--group-size", 4, "--rounds", 3, "--seed", 0, "--eval-every", 0, "--threads", 1
    output = succeed("join", "--home", tmp_path / "home", "--model", tiny_model("llama"), *flags)
    lines = read_metrics(tmp_path / "home")
    assert len(lines) == 3 and all(0 < line["grad_norm"] < math.inf for line in lines)
    assert 0 < sum(line["episodes_unscored"] for line in lines) < 3 * 6 * 4
    groups = json.loads((tmp_path / "home/rollouts.json").read_text())["groups"]
    assert {one["reward"] for group in groups for one in group["completions"]} == {-1e12, 1e12}
    assert "keeps taking more memory" in output and "left out" in output and "noise" not in output


@pytest.mark.slow
def test_a_simulation_whose_scorer_always_fails_reports_no_reward(save, tmp_path):
    task, out = save("picky.py", PICKY % True), tmp_path / "out"
    succeed("simulate", "--model", "scripted", "--tasks", task, "--nodes", 2, "--rounds", 2, "--out", out)
    line = json.loads((out / "runs/swarm/seed-0/rounds.jsonl").read_text().splitlines()[-1])
    assert line["reward_local"] is None and line["episodes_unscored"] == 8 * line["groups_local"]
    assert json.loads((out / "summary.json").read_text())["arms"]["swarm"]["heldout"] is None


def test_a_function_that_hangs_does_not_delay_a_stop(start_node, tiny_model, save, tmp_path):
    code = """
import pathlib, time
def slow(completions, n, **_):
    if n[0] != 0:
        pathlib.Path(__file__).with_name("hanging").touch()
        time.sleep(9999)
    return [1] * len(completions)
"""
    rows = save("rows.csv", "prompt,n\n" + "".join(f"Say {n}.,{n}\n" for n in range(60)))
    flags = "--tasks", rows, "--reward", save("slow.py", code), "--reward-seconds", 600, "--eval-every", 0
    node = start_node("home", "--model", tiny_model("llama"), "--max-new-tokens", 2, *flags)
    node.wait_for((tmp_path / "hanging").exists)
    node.process.terminate()
    assert node.process.wait(180) == 0 and "Stopped after round 0" in node.output()
