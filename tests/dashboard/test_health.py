"""What the page, `status` and the terminal say of a node, in states that real nodes seldom reach."""

import subprocess
import time

import pytest

from swarmnode.cli.status_report import status_text
from swarmnode.config.settings import Settings
from swarmnode.dashboard.sources.source import Node
from swarmnode.envs.catalog import entries_for, new_manifest
from swarmnode.envs.taskset import TaskSet
from swarmnode.node.health import diagnose, heldout_note
from swarmnode.node.reply_causes import example_replies
from swarmnode.node.signal_watch import SignalWatch
from swarmnode.storage.files import read_record
from swarmnode.storage.home import Home
from swarmnode.storage.metrics.summary import RECENT, NodeSummary
from swarmnode.storage.records import HeldOutCheck, NodeStatus, RoundMetrics
from swarmnode.storage.rollout_log import RolloutLog
from swarmnode.storage.saved_config import CommandFlags, Profile, editing_config
from swarmnode.swarm.process.messages import NOT_ALLOWED
from swarmnode.types import RolloutGroup, Turn
from tests.dashboard.folders import line, write_status
from tests.support.processes import run
from tests.support.swarms import make_group

NOW = time.time()
TUTOR = {"peer_id": "id", "name": "`tutor`", "online": True, "last_round": 20, "demonstrations": {"story": 9}}
LESSON = {"task": "story", "first_round": 1, "before": 0.05}
SAVED = {"round": 8, "result_round": 4, "best_round": 4, "best_heldout": 0.5}


@pytest.mark.parametrize(
    ("status", "rounds", "level", "sentence", "fix"),
    [
        ({}, {}, "good", "Training with 2 peers", ""),
        ({"role": "seed", "peers": 1}, {}, "good", "in touch with 1 peer.", ""),
        ({"role": "seed", "peers": 0, "expects_peers": False}, {}, "good", "first member", "invite"),
        ({"role": "seed", "peers": 0}, {}, "warning", "No peer", "firewall"),
        ({"role": "seed", "members": {"allow_list": 2}}, {}, "good", "2 peers", "allow list is in force"),
        ({"role": "observe", "peers": 0}, {}, "warning", "No peer", "invite"),
        ({"peers": 0}, {}, "warning", "Training alone", "--peer"),
        ({"peers": 0, "expects_peers": False}, {}, "good", "Training alone", ""),
        ({"trouble": "It did not answer."}, {}, "problem", "cannot do its work", "did not answer"),
        ({"trouble": NOT_ALLOWED}, {}, "problem", "not on the allow list", "peer id"),
        ({"state": "starting", "detail": "Loading it."}, {}, "idle", "starting", "Loading it."),
        ({"state": "paused", "detail": "On battery."}, {}, "idle", "On battery.", ""),
        ({"state": "stopped", "round": 8, "rounds": 9}, {}, "idle", "stopped at round 8", ""),
        (
            {"state": "stopped", "round": 8, "rounds": 8, "saved": SAVED},
            {},
            "idle",
            "finished",
            "50.0%, at round 4",
        ),
        (
            {"state": "stopped", "finished": True, "advice": "Too easy."},
            {},
            "warning",
            "finished",
            "Too easy.",
        ),
        (
            {"state": "stopped", "was_killed": True, "round": 9, "saved": SAVED},
            {},
            "idle",
            "killed",
            "round 8",
        ),
        (
            {"state": "stopped", "saved": SAVED, "team": {"best": [9, 0.7]}},
            {},
            "idle",
            "stopped",
            "gave 70.0%",
        ),
        ({"state": "failed", "detail": "Out of memory."}, {}, "problem", "failed", "Out of memory."),
        ({"updated": NOW - 10**6}, {}, "problem", "stopped reporting", "disk"),
        ({"round_started": NOW - 1200}, {}, "warning", "No round has ended for", "memory"),
        ({"round_started": NOW - 1200}, {"seconds": 9000}, "good", "Training", ""),
        ({"role": "learn", "round_started": NOW - 1200}, {}, "good", "Learning from 2 peers", ""),
        ({}, {"heldout": 0.35}, "good", "Training", ""),
        ({}, {"heldout": 0.2}, "warning", "from 40% to 20%", "--learning-rate"),
        ({}, {"heldout": 0.2, "reward_parts": {"length": 0.5}}, "good", "Training", ""),
        ({}, {"heldout": 0.2, "rolled_back_to": 0}, "warning", "back to round 0", "--learning-rate"),
        ({"rejected": {"unknown_task": 50}, "groups_received": 3}, {}, "warning", "lacks", "Upgrade"),
        (
            {"teachers": [TUTOR], "lessons": [LESSON]},
            {},
            "good",
            "story from demonstrations by 'tutor'",
            "early",
        ),
        (
            {"teachers": [TUTOR], "lessons": [LESSON | {"now": 0.4}]},
            {},
            "good",
            "story",
            "40.0% now: it is impr",
        ),
        ({"teachers": [TUTOR]}, {"heldout": 0.5625}, "good", "story", "40.0% at first and is 56.3% now"),
        ({"teachers": [TUTOR | {"online": False}]}, {}, "good", "with 2 peers", "left after round 20"),
    ],
)
def test_the_page_and_the_terminal_name_the_trouble_and_the_fix(
    status, rounds, level, sentence, fix, tmp_path
):
    history = NodeSummary()
    for round in range(RECENT):
        history.add(RoundMetrics(**line(round, **rounds)))
    status = NodeStatus(**{"state": "running", "role": "train", "peers": 2, "updated": time.time()} | status)
    status = Node(status, history, HeldOutCheck(heldout=0.4)).figures
    health = diagnose(status, Home(tmp_path))
    assert health.level == level and sentence in health.sentence
    assert fix in health.fix if fix else health.fix is None
    printed = status_text(status, Home(tmp_path))
    assert all(text in printed for text in (sentence, fix, *(step.command for step in health.steps)))


