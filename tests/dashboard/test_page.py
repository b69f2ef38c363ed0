"""The page in Chromium, on made-up folders and a real simulation."""

import time

from playwright.sync_api import expect

from swarmnode.dashboard.server import serving
from swarmnode.data.tool_calls import ToolCall
from swarmnode.envs.dice import Dice
from swarmnode.sim.in_process import InProcessRun
from swarmnode.sim.layout import Run, read_rounds
from swarmnode.sim.scenario import load_scenario
from swarmnode.storage.files import write_record
from swarmnode.storage.home import Home
from swarmnode.storage.rollout_log import RolloutLog
from tests.dashboard.folders import (
    MARKUP,
    ME,
    append,
    line,
    peer_id,
    write_busy_home,
    write_status,
    write_swarm,
)
from tests.support.environments import on_the_wire, play, tasks_of

VIEWS = ("node", "swarm", "rollouts")


def test_every_view_defines_its_numbers_and_fits_a_phone(home, open_tab):
    write_busy_home(home, nodes=20, rounds=120)
    tab = open_tab(home, viewport={"width": 360, "height": 700})
    for view in VIEWS:
        page = tab.show(view)
        if view == "rollouts":
            page.locator(".brief").first.click()
            expect(page.locator(".whole")).to_contain_text("the sender's claim")
        else:
            expect(page.locator("canvas")).to_be_visible()
        assert tab.undefined_numbers() == [] and not tab.overflows()


def test_with_large_text_on_a_phone_every_tab_stays_on_the_screen(home, open_tab):
    write_busy_home(home, nodes=3, rounds=3)
    width = 360 * 2 // 3  # a phone's pixels at a zoom of 150%
    tab = open_tab(home, viewport={"width": width, "height": 470})
    for view in (*VIEWS, "leaderboard"):
        boxes = [link.bounding_box() for link in tab.show(view).locator("nav a").all()]
        assert len(boxes) == 4 and all(0 <= box["x"] <= width - box["width"] for box in boxes)
        assert not tab.overflows(), view


def test_the_leaderboard_ranks_what_was_measured_and_marks_what_was_claimed(home, open_tab):
    write_status(home)
    names = {"liar": 0.99, MARKUP: 0.1, "second": 0.5}
    nodes = [
        {"peer_id": peer_id(n), "name": name, "round": 5, "heldout": names[name]}
        for n, name in enumerate(names)
    ]
    write_record(home / "swarm.json", {"swarm_id": "00" * 32, "updated": time.time(), "nodes": nodes})
    entries = [
        {"peer_id": peer_id(0), "problem": MARKUP},
        {"peer_id": peer_id(1), "accuracy": 0.4, "interval": [0.3, 0.5], "round": 4, "model": MARKUP},
        {"peer_id": peer_id(2), "accuracy": 0.2, "interval": [0.1, 0.3], "round": 4},
        {"model": "base", "accuracy": 0.05, "interval": [0, 0.1]},
    ]
    board = {"swarm_id": "00" * 32, "time": time.time(), "questions": 80, "entries": entries}
    write_record(home / "leaderboard.json", board)
    tab = open_tab(home, viewport={"width": 360, "height": 700})
    page = tab.show("leaderboard")
    expect(page.locator("tbody th")).to_have_text([MARKUP, "second", "liar", "Base model"])
    expect(page.locator("[data-figure=checked]")).to_have_text(["40.0%", "20.0%", "\N{EN DASH}", "5.0%"])
    expect(page.locator("[data-figure=heldout].claimed")).to_have_text(["10.0%", "50.0%", "99.0%"])
    assert tab.undefined_numbers() == [] and not tab.overflows()


