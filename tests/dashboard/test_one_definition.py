"""A real node's figures on its page, on a peer's, in `status` and in Prometheus, across a kill."""

import json
import shutil
import socket
import subprocess
from contextlib import suppress
from statistics import fmean

import httpx
import pytest
from playwright.sync_api import expect

from swarmnode.node.health import reward_text
from swarmnode.node.lifecycle.control import control
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from tests.dashboard.test_api import samples
from tests.dashboard.test_real_swarm import url_of, used
from tests.support.models import PUPIL_TASKS
from tests.support.processes import read_metrics, run, succeed, wait_for

# By the page's name: the key of `status`, and Prometheus's series.
COUNTS = {
    "round": ("round", "swarmnode_round"),
    "taught": ("groups_taught", "swarmnode_groups_taught"),
    **{
        kind: (f"groups_{kind}", "swarmnode_groups_total", kind)
        for kind in ("sampled", "flat", "given", "received", "used")
    },
}
SHARES = {
    "reward": ("reward_recent", "swarmnode_reward_local"),
    "heldout": ("heldout", "swarmnode_reward_heldout"),
}


def shows(cell, share):
    return abs(float(cell.inner_text().rstrip("%").replace("\N{EN DASH}", "nan")) - 100 * share) < 0.051


def on_the_page(status, name):
    """The page counts demonstrations apart from groups."""
    return status[COUNTS[name][0]] - status.get(f"demonstrations_{name}", 0)


def agreed(node, tab):
    """The node's status, once the page and /metrics say the same. The network's counts may still move."""

    def settled():
        status, series = node.status(), samples(httpx.get(f"{tab.url}/metrics", trust_env=False, timeout=60))
        return (
            all(series[tuple(name)] == status[key] for key, *name in (COUNTS | SHARES).values())
            and all(tab.figure(name).inner_text() == f"{on_the_page(status, name):,}" for name in COUNTS)
            and all(shows(tab.figure(name), status[key]) for name, (key, _) in SHARES.items())
            and series["swarmnode_reward_base",] == status["heldout_base"]
            and status
        )

    status = wait_for(settled, pause=0.5)
    partners = tab.page.locator("[data-figure=used_from]").all_inner_texts()
    assert sum(int(text.replace(",", "")) for text in partners) == status["groups_used"] > 0
    assert tab.undefined_numbers() == []
    return status


def seen_by(peer_tab, status):
    row = peer_tab.page.locator(".nodes tbody tr", has=peer_tab.page.get_by_role("link", name="ann"))
    expect(row.locator("[data-figure=round]")).to_have_text(f"{status['round']:,}")
    for name, (key, _) in SHARES.items():
        wait_for(
            lambda name=name, key=key: shows(row.locator(f"[data-figure={name}]"), status[key]), pause=0.5
        )


