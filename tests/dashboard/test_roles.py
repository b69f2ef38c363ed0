"""Each role's page in Chromium, against the raw files that real nodes wrote."""

import csv
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect

import swarmnode
from swarmnode.node.lifecycle.control import control
from swarmnode.storage.home import Home
from tests.dashboard.folders import peer_id
from tests.support.processes import read_metrics, succeed, wait_for

TICKETS = Path(__file__).parents[2] / "examples/tasks/tickets.csv"
PHONE = {"width": 360, "height": 700}


def raw(path):
    return json.loads(path.read_text())


def share(cell):
    return float(cell.inner_text().rstrip("%")) / 100


def test_a_learner_names_its_teacher_and_the_teacher_has_a_page_of_its_own(lab, open_tab, paste):
    learner, teacher = lab.folder / "learner", lab.folder / "teacher"
    lab.light_node("learner", "starter-reasoning", skill=0.05)
    (address,) = lab.wait(lambda: lab.status("learner")["addresses"], "learner")
    lab.command("teacher", "teach", "starter-reasoning", "--peer", address, "--name", "tutor")
    mine, theirs = open_tab(learner), open_tab(teacher)
    page = mine.show("node")
    expect(page.locator("h1")).to_have_text(re.compile("Learning .+ from demonstrations by tutor."))
    # A scripted learner never improves, and the page must not say that it does.
    expect(page.locator(".verdict p")).to_contain_text("no clear gain so far")
    assert "from demonstrations by tutor" in succeed("status", "--home", learner)

    expect(theirs.show("node").locator("h1")).to_have_text(f"Teaching {lab.status('learner')['name']}.")
    expect(theirs.page.locator("[data-figure=asks_for]")).to_contain_text("story (1")
    assert "Round" not in theirs.page.locator("main").inner_text() and theirs.undefined_numbers() == []
    (claims,) = (one for one in raw(learner / "swarm.json")["nodes"] if one["name"] == "tutor")
    assert not (claims.get("reward") or claims.get("round")), "they would count in the swarm's mean and pace"
    control(Home(teacher), "stop")
    made = raw(teacher / "status.json")["demonstrations_made"]
    expect(theirs.figure("demonstrations_made")).to_have_text(f"{made:,}")
    expect(page.locator("h1")).to_contain_text("Its teacher tutor left after round")
    expect(page.locator("[data-key=teachers] .pill")).to_have_text("left")
    assert mine.undefined_numbers() == []

    control(Home(learner), "stop")
    lines = read_metrics(learner)
    taught = Counter(
        task
        for line in lines
        for task, is_demonstration in zip(line["origin_tasks"], line["demonstration_flags"], strict=True)
        if is_demonstration
    )
    assert 0 < taught.total() == sum(line["demonstrations_used"] for line in lines) <= made
    expect(page.locator("h1")).to_have_text(f"This node was stopped at round {len(lines)}.")
    expect(mine.figure("demonstrations_used")).to_have_text(f"{taught.total():,}")
    groups = sum(line["groups_external"] for line in lines) - taught.total()
    expect(mine.figure("used")).to_have_text(f"{groups:,}")
    for task, count in taught.items():
        expect(page.locator("[data-figure=lessons_by_task]")).to_contain_text(f"{count:,} of {task}")

    # The tile and the tasks cover the same rounds.
    recent = [line for line in lines[-20:] if line["reward_local"] is not None]
    note = f"in rounds {recent[0]['round']} to {recent[-1]['round']}"
    expect(page.locator("[data-figure=reward] .note")).to_have_text(note)
    by_task = [
        share(cell) for cell in page.locator("[data-figure=task_reward]").all() if "%" in cell.inner_text()
    ]
    assert min(by_task) - 0.001 <= share(mine.figure("reward")) <= max(by_task) + 0.001

    paste(theirs.command("Start it again"))
    expect(theirs.page.locator("h1")).to_contain_text("Ready to teach")
    again = raw(teacher / "status.json")
    assert (again["name"], again["model"], again["rounds_undone"]) == ("tutor", "scripted", 0)
    assert Home(teacher).profile() is None


