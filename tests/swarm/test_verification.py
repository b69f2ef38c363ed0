"""The three verdicts, slow tasks beside the exchange, changes of rules, and groups that are too large."""

import shutil
import threading
from dataclasses import replace

import psutil
import pytest
import trio

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.python import worker
from swarmnode.envs.taskset import TaskSet
from swarmnode.inference.scripted import RecordingTaskSet, ScriptedSampler
from swarmnode.net.memory import MemoryNetwork
from swarmnode.protocol.codec import Reason
from swarmnode.protocol.envelope import GROUP
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.messages import Completion, Group
from swarmnode.storage.home import Home
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.verification import Refuted, Unverifiable, Verified, verify
from swarmnode.types import Intake, Trainer
from tests.net.test_gossip import SENDER, push, sealed, start
from tests.support.episodes import one_round
from tests.support.lab import LOOPBACK
from tests.support.processes import wait_for
from tests.support.swarms import (
    OWN_SWARM,
    STARTER,
    ListedSwarm,
    Peer,
    in_virtual_time,
    make_group,
    own_group,
    signed_manifest,
)

SLOW = """
import time
class Slow:
    def generate(self, dice, level):
        return f"Say {dice.below(10**6)}.", "yes"
    def score(self, question, answer, given):
        time.sleep(99 * (given == "slow"))
        return given == answer
"""


def answering(tasks, number, *claims, version=0):
    completions = [
        Completion(text=text, finished=True, reward=reward, policy_version=version) for text, reward in claims
    ]
    return Group(question=tasks.draw(Dice(number), 1)[0].ref, completions=tuple(completions))


@pytest.fixture
def slow_tasks(task_set, save, monkeypatch):
    tasks = task_set(save("slow.py", SLOW))
    monkeypatch.setattr(worker, "CALL_SECONDS", 0.5)
    return tasks


@pytest.mark.parametrize(
    ("claim", "version", "kind", "reason"),
    [
        (("no", 0.0), 0, Verified, None),
        (("no", 1.0), 0, Refuted, Reason.FALSE_REWARD),
        (("no", 1.0), None, Refuted, Reason.FALSE_REWARD),
        (("yes", 0.0), 0, Refuted, Reason.FALSE_REWARD),
        (("yes", 0.0), None, Refuted, Reason.FALSE_REWARD),
        (("slow", 1.0), 0, Unverifiable, Reason.UNSCORABLE),
    ],
)
def test_verdicts(slow_tasks, claim, version, kind, reason):
    verdict = verify(answering(slow_tasks, 0, ("yes", 1.0), claim, version=version), slow_tasks)
    assert (type(verdict), getattr(verdict, "reason", None)) == (kind, reason)


@pytest.mark.slow
def test_a_scorer_that_times_out_here_is_not_the_senders_lie(slow_tasks):
    async def scenario(nursery):
        network = MemoryNetwork()
        (target,) = start(nursery, Peer(network, 1, tasks_for=lambda _: slow_tasks))
        groups = [sealed(answering(slow_tasks, n, ("slow", 1.0), ("no", 0.0)), n) for n in range(4)]
        await push(network, target, [(GROUP, SENDER, n) for n in range(4)], groups)
        assert target.member.gossip.rejected == {"unscorable": 4}
        assert SENDER.peer_id not in target.state.reputation.record and not target.groups

    in_virtual_time(scenario)


class Gated(TaskSet):
    """Loading waits for one event, and scoring the first group's task for another."""

    def __init__(self, loaded, scored):
        loaded.wait()
        super().__init__(STARTER)
        self._scored = scored

    def rebuild(self, ref):
        if ref.task == make_group(0).question.task:
            self._scored.wait()
        return super().rebuild(ref)


@pytest.mark.parametrize("rules_change", [False, True])
def test_exchanges_go_on_while_a_task_loads_or_scores(rules_change):
    loaded, scored = threading.Event(), threading.Event()
    slow = make_group(0)
    quick = next(one for one in map(make_group, range(9)) if one.question.task != slow.question.task)

    async def until(condition):
        while not condition():
            await trio.sleep(0.01)

    async def scenario(nursery):
        network = MemoryNetwork()
        (target,) = start(
            nursery, Peer(network, 1, room=2, in_threads=True, tasks_for=lambda _: Gated(loaded, scored))
        )
        offer = [(GROUP, SENDER, 1)]
        assert (await push(network, target, offer, []))[1] == ()
        loaded.set()
        while not (await push(network, target, offer, []))[1]:
            await trio.sleep(0.3)
        await push(network, target, offer, [sealed(slow, 1)])
        _, wants = await push(network, target, [(GROUP, SENDER, 2), (GROUP, SENDER, 3)], [])
        assert len(wants) == 1  # the group that waits has taken the other place
        await push(network, target, [(GROUP, SENDER, 2)], [sealed(quick, 2)])
        await until(lambda: target.groups)
        assert [group.question.ref for group in target.groups] == [quick.question]
        if rules_change:
            target.member.follow(STARTER.model_copy(update={"name": "new"}))
        scored.set()
        await until(
            lambda: target.member.gossip.rejected["other_rules"] if rules_change else target.groups[1:]
        )
        assert len(target.groups) == 2 - rules_change

    async def main():
        with trio.fail_after(120):
            async with trio.open_nursery() as nursery:
                await scenario(nursery)
                nursery.cancel_scope.cancel()

    trio.run(main)


