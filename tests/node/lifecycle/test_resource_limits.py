"""Pausing, and the limits that a volunteer sets."""

import time
from types import SimpleNamespace

import psutil
import pytest
import trio

from swarmnode.config.settings import Settings, load_settings
from swarmnode.errors import SwarmnodeError
from swarmnode.net.memory import MemoryNetwork
from swarmnode.net.token_bucket import TokenBucket
from swarmnode.node.lifecycle import resource_limits
from swarmnode.node.lifecycle.resource_limits import ResourceLimits, is_within
from swarmnode.storage.checkpoints import Checkpoints
from tests.support.models import PUPIL_TASKS
from tests.support.processes import succeed
from tests.support.swarms import Peer, in_virtual_time, make_group


def test_a_node_of_low_priority_gives_way(lab, pupil):
    """It is not waited for further, since other programs may starve it."""
    lab.command("node", "join", "--model", pupil, "--tasks", PUPIL_TASKS, "--threads", 1, "--priority", "low")
    lab.wait(lambda: psutil.Process(lab.processes["node"].pid).nice() >= 10, "node")


def test_pause_resume_and_stop_act_on_a_running_node(lab, pupil):
    flags = "--model", pupil, "--tasks", PUPIL_TASKS, "--threads", 1, "--log-to", "tensorboard"
    lab.command("node", "join", *flags)
    home = ["--home", lab.folder / "node"]
    lab.wait(lambda: lab.metrics("node"), "node")

    assert "swarmnode resume" in succeed("pause", *home)
    paused = lab.status("node")
    lab.light_node("visitor", "starter", peer=paused["addresses"])
    lab.wait(lambda: lab.status("visitor")["groups_used"], "visitor")
    lab.wait(lambda: '"paused": true' in (lab.folder / "node/swarm.json").read_text(), "node")
    assert (lab.status("node")["state"], len(lab.metrics("node"))) == ("paused", paused["round"])

    assert succeed("resume", *home) == "Training.\n"
    lab.wait(lambda: len(lab.metrics("node")) > paused["round"], "node")
    assert "Stopped after round" in succeed("stop", *home)
    assert lab.processes["node"].wait() == 0
    assert Checkpoints(lab.folder / "node/checkpoints").latest().round == len(lab.metrics("node"))
    (events,) = (lab.folder / "node/tensorboard").iterdir()
    assert events.read_bytes().count(b"reward_local") == len(lab.metrics("node"))


@pytest.fixture
def pauses(monkeypatch, tmp_path):
    """Runs the limits on a clock that sleeping moves on, and returns when it paused and resumed, and why."""
    clock = SimpleNamespace(now=0.0, localtime=time.localtime)
    clock.monotonic, clock.sleep = (
        lambda: clock.now,
        lambda seconds: setattr(clock, "now", clock.now + seconds),
    )
    monkeypatch.setattr(resource_limits, "time", clock)

    def run(unplugged=lambda _: False, others_cpu=lambda _: 0.0, **settings):
        monkeypatch.setattr(
            psutil, "sensors_battery", lambda: SimpleNamespace(power_plugged=not unplugged(clock.now))
        )
        monkeypatch.setattr(
            resource_limits, "_others_cpu_seconds", lambda: others_cpu(clock.now) * psutil.cpu_count()
        )
        told = []
        limits = ResourceLimits(
            Settings(**settings), tmp_path / "pause", lambda: None, lambda why: told.append((clock.now, why))
        )
        while clock.now < 60:
            limits.wait_while_paused()
            clock.sleep(0.5)
        return told

    return run


def test_it_pauses_on_battery(pauses):
    (start, why), (end, _) = pauses(unplugged=lambda now: 10 <= now < 20)
    assert (start, end) == (10, 20) and why.cause == "battery" and "battery" in why.detail


def test_unless_told_not_to(pauses):
    assert pauses(unplugged=lambda _: True, on_battery="run") == []


def test_it_yields_to_other_programs_until_they_have_been_calm_a_while(pauses):
    (start, why), (end, _) = pauses(
        others_cpu=lambda now: 0.1 * now + 0.5 * min(max(now - 10, 0), 10), yield_cpu=0.3
    )
    assert (start, end) == (12, 30) and "30% of the CPU" in why.detail


def test_hours():
    assert [is_within("22:30-7", 60 * hour) for hour in (22, 23, 0, 6, 7)] == [False, True, True, True, False]
    assert [is_within("9-17:00", 60 * hour) for hour in (8, 9, 16, 17)] == [False, True, True, False]
    for text in ("9", "9-9", "9pm-7am", "24:30-1"):
        with pytest.raises(SwarmnodeError, match="24-hour clock"):
            load_settings({"hours": text})


def test_a_bandwidth_cap_holds_and_groups_still_arrive():
    def traffic(rate):
        async def scenario(nursery):
            capped = Peer(network, 1, room=10**6)
            capped.member.mesh.bandwidth = rate and TokenBucket(rate, rate)
            giver = Peer(network, 2, knows=[capped])
            for peer in (capped, giver):
                nursery.start_soon(peer.member.run)
            for number in range(200):
                giver.member.publish_group(make_group(number))
                await trio.sleep(1)
            assert len(capped.groups) > 20

        network = MemoryNetwork()
        in_virtual_time(scenario)
        return network.bytes_sent / 200

    assert traffic(1000) < 1150 < 3000 < traffic(None)


def test_a_disk_cap_keeps_fewer_checkpoints(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.max_bytes = 35_000
    for number in range(1, 5):
        checkpoints.save(number, 0, lambda folder: (folder / "weights").write_bytes(bytes(10_000)))
    assert sorted(folder.name for folder in tmp_path.iterdir()) == ["round-00000003", "round-00000004"]
