"""The page, the terminal and the report give one ranking of arms, which the runs' own files bear out."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import fmean

import matplotlib.image
import pytest
from playwright.sync_api import expect

from swarmnode.sim.layout import Run
from swarmnode.storage.home import Home
from tests.dashboard.folders import append, line
from tests.sim.reports.test_results import played
from tests.support.processes import COMMAND, run, succeed, wait_for
from tests.support.simulations import load

# The longer an arm plays, the worse its nodes are. So reward summed over all rounds ranks them the wrong way.
SCENARIO = """
model = "scripted"
tasks = "swaps:1"
local = 1
rounds = 40
eval_every = 20
eval_questions = 16
seeds = [0, 1]
baseline = "long"
[arms]
long = { alone = true, nodes = 1, rounds = 130, skill = 0.3 }
middle = { alone = true, nodes = 1, rounds = 60, skill = 0.55 }
short = { nodes = 2, skill = 0.75 }
"""
_CELLS = "rows => rows.map((row) => [...row.children].map((cell) => cell.textContent.trim()))"
_COLOURS = "keys => keys.map((key) => getComputedStyle(key).borderTopColor)"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The folder, and what the command printed on a terminal that has colours."""
    out = tmp_path_factory.mktemp("three arms")
    for seed in (0, 1):
        played(out, SCENARIO, seed)
    terminal = {
        "FORCE_COLOR": "1",
        "COLORTERM": "truecolor",
        "TERM": "xterm",
        "COLUMNS": "200",
        "NO_COLOR": "",
    }
    command = [*COMMAND, "simulate", out / "scenario.toml", "--out", out]
    return out, subprocess.check_output(command, text=True, env=os.environ | terminal)


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "it's a $copy")


def logged(out, arm, seed):
    text = (out / f"runs/{arm}/seed-{seed}/rounds.jsonl").read_text()
    return [json.loads(one) for one in text.split("\n")[:-1]]


def rewards(out, arm, seed):
    """The nodes' mean local reward in each round, from round 1. A round with no samples repeats the last."""
    last, by_round = {}, defaultdict(list)
    for one in logged(out, arm, seed):
        if one["reward_local"] is not None:
            last[one["node"]] = one["reward_local"]
        by_round[one["round"]].append(last[one["node"]])
    return [fmean(by_round[round]) for round in sorted(by_round)]


def held_out(out, arm, round):
    return fmean(one["heldout"] for seed in (0, 1) for one in logged(out, arm, seed) if one["round"] == round)


def table_on(page, selector):
    """The headings and then the rows."""
    expect(page.locator(f"{selector} tbody tr").first).to_be_visible()
    return page.locator(f"{selector} tr").evaluate_all(_CELLS)


def column(table, heading):
    return [row[table[0].index(heading)].partition(" ±")[0] for row in table[1:]]