@pytest.mark.parametrize(
    ("status", "note"),
    [
        ({}, "the first check is after about 45 s of training"),
        ({"eval_every": 100, "round": 7}, "the first check is at round 100"),
        ({"eval_every": 0}, "checks are turned off"),
        ({"state": "stopped"}, "the run ended before its first check"),
        ({"heldout": 0.5, "heldout_round": 40, "heldout_questions": 18}, "at round 40, on 18 questions"),
        ({"role": "contribute"}, None),
    ],
)
def test_a_node_says_where_its_held_out_figure_is_from_or_when_it_comes(status, note):
    assert heldout_note(NodeStatus(**{"state": "running", "role": "train"} | status)) == note


@pytest.mark.parametrize(
    ("answer_format", "reply", "finished", "cause", "advice"),
    [
        ("bare", "ref", False, "cut_off", "--max-new-tokens"),
        ("bare", " ", True, "no_answer", "--answer-format"),
        ("reasoning", "I cannot tell.", True, "no_answer", "--answer-format"),
        ("reasoning", "So it is a refund.", True, "wrong_format", "--instruction"),
        ("bare", "late", True, "wrong_answer", "the file's own answers"),
        ("bare", "\x1b[2J", True, "wrong_answer", "the file's own answers"),
        ("bare", "refund", True, "right", "harder rows"),
    ],
)
def test_a_node_that_learns_nothing_shows_a_reply_and_its_likely_cause(
    answer_format, reply, finished, cause, advice, save, store, told
):
    rows = "".join(f"Ticket {n},{'late' if n % 2 else 'refund'}\n" for n in range(40))
    entries = entries_for([save("tickets.csv", f"question,answer\n{rows}")], Settings(), store)
    tasks = TaskSet(new_manifest("own", bytes(16), entries, answer_format, None), (), store)
    runner = tasks.start(question := tasks.task("tickets").question(1, 0))
    runner.step(Turn(reply, finished))
    examples = example_replies([RolloutGroup(question, (runner.episode(),) * 4)] * 24, tasks)
    assert [(one.cause, one.count) for one in examples] == [(cause, 96)]
    found = SignalWatch().advice_after(RoundMetrics(groups_local=24, groups_flat=24, examples=examples))
    assert advice in found.text and "levels" not in found.text and "\x1b" not in told.text
    if cause == "right":
        assert found.reply is None
    else:
        assert (found.reply.question, found.reply.text, found.reply.expected) == ("Ticket 0", reply, "refund")
        assert f"Its reply: {reply!r}" in told.text