def test_a_node_on_a_labelled_file_shows_its_checks_and_its_commands_work(
    tiny_model, tmp_path, open_tab, paste
):
    home = tmp_path / "my run's home"
    swarmnode.join(home=home, model=tiny_model("llama"), tasks=TICKETS, threads=1, rounds=1)
    tab = open_tab(home, viewport=PHONE)
    page = tab.show("node")
    expect(page.locator("h1")).to_have_text("This node finished at round 1.")
    (line,) = read_metrics(home)
    note = "at round 1, on" if "heldout" in line else "the run ended before its first check"
    expect(page.locator("[data-figure=heldout] .note")).to_contain_text(note)
    assert "finished at round 1" in succeed("status", "--home", home)

    swarmnode.join(home=home, rounds=5, eval_every=2)
    lines = read_metrics(home)
    check = [line for line in lines if "heldout" in line][-1]
    expect(page.locator("h1")).to_have_text("This node finished at round 5.")
    rows = check["heldout_questions"]
    expect(page.locator("[data-figure=heldout] .note")).to_contain_text(f"round 4, on {rows} questions")
    assert share(tab.figure("heldout")) == pytest.approx(check["heldout"], abs=0.001)
    expect(tab.figure("answers_used")).to_have_text(f"{sum(line['answers_used'] for line in lines):,}")
    best = raw(home / "checkpoints/round-00000005/student.json")["watchdog"]["good_round"]
    expect(tab.figure("best")).to_have_text(f"Round {best}")

    with TICKETS.open() as file:
        true_labels = {row["text"]: row["category"] for row in csv.DictReader(file)}
    shown = page.locator(".labels tbody tr").all()
    counts = [row.locator("[data-figure=label_right]").inner_text().split(" of ") for row in shown]
    assert [sum(int(one[n]) for one in counts) for n in (0, 1)] == [round(check["heldout"] * rows), rows]
    mistakes = [(row, one) for row in shown for one in row.locator(".mistakes li > bdi").all_inner_texts()]
    assert mistakes and all(true_labels[text] == row.locator("th").inner_text() for row, text in mistakes)
    assert tab.undefined_numbers() == [] and not tab.overflows()

    assert paste(tab.command("Compare it")).wait() == paste(tab.command("Export the model")).wait() == 0
    assert list(tmp_path.glob("terminal/model-round-*/*.safetensors"))
    paste(tab.command("Train on"))
    wait_for(lambda: len(read_metrics(home)) > 5)


def test_a_node_with_no_reward_shows_its_own_advice_and_a_reply_and_is_killed_early(
    tiny_model, start_node, open_tab, paste
):
    flags = "--tasks", TICKETS, "--recipe", "groups", "--eval-every", 10**6, "--max-new-tokens", 2
    node = start_node("node", "--model", tiny_model("llama"), *flags)
    tab = open_tab(node.home, viewport=PHONE)
    page = tab.show("node")
    expect(page.locator(".health.warning h1")).to_have_text("Its own replies teach it nothing.")
    expect(page.locator("[data-figure=heldout] .note")).to_contain_text("first check is at round 1,000,000")
    assert tab.undefined_numbers() == [] and not tab.overflows()
    reply = raw(node.home / "status.json")["reply"]
    assert page.locator("[data-figure=reply]").text_content() == reply["text"]
    assert f"{reply['question']},{reply['expected']}" in TICKETS.read_text().replace('"', "")
    expect(page.locator("[data-figure=cause]")).to_have_text("cut off at the token limit")
    for shown in (
        page.locator(".verdict p").inner_text(),
        node.output(),
        succeed("status", "--home", node.home),
    ):
        assert "teach nothing. Most answers are cut off" in shown and "levels" not in shown
    assert f"Its reply: {reply['text']!r}" in node.output()

    node.process.kill()
    expect(page.locator("h1")).to_contain_text("This node was killed at round")
    assert not list(node.home.glob("checkpoints/round-*"))
    expect(page.locator(".verdict p")).to_contain_text("no checkpoint, so it will start again from round 0")
    lost = raw(node.home / "status.json")["round"]
    paste(tab.command("Start it again"))
    expect(tab.figure("rounds_undone")).to_have_text(f"{lost:,}")


def test_a_seed_shows_its_allow_list_and_each_members_true_state(lab, open_tab, paste):
    invite, seed = lab.create("seed", "--tasks", "swaps:1"), lab.folder / "seed"
    lab.command("seed", "seed")
    tab = open_tab(seed)
    expect(tab.show("node").locator("h1")).to_have_text("Waiting for the first member.")
    assert paste(tab.command("Print an invite")).wait() == 0
    for name in ("ann", "bob"):
        lab.light_node(name, invite)
    ann, bob = (lab.status(name) for name in ("ann", "bob"))
    page = tab.show("swarm")
    states = [
        page.locator(".nodes tbody tr", has_text=one["name"]).locator("[data-figure=state]")
        for one in (ann, bob)
    ]
    for state in states:
        expect(state).to_have_text("online")

    succeed("update", "--home", seed, "--ban", ann["peer_id"], "--allow", peer_id(7))
    expect(states[0]).to_have_text("banned")
    expect(states[1]).to_have_text("not on the allow list")
    expect(page.locator(".verdict p")).to_contain_text("An allow list is in force, with 1 peer on it. 2 of 2")
    expect(page.locator("h1")).to_contain_text("No member is in touch")
    expect(tab.figure("online")).to_have_text("1")
    assert tab.undefined_numbers() == []
    said = succeed("update", "--home", seed, "--unban", bob["peer_id"])
    assert "is not banned, so --unban does nothing" in said and f"update --allow {bob['peer_id']}" in said

    page = tab.show("leaderboard")
    expect(page.locator("[data-figure=allow_list]")).to_contain_text("1 other peer")
    for one, state in ((ann, "banned"), (bob, "not on the allow list")):
        row = page.locator(".excluded", has_text=one["name"])
        expect(row.locator(".pill")).to_have_text(state)
        assert paste(row.locator("code").inner_text()).wait() == 0
    expect(page.locator(".excluded")).to_have_count(0)
    expect(page.locator("tbody th")).to_have_count(2)
    assert paste(tab.command("Measure the published")).wait() == 0
    assert paste(tab.command("Drop the allow list")).wait() == 0
    expect(page.locator("[data-figure=allow_list]")).to_have_count(0)
