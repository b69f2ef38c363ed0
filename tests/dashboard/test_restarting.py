"""A stopped or failed node's page gives the latest cause, and a command that starts that same node."""

import json

from playwright.sync_api import expect

import swarmnode
from swarmnode.node.lifecycle.control import control
from swarmnode.storage.home import Home
from tests.support.models import PUPIL_TASKS
from tests.support.processes import read_metrics, run, succeed, wait_for


def test_a_node_that_is_killed_while_it_waits_for_a_manifest_starts_again_with_its_flags(
    lab, tiny_model, start_node, open_tab, paste
):
    model, invite = tiny_model("llama"), lab.create("absent", "--private")
    node = start_node("node", invite, "--model", model, "--group-size", 3, "--name", "ann's node")
    node.wait_for_output("No peer is reachable")
    tab = open_tab(node.home)
    expect(tab.show("node").locator(".verdict")).to_contain_text("Waiting for a member")
    for shown in (
        tab.page.locator("main").inner_text(),
        node.output(),
        succeed("status", "--home", node.home),
    ):
        assert "alone" not in shown

    node.process.kill()
    expect(tab.page.locator("h1")).to_have_text("This node was killed.")
    command = tab.command("Start it again")
    assert "--group-size 3" in command and invite not in tab.page.content()
    paste(command)
    expect(tab.page.locator(".verdict")).to_contain_text("Waiting for a member")
    assert (node.status()["model"], node.status()["name"]) == (str(model), "ann's node")


def test_each_failure_shows_its_own_cause_and_a_command_that_gets_past_it(pupil, tmp_path, open_tab, paste):
    def trains_on(command):
        before, process = len(read_metrics(home)), paste(command)
        wait_for(lambda: len(read_metrics(home)) > before + 5 or process.poll() is not None)
        control(Home(home), "stop")
        assert process.wait() == 0 and swarmnode.status(home)["peer_id"] == peer_id

    home = tmp_path / "home"
    swarmnode.join(home=home, model=pupil, tasks=PUPIL_TASKS, threads=1, eval_every=0, rounds=1)
    peer_id, tab = swarmnode.status(home)["peer_id"], open_tab(home)
    page = tab.show("node")
    assert run("join", "--home", home, "--learning-rate", "1e30").returncode == 1
    assert json.loads((home / "node.json").read_text())["flags"]["join"]["values"]["learning_rate"] == 1e30
    expect(page.locator("h1")).to_have_text("This node failed.")
    trains_on(tab.command("Forget --learning-rate"))

    # The second is refused before any node is made.
    for flags in (["--lora-rank", 3], ["--threads", -1]):
        cause = run("join", "--home", home, *flags).stderr.splitlines()[-1].removeprefix("Error: ")
        assert flags[0] in cause
        expect(page.locator(".verdict p")).to_have_text(cause.replace("`", ""))
    assert "forget" not in tab.command("Start it again"), "the home's own --threads is not at fault"

    (home / "status.json").write_text("{")
    expect(page.locator("h1")).to_have_text("This node's status.json is damaged.")
    expect(tab.figure("round")).to_have_text(str(len(read_metrics(home))))
    command = tab.command("Start it again")
    assert command in succeed("status", "--home", home)
    trains_on(command)


def test_a_stopped_seed_is_started_again_as_a_seed(lab, open_tab, paste):
    lab.create("seed", "--tasks", "swaps:1")
    lab.command("seed", "seed", "--name", "hub")
    tab = open_tab(lab.folder / "seed")
    expect(tab.show("node").locator("h1")).to_have_text("Waiting for the first member.")
    control(Home(lab.folder / "seed"), "stop")
    paste(tab.command("Start it again"))
    expect(tab.page.locator("h1")).to_have_text("Waiting for the first member.")
    status = swarmnode.status(lab.folder / "seed")
    assert (status["state"], status["role"], status["name"]) == ("running", "seed", "hub")
