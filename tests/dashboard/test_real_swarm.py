"""The page in Chromium, on a swarm of real processes: two trainers, a marked-up peer and an observer."""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest
from playwright.sync_api import expect

from swarmnode.node.lifecycle.control import control
from swarmnode.storage.home import Home
from tests.dashboard.folders import MARKUP
from tests.support.models import PUPIL_TASKS
from tests.support.processes import COMMAND, read_metrics, wait_for


@pytest.fixture
def spawn(stack):
    def start(*command):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2])
        stack.enter_context(process)
        stack.callback(process.terminate)
        return process

    return start


def url_of(output):
    return output.split("Dashboard: ")[1].split()[0]


def test_totals_markup_and_killed_nodes(pupil, start_node, spawn, open_tab, tmp_path):
    observer = spawn(*COMMAND, "dashboard", "starter", "--port", "0")
    marked = spawn(sys.executable, "-m", "tests.dashboard.marked_peer", tmp_path / "marked")
    lesson = ("--model", pupil, "--tasks", PUPIL_TASKS, "--eval-every", 10, "--eval-questions", 8)
    ann = start_node("ann", *lesson, "--name", "ann", "--dashboard", "--dashboard-port", 0)
    bob = start_node("bob", *lesson, "--name", "bob")

    # The peer is killed early, because the swarm takes half a minute to give it up.
    watcher = open_tab(url_of(next(line for line in observer.stdout if "Dashboard: " in line)))
    page = watcher.show("swarm")
    row = page.locator(".nodes tbody tr", has_text=MARKUP)
    expect(row.get_by_role("img", name="online")).to_be_visible()
    watcher.show("rollouts").locator(".brief", has_text=MARKUP).first.click()
    marked.kill()
    expect(page.locator(".whole li pre").last).to_have_text(MARKUP)
    assert page.locator("main img").count() == 0
    watcher.show("swarm")

    for node, other in ((ann, bob), (bob, ann)):
        node.wait_for(
            lambda node=node, other=other: len(read_metrics(node.home)) > 10 and used(node, other), 0.5
        )
    for node in (ann, bob):
        control(Home(node.home), "pause")
    lines = read_metrics(ann.home)
    mine = open_tab(url_of(ann.output()))
    expect(mine.show("node").locator("h1")).to_contain_text("Paused")
    totals = {
        "round": len(lines),
        "sampled": sum(line["groups_local"] for line in lines),
        "flat": sum(line["groups_flat"] for line in lines),
        "used": sum(line["groups_external"] - line["demonstrations_used"] for line in lines),
        "taught": used(bob, ann),
    }
    for name, total in totals.items():
        expect(mine.figure(name)).to_have_text(f"{total:,}")

    def shows_traffic():
        status = ann.status()
        counts = status["groups_given"], status["groups_received"] - status["demonstrations_received"]
        return [mine.figure(name).inner_text() for name in ("given", "received")] == [
            f"{n:,}" for n in counts
        ]

    wait_for(shows_traffic)
    rewards = {
        "reward": fmean(line["reward_local"] for line in lines[-20:]),
        "heldout": [line["heldout"] for line in lines if "heldout" in line][-1],
    }
    for name, reward in rewards.items():
        assert float(mine.figure(name).inner_text().rstrip("%")) == pytest.approx(100 * reward, abs=0.051)
    partner = mine.page.locator("[data-key=partners] tr", has_text="bob")
    expect(partner.locator("td")).to_have_text([f"{used(ann, bob):,}", f"{used(bob, ann):,}"])
    assert mine.undefined_numbers() == []

    for node in (ann, bob):
        cells = page.locator(".nodes tbody tr", has=page.get_by_role("link", name=node.home.name, exact=True))
        expect(cells.locator("[data-figure=round]")).to_have_text(f"{len(read_metrics(node.home)):,}")
    expect(row.get_by_role("img", name="offline")).to_be_visible()
    expect(watcher.figure("online")).to_have_text("2")
    expect(watcher.figure("known")).to_have_text("3")
    assert watcher.undefined_numbers() == [] and str(pupil.parent) not in page.content()

    own = open_tab(bob.home)
    expect(own.show("node").locator(".fresh")).to_have_text("Live")
    bob.process.kill()
    expect(own.page.locator(".verdict")).to_contain_text("This node was killed")
    expect(own.page.locator(".fresh")).to_contain_text("old")


def used(learner, teacher):
    origins = Counter(origin for line in read_metrics(learner.home) for origin in line["origins"])
    return origins[Home(teacher.home).identity().peer_id]