def test_every_figure_agrees_across_a_kill_and_a_restart(pupil, start_node, open_tab):
    lesson = ("--model", pupil, "--tasks", PUPIL_TASKS, "--eval-every", 5, "--eval-questions", 8)
    ann = start_node("ann", *lesson, "--name", "ann", "--checkpoint-seconds", 2)
    bob, home = start_node("bob", *lesson, "--name", "bob"), Home(ann.home)

    def saved():
        return Checkpoints(home.checkpoints).newest_round() or 0

    ann.wait_for(lambda: saved() > 20 and used(ann, bob) and used(bob, ann), 0.5)
    control(Home(bob.home), "pause")
    control(home, "pause")
    while ann.status()["round"] == saved():  # or the kill would undo nothing
        control(home, "resume")
        control(home, "pause")
    mine, theirs, lines = open_tab(ann.home), open_tab(bob.home), read_metrics(ann.home)
    mine.show("node")
    theirs.show("swarm")
    ann.wait_for(lambda: ann.status()["groups_taught"] == used(bob, ann), 0.5)
    before = agreed(ann, mine)
    assert before["groups_sampled"] == sum(line["groups_local"] for line in lines)
    assert before["reward_recent"] == pytest.approx(fmean(line["reward_local"] for line in lines[-20:]))
    seen_by(theirs, before)

    ann.process.kill()
    expect(mine.page.locator(".verdict")).to_contain_text(
        f"killed at round {len(lines):,}.It will resume from its checkpoint of round {saved():,}, and play"
    )
    assert agreed(ann, mine)["round"] == len(lines)
    rollouts = json.loads((ann.home / "rollouts.json").read_text())["groups"]
    assert len(rollouts) == 100

    ann = start_node("ann")
    ann.wait_for(lambda: ann.status()["state"] == "starting")
    control(home, "pause")
    expect(mine.page.locator("h1")).to_contain_text("Paused")
    after, kept = agreed(ann, mine), read_metrics(ann.home)
    assert after["round"] == saved() == len(kept) == len(lines) - after["rounds_undone"] < len(lines)
    assert after["reward_recent"] == pytest.approx(fmean(line["reward_local"] for line in kept[-20:]))
    for key in ("name", "solved", "learned_from", "groups_sampled", "groups_used", "groups_taught"):
        assert after[key] == before[key]
    expect(mine.figure("rounds_undone")).to_have_text(str(after["rounds_undone"]))
    expect(mine.page.locator("[data-key=partners] tbody th")).to_have_text(["bob"])
    seen_by(theirs, after)
    printed = succeed("status", "--home", ann.home)
    assert reward_text(after["reward_recent"], home.status()) in printed
    assert f"{after['groups_taught']} used by peers" in printed

    # The heat map is drawn from the signed record, and the table of tasks from the node's own lines.
    own_row = mine.page.locator("[data-figure=task_reward]")
    heat = theirs.page.locator(".heat tbody tr", has_text="ann").locator("td")
    assert float(heat.inner_text()) == pytest.approx(float(own_row.inner_text().rstrip("%")), abs=0.56)

    control(home, "resume")
    ann.wait_for(lambda: ann.status()["round"] > after["round"])
    control(home, "stop")
    now = json.loads((ann.home / "rollouts.json").read_text())["groups"]
    assert now[-1] != rollouts[-1] and len(now) == 100


@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs `prometheus` on the PATH")
def test_a_real_prometheus_scrapes_a_node(pupil, start_node, stack, tmp_path):
    node = start_node("node", "--model", pupil, "--tasks", PUPIL_TASKS, "--dashboard", "--dashboard-port", 0)
    node.wait_for(lambda: len(read_metrics(node.home)) > 1)
    control(Home(node.home), "pause")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    job = {
        "job_name": "swarmnode",
        "static_configs": [{"targets": [url_of(node.output())[len("http://") :]]}],
    }
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    server = stack.enter_context(
        subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=tmp_path)
    )
    stack.callback(server.terminate)

    def query(expression):
        assert server.poll() is None
        with suppress(httpx.TransportError, ValueError):  # it is still starting
            found = httpx.get(f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False)
            return [float(one["value"][1]) for one in found.json()["data"]["result"]]

    wait_for(lambda: query('swarmnode_state{state="paused"}') == [1], pause=0.5)
    status = node.status()
    for key, name, *kind in (*COUNTS.values(), SHARES["reward"]):
        expression = name + "".join(f'{{kind="{one}"}}' for one in kind)
        wait_for(lambda key=key, expression=expression: query(expression) == [status[key]], pause=0.5)
    node.process.kill()
    wait_for(lambda: query("up") == [0] and query("swarmnode_round") == [], pause=0.5)


def test_a_node_with_a_bad_model_folder_says_so_everywhere(tmp_path, open_tab):
    home, model = tmp_path / "home", tmp_path / "empty"
    model.mkdir()
    tab = open_tab(home)
    expect(tab.show("node").locator("h1")).to_contain_text("No node has run")
    cause = run("join", "--home", home, "--model", model).stderr.removeprefix("Error: ").strip()
    assert "config.json" in cause
    expect(tab.page.locator(".health.problem h1")).to_have_text("This node could not start.")
    expect(tab.page.locator(".verdict p")).to_have_text(cause.replace("`", ""))
    assert samples(httpx.get(f"{tab.url}/metrics", trust_env=False))["swarmnode_state", "failed"] == 1
    assert cause in succeed("status", "--home", home) and not home.exists()
