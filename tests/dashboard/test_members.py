"""Finding, telling apart and shutting out members, and browsing their groups."""

import time

from playwright.sync_api import expect

from swarmnode.storage.files import write_record
from tests.dashboard.folders import ME, peer_id, write_status, write_swarm
from tests.support.processes import succeed

PHONE = {"width": 360, "height": 700}


def test_an_organiser_copies_an_id_and_bans_it_and_the_member_is_told(lab, open_tab):
    invite, boss = lab.create("seed", "--tasks", "swaps:1"), lab.folder / "seed"
    lab.command("seed", "seed")
    lab.light_node("member", invite)
    lab.wait(lambda: lab.metrics("member"), "member")
    name = lab.status("member")["name"]
    page = open_tab(boss, permissions=["clipboard-read", "clipboard-write"]).show("swarm")
    row = page.locator(".nodes tbody tr", has_text=name)
    row.get_by_role("button", name="Copy the id").click()
    expect(row.get_by_role("button")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == lab.status("member")["peer_id"]

    succeed("update", "--home", boss, "--ban", copied, "--ban", peer_id(7))
    expect(row.locator("[data-figure=state]")).to_have_text("banned")
    expect(page.locator(".excluded", has_text=name)).to_contain_text(copied)
    expect(page.locator(".excluded", has_text=peer_id(7))).to_contain_text("banned")
    theirs = open_tab(lab.folder / "member").show("node")
    expect(theirs.locator(".health.problem h1")).to_have_text("This node is banned.")
    assert "has banned this node" in succeed("status", "--home", lab.folder / "member")

    succeed("update", "--home", boss, "--unban", copied)
    expect(theirs.locator("h1")).to_contain_text("with 1 peer")
    expect(row.locator("[data-figure=state]")).to_have_text("online")


def test_members_are_filtered_and_sorted_by_state_and_long_names_are_whole(home, open_tab):
    states = {
        "offline": {"online": False},
        "banned": {"online": True, "shut_out": True},
        "online": {"online": True, "reward": 0.25},
        "distrusted": {"online": True},
        "paused": {"online": True, "paused": True},
    }
    nodes = [
        {"peer_id": peer_id(n), "name": f"{'laboratory' * 12}-{n}", "tasks": {"swaps": 1}, "reward": 1} | one
        for n, one in enumerate(states.values(), 1)
    ]
    write_status(home, banned=[peer_id(4)], name=nodes[0]["name"])
    write_swarm(home, nodes)
    tab = open_tab(home, viewport=PHONE)
    page = tab.show("swarm")
    cells = page.locator(".nodes [data-figure=state]")
    expect(tab.figure("swarm_reward")).to_have_text("25.0%")
    page.get_by_role("button", name="State").click()
    expect(cells).to_have_text(["online", "paused", "offline", "distrusted", "banned"])
    expect(page.locator(".excluded .pill")).to_have_text(["banned", "distrusted"])
    clipped = "names => names.filter((one) => one.scrollWidth > one.clientWidth).length"
    assert page.locator(".name").count() > 10 and page.locator(".name").evaluate_all(clipped) == 0
    page.get_by_role("combobox", name="State").select_option("paused")
    expect(cells).to_have_text(["paused"])
    assert tab.undefined_numbers() == [] and not tab.overflows()


def test_groups_can_be_searched_and_stay_under_the_keyboard(home, open_tab):
    def write(count):
        groups = [
            {"time": start + n, "origin": ME, "task": "swaps", "level": 1, "question": f"Question {n}?"}
            | {"completions": [{"text": f"Answer {n}.", "finished": True, "reward": 0}] * 2}
            | {"verdict": "own_flat" if n == 1 else "own"}
            for n in range(count)
        ]
        write_record(home / "rollouts.json", {"groups": groups})

    start = time.time()
    write_status(home)
    write(3)
    page = open_tab(home).show("rollouts")
    questions = page.locator(".brief .question")
    page.get_by_role("button", name="Hold the list").focus()
    page.keyboard.press("Tab")
    write(5)
    for _ in range(2):  # the first may have been asked for before the write
        page.wait_for_event("response", lambda response: "api/rollouts" in response.url)
    page.keyboard.press("Enter")
    expect(page.locator(".asked")).to_have_text("Question 2?")
    expect(questions).to_have_count(3)
    page.get_by_role("button", name="Follow live").click()
    expect(questions).to_have_count(5)

    page.get_by_role("searchbox").fill("answer 3")
    expect(questions).to_have_text(["Question 3?"])
    page.get_by_role("searchbox").fill("")
    page.get_by_role("combobox", name="Verdict").select_option("own_flat")
    expect(questions).to_have_text(["Question 1?"])
    assert page.locator(".brief .claimed").count() == 0
