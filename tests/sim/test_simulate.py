"""`swarmnode simulate` with a tiny real model, by the command."""

import csv
import json
import subprocess

import psutil
import pytest

from tests.support.models import PUPIL_TASKS
from tests.support.processes import COMMAND, is_gone, run, succeed, wait_for

CLOCKED = ("seconds", "cpu_seconds", "seconds_sampling", "seconds_training", "seconds_checking")


@pytest.fixture(scope="module")
def scenario(tmp_path_factory, pupil):
    path = tmp_path_factory.mktemp("scenario") / "sweep.toml"
    path.write_text(f"""
        title = "<b>Pupils</b>"
        model = "{pupil}"
        tasks = "{PUPIL_TASKS}"
        max_new_tokens = 5
        learning_rate = 3e-3
        nodes = 3
        rounds = 12
        round_seconds = 4
        eval_every = 6
        latency_seconds = 0.1
        loss = 0.02
        baseline = "solo"
        arms = {{ swarm = {{}}, solo = {{ alone = true }} }}
    """)
    return path


@pytest.fixture(scope="module")
def finished(scenario):
    output = succeed("simulate", scenario, "--out", scenario.parent / "out")
    return scenario.parent / "out", output


def rounds(out, arm="swarm"):
    lines = map(json.loads, (out / f"runs/{arm}/seed-0/rounds.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if key not in CLOCKED} for line in lines]


def weights(out):
    files = sorted(out.glob("runs/swarm/seed-0/checkpoints/round-*/*/weights.safetensors"))
    return [file.read_bytes() for file in files]


def test_nodes_learn_from_each_other_and_the_summary_adds_up(finished):
    out, output = finished
    arms, lines = json.loads((out / "summary.json").read_text())["arms"], rounds(out)
    assert len(lines) == 36 and len(set(weights(out))) == 3
    assert {origin for line in lines if line["node"] == "node-1" for origin in line["origins"]} == {
        "node-2",
        "node-3",
    }
    assert {(line["groups_local"], line["groups_external"]) for line in rounds(out, "solo")} == {(8, 0)}
    assert arms["swarm"]["cumulative_reward"] == pytest.approx(
        sum(line["reward_local"] for line in lines) / 3
    )
    ratio = arms["swarm"]["cumulative_reward"] / arms["solo"]["cumulative_reward"]
    assert arms["swarm"]["gain"] == pytest.approx(ratio - 1, abs=1e-12)
    assert (arms["swarm"]["rejected"].keys() <= {"duplicate"}, arms["swarm"]["distrusted"]) == (True, [])
    with (out / "curves.csv").open() as file:
        curve = [row for row in csv.DictReader(file) if list(row.values())[:3] == ["swarm", "heldout", "all"]]
    assert [row["round"] for row in curve] == ["0", "6", "12"]
    assert float(curve[-1]["mean"]) == pytest.approx(arms["swarm"]["heldout"])
    assert arms["swarm"]["heldout"] > float(curve[0]["mean"]) + 0.1
    assert f"{arms['swarm']['cumulative_reward']:.2f}" in output and "Local reward:" in output


def test_the_report_needs_nothing_beside_it(finished):
    page = (finished[0] / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 4
    assert page.count('href="data:') == page.count("href=") and "<b>Pupils" not in page
    assert (finished[0] / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_that_is_killed_and_lengthened_ends_as_one_that_ran_straight_through(
    finished, scenario, tmp_path
):
    arguments = ["simulate", scenario, "--arm", "swarm", "--out", tmp_path]
    succeed(*arguments, "--rounds", 5)
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: (tmp_path / "runs/swarm/seed-0/rounds.jsonl").read_text().count("\n") > 17)
        workers = psutil.Process(process.pid).children()
        process.kill()
    wait_for(lambda: all(map(is_gone, workers)))
    succeed(*arguments)
    assert rounds(tmp_path) == rounds(finished[0]) and weights(tmp_path) == weights(finished[0])

    assert "finished already" in succeed(*arguments)
    assert "differs from this one in: local" in run(*arguments, "--local", 3).stderr
    assert "a run of 12 rounds, and cannot be shortened to 3" in run(*arguments, "--rounds", 3).stderr


def test_real_processes_give_the_same_files(scenario, pupil, tmp_path):
    assert "latency_seconds" in run("simulate", scenario, "--processes", "--out", tmp_path).stderr
    (tmp_path / "real.toml").write_text(f'model = "{pupil}"\ntasks = "{PUPIL_TASKS}"\nnodes = 2\nrounds = 80')
    succeed("simulate", tmp_path / "real.toml", "--processes", "--out", tmp_path)
    lines, arm = rounds(tmp_path), json.loads((tmp_path / "summary.json").read_text())["arms"]["swarm"]
    assert len(lines) == 160 and arm["heldout"] > 0 and arm["cpu_seconds"] > 0
    assert {origin for line in lines for origin in line["origins"]} & {"node-1", "node-2"}


@pytest.mark.slow
def test_a_task_called_all_has_a_curve_of_its_own(save, tmp_path):
    rows = save("all.csv", "question,answer\n" + "".join(f"What is {n} plus 0?,{n}\n" for n in range(200)))
    scenario = save("all.toml", f'model = "scripted"\nrounds = 3\nnodes = 2\ntasks = "{rows},calendar"\n')
    succeed("simulate", scenario, "--out", tmp_path / "out", "--jobs", 1)
    keys = [tuple(row[:4]) for row in csv.reader((tmp_path / "out/curves.csv").read_text().splitlines()[1:])]
    assert len(set(keys)) == len(keys) and {key[2] for key in keys} == {"all", "task all", "calendar"}
