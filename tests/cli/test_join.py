"""`swarmnode join` as real processes, on a tiny model."""

import json
import platform
import signal
import time
from statistics import fmean

import psutil
import pytest

from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.storage.checkpoints import DRAFT, Checkpoints
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.support.models import PUPIL_TASKS
from tests.support.processes import is_gone, read_metrics, run, succeed, wait_for
from tests.support.swarms import OWN_SWARM, signed_manifest


@pytest.fixture
def lesson(pupil):
    return "--model", pupil, "--tasks", PUPIL_TASKS, "--learning-rate", "0.002", "--threads", "1"


def latest(home):
    return Checkpoints(home / "checkpoints").latest()


def rounds_of(home):
    return [line["round"] for line in read_metrics(home)]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize("own", [None, "glibc.malloc.arena_max=3"])
def test_a_node_gets_a_compact_heap_unless_its_user_tunes_the_allocator(start_node, lesson, monkeypatch, own):
    monkeypatch.setenv("GLIBC_TUNABLES", own) if own else monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    node = start_node("node", *lesson, "--no-local-discovery")
    node.address()
    tunables = psutil.Process(node.process.pid).environ()["GLIBC_TUNABLES"]
    assert tunables.startswith(own or "glibc.malloc.tcache_count=0")


def test_two_processes_learn_from_each_other_and_stop_cleanly(start_node, lesson):
    first = start_node("first", *lesson, "--no-local-discovery")
    second = start_node("second", *lesson, "--no-local-discovery", "--peer", first.address())
    for node, other in ((first, second), (second, first)):
        node.wait_for(lambda node=node: sum(line["groups_external"] for line in read_metrics(node.home)) >= 8)
        node.wait_for(lambda node=node: len(read_metrics(node.home)) >= 100)
        status = json.loads(succeed("status", "--home", node.home, "--json"))
        assert (status["state"], status["peers"]) == ("running", 1)
        # Two copies of one model now and then give one question the very same completions.
        assert status["rejected"].keys() <= {"duplicate"}
        assert status["addresses"] == [node.address()] and node.address().endswith(
            f"/p2p/{status['peer_id']}"
        )
        assert status["groups_received"] >= status["groups_used"] > 0
        assert {who for line in read_metrics(node.home) for who in line["origins"]} == {
            other.status()["peer_id"]
        }
        rewards = [line["reward_local"] for line in read_metrics(node.home)]
        assert fmean(rewards[70:100]) > fmean(rewards[:3]) + 0.25

    twin = run("join", "--home", first.home)
    assert twin.returncode == 1 and "already running" in twin.stderr

    for node, number in ((first, signal.SIGINT), (second, signal.SIGTERM)):
        children = node.children()
        node.process.send_signal(number)
        assert node.process.wait(120) == 0 and "Traceback" not in node.output()
        assert len(children) == 2 and all(map(is_gone, children))
        status = node.status()
        assert (status["state"], status["peers"]) == ("stopped", 0)
        assert status["round"] == latest(node.home).round == len(read_metrics(node.home))
        assert status["groups_used"] == sum(line["groups_external"] for line in read_metrics(node.home))


def test_ten_and_ten_rounds_equal_twenty_and_kills_during_saves_lose_nothing_saved(
    start_node, lesson, tmp_path
):
    def outcome(home):
        files = [
            (latest(home).folder / f"{name}.safetensors").read_bytes() for name in ("weights", "optimizer")
        ]
        return files, [(line["round"], line["reward_local"], line["loss"]) for line in read_metrics(home)]

    whole, halves, killed = (tmp_path / name for name in ("whole", "halves", "killed"))
    succeed("join", *lesson, "--home", whole, "--seed", 3, "--rounds", 20)
    assert rounds_of(whole) == list(range(1, 21))

    succeed("join", *lesson, "--home", halves, "--seed", 3, "--rounds", 10)
    assert "Resuming after round 10" in succeed("join", *lesson, "--home", halves, "--rounds", 20)
    assert outcome(halves) == outcome(whole)
    assert "at round 20 already" in succeed("join", "--home", halves, "--rounds", 20)

    draft = killed / "checkpoints" / DRAFT
    for file in ("", "weights.safetensors", "optimizer.safetensors"):
        node = start_node("killed", *lesson, "--seed", 3, "--rounds", 20, "--checkpoint-seconds", 0)
        node.wait_for_output("Loading")
        children = node.children()
        node.wait_for(lambda node=node: node.output().count("\nround ") >= 2, pause=0.001)
        while True:
            node.wait_for((draft / file).exists, pause=0)
            node.process.send_signal(signal.SIGSTOP)
            time.sleep(0.05)
            if draft.exists():
                break
            node.process.send_signal(signal.SIGCONT)
        node.process.kill()
        node.process.wait()
        assert latest(killed).round == rounds_of(killed)[-1] - 1
        assert node.status()["state"] == "stopped"
        wait_for(lambda children=children: all(map(is_gone, children)))
    succeed("join", *lesson, "--home", killed, "--rounds", 20)
    assert outcome(killed) == outcome(whole)


def test_with_no_peer_reachable_it_trains_alone_says_so_and_keeps_trying(start_node, lesson):
    absent = start_node("absent", *lesson, "--no-local-discovery")
    address = absent.address()
    absent.process.terminate()
    assert absent.process.wait(120) == 0 and "Traceback" not in absent.output()

    node = start_node("node", *lesson, "--no-local-discovery", "--peer", address)
    node.wait_for_output("trains alone")
    assert node.wait_for(lambda: read_metrics(node.home))[0]["groups_local"] == 8
    start_node("absent", *lesson, "--no-local-discovery")
    node.wait_for_output("In touch with 1 peer")
    node.wait_for(lambda: read_metrics(node.home)[-1]["groups_local"] == 4)


def test_an_invite_brings_the_swarms_tasks_and_answer_format(start_node, tiny_model, tmp_path):
    invite, swaps = Invite(swarm=OWN_SWARM).to_text(), (TaskEntry(id="swaps", version=1, levels=(1,)),)
    rules = signed_manifest(1, name="club", tasks=swaps, answer_format="reasoning", max_new_tokens=3)
    SwarmFiles(Home(tmp_path / "host"), invite).save_manifest(rules)
    guest = start_node("guest", invite, "--model", tiny_model("gpt2", chat=False), "--rounds", 2)
    guest.wait_for_output("Waiting for a member")
    start_node("host", invite, "--model", tiny_model("qwen3"))
    assert guest.process.wait(180) == 0
    line = read_metrics(guest.home)[-1]
    assert (guest.status()["swarm"], list(line["reward_by_task"])) == ("club", ["swaps"])
    assert line["tokens_sampled"] <= line["groups_local"] * 8 * 3


def test_a_node_whose_steps_keep_failing_says_why_and_exits(pupil, tmp_path):
    result = run("join", "--model", pupil, "--tasks", PUPIL_TASKS, "--learning-rate", "1e30", "--rounds", 50)
    assert result.returncode == 1
    assert "failed 5 times" in result.stderr and "--learning-rate" in result.stderr
    assert json.loads(succeed("status", "--json"))["state"] == "failed"