def test_the_keyboard_sorts_filters_and_reads_definitions_and_the_theme_is_kept(home, open_tab):
    write_busy_home(home, nodes=20, rounds=3)
    tab = open_tab(home, color_scheme="dark")
    page = tab.show("swarm")
    page.get_by_role("searchbox").focus()
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Reward")
    expect(page.get_by_role("tooltip")).to_contain_text("Self-reported")
    cells = page.locator(".nodes [data-figure=reward]")
    rewards = [float(text.rstrip("%")) for text in cells.all_inner_texts()]
    assert len(rewards) == 15 and rewards == sorted(rewards, reverse=True)
    page.get_by_role("button", name="Next").press("Enter")
    expect(cells).to_have_count(5)

    page.get_by_role("searchbox").press_sequentially("atti")
    write_swarm(
        home, [{"peer_id": peer_id(n), "name": name} for n, name in enumerate(["attic", "Attic 2", "b"])]
    )
    expect(cells).to_have_count(2)
    expect(page.get_by_role("searchbox")).to_be_focused()

    page.get_by_role("button", name="Switch to the light theme").press("Enter")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "light")


def test_markup_in_every_field_that_a_peer_fills_stays_text(home, open_tab):
    other, now = peer_id(1), time.time()
    write_status(home, swarm=MARKUP, rejected={MARKUP: 1})
    texts = dict.fromkeys(("name", "model", "hardware", "role"), MARKUP)
    claims = {"tasks": {MARKUP: 1, "constructor": 0}, "solved": {MARKUP: now}, "learned_from": {ME: 1}}
    write_swarm(home, [{"peer_id": ME, "tasks": {"swaps": 1}}, {"peer_id": other} | texts | claims])
    group = dict.fromkeys(("task", "question", "verdict"), MARKUP) | {
        "time": now,
        "origin": other,
        "level": 1,
    }
    completions = [{"text": f"</pre>{MARKUP}", "finished": True, "reward": 1}]
    write_record(home / "rollouts.json", {"groups": [group | {"completions": completions}]})
    tab = open_tab(home)
    for view in VIEWS:
        page = tab.show(view)
        expect(page.locator(".grid .name", has_text=MARKUP).first).to_be_visible()
        if view == "rollouts":
            page.locator(".brief").click()
            expect(page.locator(".whole li pre")).to_have_text(f"</pre>{MARKUP}")
        assert page.locator("main img").count() == 0 and tab.undefined_numbers() == []


def test_each_reward_function_has_a_curve_on_a_scale_of_its_own(home, open_tab):
    parts = {"right": 3.0, MARKUP: -0.5}
    write_status(home, round=9)
    rewards = {"reward_local": 2.5, "reward_by_task": {"sums": 2.5}, "reward_parts": parts}
    append(home / "metrics.jsonl", [line(round, **rewards) for round in range(1, 10)])
    tab = open_tab(home, viewport={"width": 360, "height": 700})
    page = tab.show("node")
    expect(page.locator("[data-figure=part]")).to_have_text(["3.00", "\N{MINUS SIGN}0.50"])
    expect(tab.figure("reward")).to_have_text("2.50")
    for name in parts:
        expect(page.get_by_role("img", name=f"{name} by round").locator("canvas")).to_be_visible()
    assert page.locator("main img").count() == 0 and tab.undefined_numbers() == [] and not tab.overflows()


def test_an_episode_is_shown_turn_by_turn_with_its_calls_and_test_results(home, open_tab, sandbox, store):
    tasks, log = tasks_of(store, "code-numbers:1", tools="python"), RolloutLog()
    (question,) = tasks.draw(Dice(0), 1)
    call = ToolCall("python", {"code": f"print({MARKUP!r})"}).written()
    episodes = play(tasks, question, call, question.answer), play(tasks, question, "1 +")
    log.note(ME, on_the_wire(*episodes), question, "accepted", episodes)
    log.write(home)
    write_status(home, round=1)
    tab = open_tab(home, viewport={"width": 360, "height": 700})
    (page := tab.show("rollouts")).locator(".brief").click()
    expect(page.locator(".turn small")).to_have_text(
        ["Tool call", "Result", "Model", "Task", "Model", "Task"]
    )
    expect(page.locator(".observed pre")).to_contain_text([MARKUP, "12 of 12 tests passed", "SyntaxError"])
    assert page.locator("main img").count() == 0 and tab.undefined_numbers() == [] and not tab.overflows()