def test_the_recent_reward_is_a_weighted_mean_of_the_tasks_in_the_same_rounds():
    summary, old = NodeSummary(), {"reward_by_task": {"a": 0, "b": 0, "old": 0}, "reward_local": 0}
    rounds = [
        {"reward_local": 1, "reward_by_task": {"a": 1}, "episodes_by_task": {"a": 16}},
        {"reward_local": 1, "reward_by_task": {"b": 1}, "episodes_by_task": {"b": 16}},
        {"reward_local": 0, "reward_by_task": {"a": 0, "b": 0}, "episodes_by_task": {"a": 8, "b": 8}},
    ]
    for round, fields in enumerate([old] * 5 + rounds + [{}] * (RECENT - 3), 1):
        summary.add(RoundMetrics(round=round, **fields))
    assert summary.reward_rounds == (6, 8)
    assert summary.reward_by_task == pytest.approx({"a": summary.reward, "b": summary.reward})


def test_a_start_that_fails_on_a_remembered_file_offers_to_forget_it(tmp_path):
    (home := Home(tmp_path / "home")).make()
    with editing_config(home.config_file) as config:
        config.profile = Profile("org/model", "0" * 40, "lora", 16, "starter", (), None)
        config.flags["join"] = CommandFlags({"threads": 1, "recipe": str(tmp_path / "gone.py")})
    write_status(home.path, state="stopped")
    assert "gone.py" in run("join", "--home", home.path).stderr
    (step,) = diagnose(home.status(), home).steps
    assert step.command == f"{home.command_line('settings --forget recipe')} && {home.command_line('join')}"


def test_a_command_names_the_users_own_folder_as_the_shell_does(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    command = Home(tmp_path / "my runs" / "$one").command_line("join")
    assert str(tmp_path) not in command
    words = subprocess.check_output(f"printf '%s\\n' {command}", shell=True, text=True).splitlines()
    assert words == ["swarmnode", "join", "--home", str(tmp_path / "my runs" / "$one")]


def test_held_out_reward_is_that_of_the_present_weights_against_the_base_on_the_same_tasks():
    node = Node(
        NodeStatus(),
        NodeSummary(keep_curves=True),
        HeldOutCheck(heldout=0.3, heldout_by_task={"easy": 0.5, "hard": 0.1}),
    )
    node.history.add(RoundMetrics(round=10, heldout=0.2, heldout_by_task={"hard": 0.2}))
    node.history.add(RoundMetrics(round=20, heldout=0.0, heldout_by_task={"hard": 0.0}, rolled_back_to=10))
    assert (node.check.heldout, node.figures.heldout_base) == (0.2, 0.1)
    node.history.add(RoundMetrics(round=30, heldout=0.4, heldout_by_task={"new": 0.4}))
    assert (node.check.heldout, node.figures.heldout_base) == (0.4, None)


def test_a_large_groups_reward_is_that_of_all_its_episodes(tmp_path):
    right, wrong = (group := make_group(0)).completions
    log = RolloutLog()
    log.note("peer", group.model_copy(update={"completions": (right,) * 16 + (wrong,) * 16}), None, "own")
    log.write(tmp_path)
    (logged,) = read_record(tmp_path / "rollouts.json")["groups"]
    assert (logged["size"], logged["mean_reward"], len(logged["completions"])) == (32, 0.5, 16)