def test_arms_of_40_60_and_130_rounds_have_one_ranking_and_one_colour_each(finished, open_tab, browser):
    out, printed = finished
    tab = open_tab(out, color_scheme="light")
    page, best_first = tab.show("arms"), ["short", "middle", "long"]
    ranking, said = table_on(page, ".ranking"), page.locator(".lead").inner_text()
    assert tab.undefined_numbers() == []

    assert column(ranking, "Arm") == ["short", "middle", "long (baseline)"]
    assert column(ranking, "Nodes") == ["2", "1", "1"]
    assert column(ranking, "Rank at equal rounds") == column(ranking, "Rank at equal CPU") == ["1", "2", "3"]
    scores = [f"{held_out(out, arm, 40):.1%}" for arm in best_first]
    assert column(ranking, "Held out at round 40") == scores
    recent = [fmean(fmean(rewards(out, arm, seed)[20:40]) for seed in (0, 1)) for arm in best_first]
    assert column(ranking, "Local reward in rounds 21 to 40") == [f"{one:.1%}" for one in recent]
    assert f"At round 40, short (2 nodes) leads with a held-out reward of {scores[0]}" in said
    assert f"against {scores[2]} for the baseline long (1 node)" in said and "At equal CPU" in said
    latest = table_on(page, ".latest")
    sums = [fmean(sum(rewards(out, arm, seed)) for seed in (0, 1)) for arm in best_first]
    assert sums == sorted(sums) and column(latest, "Round") == ["40", "60", "130"]
    assert list(map(float, column(latest, "Cumulative reward"))) == pytest.approx(sums, abs=0.006)

    colours = page.locator(".ranking .stroke").evaluate_all(_COLOURS)
    lines = page.locator("line-chart").first.evaluate("chart => chart.spec.series.map((one) => one.label)")
    legend = page.locator(".legend").first.locator(".stroke").evaluate_all(_COLOURS)
    assert dict(zip(lines, legend, strict=True)) == dict(zip(best_first, colours, strict=True))
    with browser.new_page() as report:
        report.goto((out / "report.html").as_uri())
        assert table_on(report, "#ranking") == ranking and report.locator("#verdict").inner_text() == said
        assert report.locator("#ranking .stroke").evaluate_all(_COLOURS) == colours
        assert column(table_on(report, "#arms"), "Arm") == best_first

    plain = re.sub(r"\x1b\[[\d;]*m", "", printed)
    rows = [one.split() for one in plain.partition("Ranking:")[2].splitlines()]
    wanted = [" ".join(row).split() for row in ranking[1:]]
    assert [row for row in rows if row in wanted] == wanted and said in " ".join(plain.split())
    plot = (255 * matplotlib.image.imread(out / "curves.png")[:, :, :3]).round()
    heights = []
    for arm, colour in zip(best_first, colours, strict=True):
        rgb = re.findall(r"\d+", colour)
        assert re.search(rf"\x1b\[38;2;{';'.join(rgb)}m.\x1b\[0m {arm}", printed)
        local_reward = plot[60 : len(plot) // 2]  # the upper panels, without the legend
        heights.append((local_reward == list(map(int, rgb))).all(axis=2).nonzero()[0].mean())
    assert heights == sorted(heights)  # the better an arm, the nearer to the top is the line in its colour


def test_a_new_arm_leaves_the_finished_arms_compared_as_they_were(out, open_tab):
    page = open_tab(out).show("arms")
    before, said = table_on(page, ".ranking"), page.locator(".lead").inner_text()
    colours = page.locator(".ranking .stroke").evaluate_all(_COLOURS)
    new = Run.within(out, load(out, SCENARIO + "new = { nodes = 1 }", arms=("new",)).arms[0], 0)
    new.prepare(processes=False)
    append(new.folder / "rounds.jsonl", [line(1, node="node-1", reward_local=1.0)])
    plan = json.loads((out / "sweep.json").read_text())
    (out / "sweep.json").write_text(json.dumps(plan | {"runs": [new.name, *plan["runs"]]}))

    with Home(out).locked("simulation"):
        expect(page.locator("h1")).to_have_text("This simulation is under way, with 6 of 7 runs finished.")
        *others, unranked = table_on(page, ".ranking")
    assert others == before and page.locator(".lead").inner_text() == said
    assert unranked == ["new", *"\N{EN DASH}" * 5, "1", "\N{EN DASH}"]
    assert page.locator(".ranking .stroke").evaluate_all(_COLOURS)[:3] == colours
    assert column(table_on(page, ".latest"), "Round")[-1] == "1 of 40"


def test_a_seed_at_round_62_is_never_averaged_with_one_at_round_40(out, open_tab):
    (arm,) = load(out, SCENARIO, arms=("short",), rounds=130).arms
    for seed in (0, 1):
        Run.within(out, arm, seed).prepare(processes=False)
    perfect = {"reward_local": 1.0, "heldout": 1.0}
    more = (line(round, node=f"node-{n}", **perfect) for round in range(41, 63) for n in (1, 2))
    append(out / "runs/short/seed-0/rounds.jsonl", more)

    page = open_tab(out).show("arms")
    ranking, latest = table_on(page, ".ranking"), table_on(page, ".latest")
    assert column(ranking, "Seeds") == ["0", "0, 1", "0, 1"]  # the others reach round 60, and so does seed 0
    assert column(ranking, "Held out at round 60")[0] == "100.0%"
    shown = dict(zip(*latest[:2], strict=True))
    assert (shown["Arm"], shown["Round"], shown["Seeds"]) == ("short", "40 of 130", "0, 1")
    summed = fmean(sum(rewards(out, "short", seed)[:40]) for seed in (0, 1))
    assert float(shown["Cumulative reward"]) == pytest.approx(summed, abs=0.006)
    assert shown["Held out"] == f"{held_out(out, 'short', 40):.1%}" != "100.0%"
    spent = [
        one["cpu_seconds"] for seed in (0, 1) for one in logged(out, "short", seed) if one["round"] <= 40
    ]
    assert float(shown["CPU s"]) == pytest.approx(sum(spent) / 4, abs=0.06)
    ends = "charts => charts.map(({ spec }) => spec.series.find((s) => s.label === 'short').points.at(-1)[0])"
    assert page.locator("line-chart").evaluate_all(ends) == [40, 40]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT and a POSIX shell")
def test_an_interrupted_lengthening_is_unfinished_and_the_printed_command_resumes_it(out, open_tab, tmp_path):
    arguments = ["simulate", out / "scenario.toml", "--out", out, "--seed", 0]
    command = [*COMMAND, *map(str, [*arguments, "--arm", "short", "--rounds", 130])]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as lengthening:
        wait_for(lambda: len(logged(out, "short", 0)) > 2 * 42, pause=0.01)
        lengthening.send_signal(signal.SIGINT)
        printed = [lengthening.communicate()[0]]
    assert lengthening.returncode == 130
    printed.append(run(*arguments).stderr)  # with the file's 40 rounds
    printed.append(succeed(*arguments, "--arm", "middle"))  # which leaves the lengthened run out
    assert "short/seed-0" in (out / "report.html").read_text().partition("Unfinished, and left out")[2][:40]

    tab = open_tab(out)
    page, reached = tab.show("arms"), len(logged(out, "short", 0)) // 2
    expect(page.locator("h1")).to_have_text("This simulation was interrupted, with 5 of 6 runs finished.")
    expect(page.locator(".health")).to_contain_text(f"short, seed 0, at round {reached} of 130")
    offered = page.locator(".health code").last.inner_text()
    assert all(f"`{offered}`" in text and "delete" not in text for text in printed)
    expect(tab.show("node", "&run=short/seed-0").locator(".health")).to_contain_text(offered)

    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    (out / "scenario.toml").unlink()
    subprocess.run(["sh", "-c", offered], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert [one["round"] for one in logged(out, "short", 0) if one["node"] == "node-1"] == [*range(1, 131)]
    expect(tab.show("arms").locator("h1")).to_have_text("Every run is finished.")
    ranking = table_on(page, ".ranking")
    assert column(ranking, "Seeds") == ["0", "0, 1", "0, 1"] and "Held out at round 60" in ranking[0]
