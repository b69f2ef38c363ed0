import json
import logging
from pathlib import Path

import pytest
from click.testing import CliRunner

from swarmnode.cli.tasks import tasks
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.task_check import verdict

EXAMPLE = Path(__file__).parents[2] / "examples/tasks/parcels.csv"


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(logging.getLogger("swarmnode"), "propagate", True)  # the commands switch it off
    return lambda *arguments: CliRunner().invoke(tasks, list(map(str, arguments)), catch_exceptions=False)


def test_check_reports_a_file(run, save):
    path = save("a.csv", "question,answer\nAgent?,007\nb,x\nb,x\nc,X\n")
    result = run("check", path, "--json")
    assert json.loads(result.stdout) == {
        "format": 1,
        "questions": 4,
        "duplicates": 1,
        "answer_check": "text",
        "sample": [{"question": "Agent?", "answer": "007"}, *[{"question": "b", "answer": "x"}] * 2],
        "answer_format": "short",
        "has_true_answers": True,
        "true_answers_pass": True,
        "spellings": dict.fromkeys(
            (r"\boxed{ANSWER}", "**ANSWER**", "$ANSWER$", "The answer is ANSWER.", "#### ANSWER"), 1
        ),
        "faults": ["gameable"],
        "empty_score": 0,
        "constant_score": 0.75,
    }
    assert "Read 4 rows" in result.stderr
    assert "gameable" in run("check", path).stdout
    assert [run("check", *given).exit_code for given in ([path], [path, "--strict"])] == [0, 1]
    assert run("check", EXAMPLE, "--strict").exit_code == 0


def test_score_gives_each_completion_the_reward_that_a_swarm_would(run, save):
    path = save("a.csv", "question,answer\nFirst?,18\nSecond?,1250\n")
    said = [(1, "So\n#### $1,250"), (0, r"So \boxed{18}."), (0, r"\boxed{17} or \boxed{18}"), (0, "**18**")]
    answers = save(
        "a.jsonl", "".join(json.dumps({"row": row, "completion": text}) + "\n" for row, text in said)
    )
    for style, expected in {"boxed": [1, 1, 0, 1], "bare": [0, 0, 0, 1], "reasoning": [0] * 4}.items():
        result = run("score", path, answers, "--answer-format", style, "--json")
        assert json.loads(result.stdout)["scores"] == expected
    assert run("score", path, answers, "--answer-format", "boxed").stdout == "1\n1\n0\n1\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"row": 0, "completion": "1"}\n{"row": 900, "completion": "1"}', "line 2: parcels has no row 900"),
        ('{"row": -1, "completion": "1"}', "line 1: it lacks a `row`"),
        ('{"row": 0}', "line 1: .* `completion`"),
        ("\n", "has no completions"),
    ],
)
def test_score_names_a_bad_line(run, save, text, message):
    with pytest.raises(SwarmnodeError, match=message):
        run("score", EXAMPLE, save("a.jsonl", text))


@pytest.mark.slow
def test_check_finds_a_scorer_that_is_upside_down(run, save):
    code = "class A:\n  def generate(*_): return '?', 1\n  def score(s, q, a, given): return a != given"
    report = json.loads(run("check", save("a.py", code), "--json").stdout)
    assert (report["true_answers_pass"], report["empty_score"], report["duplicates"]) == (False, 1, 199)


def test_a_model_with_random_weights_finds_the_example_too_hard(run, tiny_model):
    options = ("--questions", 2, "--group-size", 2, "--max-new-tokens", 2, "--threads", 1, "--json")
    report = json.loads(run("check", EXAMPLE, "--model", tiny_model("llama"), *options).stdout)
    assert (report["pass_rate"], report["useful_groups"], report["verdict"]) == (0, 0, "too hard")
    assert (report["questions"], report["duplicates"], report["true_answers_pass"]) == (900, 0, True)
    assert report["constant_score"] < 0.05


@pytest.mark.parametrize(
    ("constant", "passed", "useful", "expected"),
    [(0.5, 0.3, 0.6, "suitable"), (0.1, 0.95, 0.2, "too easy"), (0.7, 0.3, 0.6, "gameable")],
)
def test_verdicts(constant, passed, useful, expected):
    report = {"constant_score": constant, "empty_score": 0, "pass_rate": passed, "useful_groups": useful}
    assert verdict(report | {"answer_check": "text"}) == expected


def test_list_and_show(run, save):
    assert "arithmetic" in run("list").stdout
    assert json.loads(run("list", "--json").stdout)["tasks"][0]["levels"] == [1, 2, 3, 4, 5]
    assert (
        len(json.loads(run("show", "swaps:2", "--questions", 5, "--json").stdout)["tasks"][0]["sample"]) == 5
    )
    assert r"Q: \x1b[31mRed?" in run("show", save("a.csv", "question,answer\n\x1b[31mRed?,yes\n")).stdout
