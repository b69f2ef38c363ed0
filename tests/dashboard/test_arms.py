"""A simulation's arms on the page and in the report, and the page after the simulation ends."""

import json
import os
import select
import shlex
import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect

from swarmnode.sim import runner
from swarmnode.sim.layout import Run
from swarmnode.sim.reports.tables import arms_table
from swarmnode.storage.home import Home
from tests.dashboard.folders import MARKUP, append, line
from tests.dashboard.test_real_swarm import url_of
from tests.sim.reports.test_results import ARMS, played
from tests.support.processes import COMMAND, wait_for
from tests.support.simulations import load

MIXED = f"""
title = "{MARKUP}"
model = "scripted"
tasks = "swaps:1,calendar:1"
rounds = 4
eval_every = 2
eval_questions = 8
baseline = "solo"
arms.solo = {{ alone = true, nodes = 2, rounds = 6 }}
arms.many-strong-nodes-beside-two-weak-ones.nodes = [
  {{ name = "strong", count = 6, skill = 0.9 }}, {{ name = "weak", count = 2, skill = 0.1 }}
]
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("mixed")
    played(out, MIXED, 0)
    runner.simulate(load(out, MIXED), out, False, 1)
    return out, json.loads((out / "summary.json").read_text())["arms"]


@pytest.mark.slow
def test_an_arms_held_out_figure_counts_each_group_by_its_size(finished):
    out, (_, arm) = finished[0], finished[1].values()
    strong, weak = (group["heldout"] for group in arm["groups"].values())
    assert strong > weak + 0.5 and arm["heldout"] == pytest.approx((6 * strong + 2 * weak) / 8)
    *_, last = (row for row in (out / "curves.csv").read_text().splitlines() if "heldout,all" in row)
    assert float(last.split(",")[5]) == pytest.approx(arm["heldout"])


def test_the_page_and_the_report_give_the_same_figures_on_a_dark_phone(finished, open_tab, browser):
    out, arms = finished
    phone = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    tab = open_tab(out, **phone)
    tab.page.goto(tab.url)
    expect(tab.page.locator(".latest tbody th")).to_have_text(sorted(arms, key=lambda arm: arms[arm]["rank"]))
    expect(tab.page.locator("canvas")).to_have_count(2)
    assert tab.undefined_numbers() == [] and not tab.overflows() and not tab.page.locator("main img").count()
    shown = tab.page.locator(".latest tbody tr", has_text="many-strong")

    with browser.new_page(**phone) as report:
        report.goto((out / "report.html").as_uri())
        row = report.locator("#arms tbody tr", has_text="many-strong").first
        names = {"arm_heldout": "Held out", "gain": "Gain", "cpu_seconds": "CPU s"}
        for name, label in (names | {"cumulative_reward": "Cumulative reward"}).items():
            cell = row.locator(f"[data-label='{label}']")
            expect(shown.locator(f"[data-figure={name}]")).to_have_text(cell.inner_text())
        expect(shown.locator("[data-figure=gain]")).to_contain_text("% to round 4")
        sideways = "parts => parts.filter((one) => one.scrollWidth > one.clientWidth).length"
        assert report.locator("html, .wide").evaluate_all(sideways) == 0
        assert report.locator("img").evaluate_all("all => all.every((one) => one.currentSrc !== one.src)")
        expect(report.locator("body")).to_have_css("background-color", "rgb(20, 20, 20)")


def test_arms_under_way_are_compared_on_the_rounds_that_all_have_played(tmp_path, client):
    swarm, solo = (Run.within(tmp_path, arm, 0) for arm in load(tmp_path, ARMS, nodes=3, rounds=9).arms)
    rewards = {swarm: [(0, 0.25, 1)] * 2, solo: [(0.25,) * 3] * 2 + [(1,) * 3] * 2}
    for run, rounds in rewards.items():
        run.prepare(processes=False)
        for round, by_node in enumerate(rounds, 1):
            lines = (line(round, node=f"node-{n}", reward_local=one) for n, one in enumerate(by_node, 1))
            append(run.folder / "rounds.jsonl", lines)
    web = client(tmp_path)
    with Home(tmp_path).locked():
        found = web.get("/api/arms").json()
    assert (found["shared_round"], found["health"]["level"]) == (2, "good")
    rows = {arm["arm"]: (arm["round"], arm["reward"], arm["gain"]) for arm in found["arms"]}
    assert rows == {"swarm": (2, pytest.approx(1.25 / 3), None), "solo": (4, 0.25, None)}
    assert web.get("/api/summary?run=swarm/seed-0").json()["swarm_reward"] == pytest.approx(1.25 / 3)
    assert "interrupted" in web.get("/api/arms").json()["health"]["sentence"]


@pytest.mark.slow
def test_arms_of_equal_skill_gain_nothing_by_playing_more_rounds(tmp_path, client):
    arms = "arms = { solo = {}, long = { rounds = 5 }, short = { rounds = 1 }, fast.nodes = [{ speed = 3 }] }"
    text = f"{ARMS.partition('arms =')[0]}skill = 1\nalone = true\n{arms}"
    played(tmp_path, text, 0)
    results = runner.simulate(load(tmp_path, text), tmp_path, False, 1)
    expected = {"solo": (0, 2), "long": (0, 2), "short": (0, 1), "fast": (0, 2)}
    stored = json.loads((tmp_path / "summary.json").read_text())["arms"]
    assert {name: (arm["gain"], arm["gain_rounds"]) for name, arm in stored.items()} == expected
    shown = client(tmp_path).get("/api/arms").json()["arms"]
    assert {arm["arm"]: (arm["gain"], arm["gain_rounds"]) for arm in shown} == expected
    headings, rows = arms_table(results)
    assert [row[headings.index("Gain")] for row in rows[:3]] == [
        "baseline",
        "+0% to round 2",
        "+0% to round 1",
    ]


def test_a_failing_node_that_rests_from_sampling_does_not_lift_its_arm(tmp_path, client):
    run = Run.within(tmp_path, load(tmp_path, ARMS, nodes=2, rounds=9).arms[0], 0)
    run.prepare(processes=False)
    for round, weak in enumerate((0.2, None, None, 0.4), 1):
        by_node = {"node-1": 1, "node-2": weak}
        append(run.folder / "rounds.jsonl", (line(round, node=n, reward_local=by_node[n]) for n in by_node))
    (arm,) = client(tmp_path).get("/api/arms").json()["arms"]
    assert [reward for _, reward in arm["curves"]["local"]] == pytest.approx([0.6, 0.6, 0.6, 0.7])
    assert arm["reward"] == pytest.approx(arm["cumulative_reward"] / 4)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a terminal with job control")
@pytest.mark.slow
def test_the_page_stays_for_a_person_and_a_script_in_the_same_terminal_ends(finished, stack):
    ours, theirs = os.openpty()
    stack.callback(os.close, ours)
    login = "import os; os.login_tty(0); os.execvp('sh', ['sh', '-i'])"
    shell = stack.enter_context(subprocess.Popen([sys.executable, "-c", login], stdin=theirs))
    stack.callback(shell.kill)
    os.close(theirs)

    def typed(keys, awaited):
        os.write(ours, keys.encode())
        screen = bytearray()

        def appeared():
            screen.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
            return awaited in screen

        wait_for(appeared)
        return screen.decode()

    out = finished[0]
    flags = [str(out / "scenario.toml"), "--out", str(out), "--dashboard", "--dashboard-port", "0"]
    command = shlex.join([*COMMAND, "simulate", *flags])
    (out / "script").write_text(f"{command}\necho the script went on\n")
    assert "swarmnode dashboard --home" in typed(f"sh {shlex.quote(str(out / 'script'))}\n", b"went on")
    url = url_of(typed(f"{command}\n", b"stays up"))
    assert httpx.get(f"{url}/api/summary", trust_env=False, timeout=60).json()["state"] == "finished"
    typed("\x03", b"shows the dashboard again")