@pytest.mark.slow
def test_a_python_task_that_loads_for_longer_than_the_watchdog_waits_does_not_restart_the_network(
    task_set, save, store, tmp_path, monkeypatch, caplog
):
    gate = tmp_path / "gate"
    tasks = task_set(
        save("slow.py", f"import os, time\nwhile os.path.exists({str(gate)!r}): time.sleep(0.1)\n{SLOW}")
    )
    home, invite = Home(tmp_path / "home"), Invite(swarm=OWN_SWARM).to_text()
    shutil.copytree(store.folder, home.store.folder)
    home.identity()
    SwarmFiles(home, invite).save_manifest(signed_manifest(1, tasks=tasks.manifest.tasks))
    gate.touch()
    settings = Settings(invite=invite, home=home.path, listen=LOOPBACK, local_discovery=False)
    with NetworkProcess(settings, "train", True, Intake(4), []) as network:
        (process,) = [
            one for one in psutil.Process().children() if "swarmnode.swarm.process.worker" in one.cmdline()
        ]
        wait_for(
            lambda: any("swarmnode.envs.python.worker_main" in one.cmdline() for one in process.children())
        )
        for _ in range(3):  # its reports, which the watchdog counts, keep coming
            network.addresses = []
            wait_for(lambda: network.addresses, seconds=25)
        gate.unlink()
    assert "Restarting" not in caplog.text


def test_a_group_of_other_rules_never_reaches_the_round():
    """The round began under the old rules, and the new ones have a task that those lack."""
    old = RecordingTaskSet(STARTER.model_copy(update={"tasks": STARTER.tasks[:1]}))
    newer = [replace(own_group(number), origin="peer") for number in range(5)]
    unloaded = replace(next(one for one in newer if not old.has(one.question.task)), rules=old.rules)
    swarm = ListedSwarm(1, [*newer, unloaded])
    metrics = one_round(ScriptedSampler(old, 0.5), Trainer(), swarm, old)
    assert (metrics.groups_external, swarm.rejected) == (0, {"other_rules": 6})


def shared(group, manifest):
    async def scenario(nursery):
        network = MemoryNetwork()
        giver = Peer(network, 1, swarm=OWN_SWARM)
        taker = Peer(network, 2, knows=[giver], swarm=OWN_SWARM)
        for peer in start(nursery, giver, taker):
            peer.member.follow(manifest)
        giver.member.share(group)
        await trio.sleep(10)
        assert not taker.member.gossip.rejected
        received.extend(taker.groups)

    received = []
    in_virtual_time(scenario)
    return received


def test_an_own_group_scored_by_replaced_rules_is_not_shared(caplog):
    assert not shared(own_group(0), STARTER.model_copy(update={"answer_format": "reasoning"}))
    assert "rules that the swarm has replaced" in caplog.text


@pytest.mark.parametrize(
    ("limit", "lengths", "left"), [(128 * 1024, [100_000] * 5, 2), (1024, [10, 2000], 1)]
)
def test_an_own_group_that_is_too_large_is_cut_down_with_a_warning(limit, lengths, left, caplog):
    manifest = STARTER.model_copy(update={"max_completion_bytes": limit})
    group = own_group(0, manifest)
    right, wrong = group.episodes
    longer = [replace(wrong, turns=(replace(wrong.turns[0], text="x" * length),)) for length in lengths]
    (arrived,) = shared(replace(group, episodes=(*longer, right)), manifest)
    assert arrived.rewards == [0] * left + [1]
    assert f"{len(lengths) - left} of a group's {len(lengths) + 1} episodes are not shared" in caplog.text


def test_a_group_that_reward_functions_scored_is_shared_whole_or_not_at_all():
    member = Peer(MemoryNetwork(), 1, swarm=OWN_SWARM).member
    group, published = own_group(0).to_wire(), []
    right, wrong = group.completions
    group = group.model_copy(
        update={"completions": (right, wrong, wrong.model_copy(update={"text": "x" * 2000}))}
    )
    member._publish = lambda kind, body: published.append(len(body.completions))
    for reward in (None, "0" * 64):
        entries = tuple(one.model_copy(update={"reward": reward}) for one in STARTER.tasks)
        member.validator.manifest = STARTER.model_copy(
            update={"max_completion_bytes": 1024, "tasks": entries}
        )
        member.publish_group(group)
    assert published == [2]