def test_the_page_starts_empty_follows_a_node_and_shows_when_its_data_is_old(home, open_tab):
    with serving(home, 0) as url:
        tab = open_tab(url)
        for view in reversed(VIEWS):
            expect(tab.show(view).locator(".empty")).to_contain_text("yet")
        append(home / "metrics.jsonl", [line(1)])
        write_status(home, round=1, updated=time.time() - 600)
        expect(tab.figure("round")).to_have_text("1")
        expect(tab.page.locator(".fresh")).to_have_text("Data is 10 min old")
        assert tab.faults == []
    expect(tab.page.get_by_role("alert")).to_contain_text("does not answer")
    expect(tab.page.locator(".health.warning")).to_contain_text("state is not known")
    expect(tab.figure("round")).to_have_text("1")
    tab.page.close()
    tab.faults[:] = [fault for fault in tab.faults if "net::ERR_" not in fault]


def test_a_simulations_runs_and_nodes_can_be_chosen_and_match_its_lines(tmp_path, open_tab):
    scenario = load_scenario(None, {"model": "scripted", "nodes": 4, "rounds": 6}, Home(tmp_path).store)
    for run in (Run.within(tmp_path / "out", arm, 0) for arm in scenario.arms):
        run.prepare(processes=False)
        run.finish(InProcessRun(run, threads=1).run())
    lines = [one.as_json() for one in read_rounds(tmp_path / "out/runs/swarm/seed-0/rounds.jsonl")]
    tab = open_tab(tmp_path / "out")
    page = tab.show("swarm")
    expect(tab.figure("online")).to_have_text("4")
    page.locator(".nodes").get_by_role("link", name="node-3").click()
    expect(page.locator("h1")).to_contain_text("finished, and node-3")
    used = sum(
        one["groups_external"] - one["demonstrations_used"] for one in lines if one["node"] == "node-3"
    )
    taught = sum(one["origins"].count("node-3") for one in lines)
    assert used and taught
    expect(tab.figure("used")).to_have_text(str(used))
    expect(tab.figure("taught")).to_have_text(str(taught))
    expect(tab.show("rollouts").locator(".brief", has_text="accepted").first).to_contain_text("node-")
    tab.show("node")
    page.get_by_role("combobox", name="Run").select_option("solo/seed-0")
    expect(tab.figure("used")).to_have_text("0")
    page.get_by_role("combobox", name="Node").select_option("node-2")
    expect(page.locator("h1")).to_contain_text("node-2")
    assert tab.undefined_numbers() == []


def test_a_team_has_one_curve_its_members_shares_and_the_cost_of_exchanges(home, open_tab):
    steps = {peer_id(0): 300, peer_id(1): 100}
    team = {
        "steps": steps,
        "present": [peer_id(0)],
        "curve": [[0, 0.1], [400, 0.6], [400, 0.7]],
        "best": [400, 0.7],
    }
    write_status(home, role="seed", team=team | {"seconds": 200, "seconds_lost": 14, "network_seconds": 50})
    write_swarm(home, [{"peer_id": peer_id(0), "name": MARKUP}, {"peer_id": peer_id(1), "name": "ben"}])
    tab = open_tab(home, viewport={"width": 360, "height": 700})
    page = tab.show("node")
    expect(page.locator("canvas")).to_be_visible()
    expect(page.locator("tbody th")).to_have_text([MARKUP, "benaway"])
    expect(page.locator("[data-figure=team_share]")).to_have_text(["75%", "25%"])
    expect(page.locator("[data-figure=team_best]")).to_have_text("best 70.0%")
    expect(page.locator("[data-figure=exchange_time] .value")).to_have_text("7%")
    assert tab.undefined_numbers() == [] and not tab.overflows()
