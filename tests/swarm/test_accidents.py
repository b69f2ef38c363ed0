"""Restored backups, copied homes, damaged files and full disks, with real processes."""

import json
import os
import random
import resource
import shlex
import shutil
import subprocess
from contextlib import ExitStack

import msgpack
import pytest
import trio

import swarmnode
from swarmnode.net.libp2p_hosts.opening import open_host
from swarmnode.net.transport import HostOptions
from swarmnode.protocol.envelope import MANIFEST, seal, unseal
from swarmnode.protocol.identity import Identity
from swarmnode.storage.home import Home
from swarmnode.swarm.member import Member
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.validator import Hooks, offer_of
from tests.support.models import PUPIL_TASKS
from tests.support.processes import COMMAND, read_metrics, run, succeed, wait_for

STRANGERS = [Identity(bytes([number]) * 32) for number in range(4)]


class Seed:
    def __init__(self, home, *flags, **options):
        self._log = home.with_suffix(".out")
        with self._log.open("w") as output:
            command = [*COMMAND, "seed", "--home", home, *flags]
            self._process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, **options)
        wait_for(lambda: "Seeding" in self.said() or self._process.poll() is not None)

    def said(self):
        return self._log.read_text()

    def stop(self):
        self._process.terminate()
        self._process.wait()


@pytest.fixture
def seed():
    with ExitStack() as stack:

        def start(*arguments, **options):
            stack.callback((started := Seed(*arguments, **options)).stop)
            return started

        yield start


def create(home, tasks=PUPIL_TASKS):
    return succeed("create", "club", "--home", home, "--tasks", tasks).strip()


def rules(home, invite):
    return SwarmFiles(Home(home), invite).manifest()


def quiz(save, edition):
    return save(
        "quiz.csv", "question,answer\n" + "".join(f"{n} plus 0 in {edition}?,{n}\n" for n in range(50))
    )


def test_a_home_resumes_with_its_flags_until_they_are_forgotten(pupil, tmp_path):
    home = tmp_path / "My Home"
    swarmnode.join(
        home=home, model=pupil, name="porch", tasks=PUPIL_TASKS, local=1, external=0, rounds=1, threads=1
    )
    with pytest.raises(swarmnode.SwarmnodeError, match="no task"):
        swarmnode.join(home=home, name="typo", tasks="calendor")
    assert swarmnode.join(home=home, local=2, rounds=2)["name"] == "porch"
    assert (list(read_metrics(home)[-1]["reward_by_task"]), read_metrics(home)[-1]["groups_local"]) == (
        ["calendar"],
        2,
    )
    assert "join: --external 0 --local 2 --name porch --tasks calendar:1 --threads 1" in succeed(
        "settings", "--home", home
    )
    assert "--name" not in succeed("settings", "--home", home, "--forget", "--name")
    assert swarmnode.join(home=home, rounds=3)["name"] != "porch"
    assert json.loads(succeed("settings", "--home", home, "--reset", "--json")) == {"format": 1}
    pasted = shlex.split(run("pause", "--home", home).stderr.split("`")[1])
    assert pasted == ["swarmnode", "join", "--home", str(home)]


def test_a_moved_model_is_found_again_and_another_is_refused(pupil, tiny_model, tmp_path):
    home = tmp_path / "home"
    swarmnode.join(
        home=home, model=shutil.copytree(pupil, tmp_path / "old"), tasks=PUPIL_TASKS, rounds=1, threads=1
    )
    moved = (tmp_path / "old").rename(tmp_path / "new")
    for model, cause in ((None, "Give its new place"), (tiny_model("llama"), "holds training for")):
        with pytest.raises(swarmnode.SwarmnodeError, match=cause):
            swarmnode.join(home=home, model=model, rounds=2)
    assert swarmnode.join(home=home, model=moved, rounds=2)["model"] == str(moved)


@pytest.mark.slow
def test_a_restored_organiser_gets_its_lost_changes_back_and_never_spreads_rules_without_them(tmp_path, seed):
    home, member = tmp_path / "club", tmp_path / "member"
    invite = create(home)
    succeed("update", "--home", home, "--ban", STRANGERS[0].peer_id)
    backup = shutil.copytree(home, tmp_path / "backup")
    succeed(
        "update",
        "--home",
        home,
        "--ban",
        STRANGERS[1].peer_id,
        "--unban",
        STRANGERS[0].peer_id,
        "--max-new-tokens",
        9,
    )
    organiser, _ = seed(home), seed(member, invite)
    wait_for(lambda: rules(member, invite))
    organiser.stop()
    succeed("update", "--home", backup, "--name", "renamed", "--ban", STRANGERS[2].peer_id)
    organiser = seed(backup)
    found = wait_for(lambda: (now := rules(member, invite)).name == "renamed" and now, pause=0.005)
    assert (set(found.banned), found.max_new_tokens) == ({one.public_key for one in STRANGERS[1:3]}, 9)
    wait_for(lambda: "Put back: max_new_tokens" in organiser.said())


@pytest.mark.slow
def test_commands_at_once_lose_no_change(tmp_path):
    invite = create(home := tmp_path / "club")
    commands = [
        subprocess.Popen([*COMMAND, "update", "--home", home, "--ban", one.peer_id]) for one in STRANGERS
    ]
    assert [one.wait() for one in commands] == [0] * 4 and len(rules(home, invite).banned) == 4


@pytest.mark.slow
def test_a_damaged_manifest_is_named_and_its_swarm_is_not_replaced(tmp_path):
    invite = create(home := tmp_path / "club")
    os.truncate(next(home.glob("swarms/*/manifest.msgpack")), 40)
    for command in (["update"], ["create", "other"]):
        assert "is damaged" in run(*command, "--home", home).stderr
    assert Home(home).membership().invite == invite


@pytest.mark.slow
def test_task_files_are_removed_when_replaced_and_fetched_again_when_damaged(tmp_path, save, seed):
    home, member = tmp_path / "club", tmp_path / "member"
    invite = create(home, quiz(save, "first"))

    def held(folder):
        return [path.read_bytes() for path in folder.glob("tasks/" + "[0-9a-f]" * 64)]

    organiser, _ = seed(home), seed(member, invite)
    wait_for(lambda: held(member))
    succeed("update", "--home", home, "--tasks", quiz(save, "second"))
    (second,) = held(home)
    assert b"second" in second and wait_for(lambda: held(member) == [second])
    organiser.stop()
    next(home.glob("tasks/*")).write_bytes(second.replace(b"plus", b"plux", 1))
    organiser = seed(home)
    wait_for(lambda: "is damaged" in organiser.said() and held(home) == [second])


@pytest.mark.slow
def test_a_copied_home_is_reported_and_the_original_is_heard_again(tmp_path, seed):
    invite = create(home := tmp_path / "club")
    swarm = SwarmFiles(Home(home), invite).invite.swarm

    def names():
        return {one.name for one in Home(home).members(swarm)}

    _, original = seed(home), seed(tmp_path / "first", invite, "--name", "first")
    wait_for(lambda: "first" in names())
    (copied := tmp_path / "copy").mkdir()
    shutil.copy(tmp_path / "first/identity.key", copied)
    copy = seed(copied, invite, "--name", "copy")
    wait_for(lambda: "signed with this node's key" in original.said())
    copy.stop()
    heard = max(one.seen for one in Home(home).members(swarm) if one.name in ("first", "copy"))
    wait_for(lambda: any(one.name == "first" and one.seen > heard + 3 for one in Home(home).members(swarm)))


@pytest.mark.slow
def test_rules_that_cannot_be_stored_give_a_warning_and_no_crash(tmp_path, seed):
    invite = create(home := tmp_path / "club")
    seed(home)
    seed(tmp_path / "member", invite).stop()
    succeed("update", "--home", home, "--name", "second")
    with subprocess.Popen(
        [*COMMAND, "seed", "--home", tmp_path / "member"],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150, 150)),
    ) as member:
        ended_by = next(line for line in member.stdout if "Restarting" in line or "Times so far: 4" in line)
        member.terminate()
        member.communicate()
    assert "new rules cannot be stored" in ended_by


def test_a_newcomer_that_cannot_read_the_rules_is_told_to_upgrade(tmp_path, pupil):
    invite = create(home := tmp_path / "club")
    files, identity = SwarmFiles(Home(home), invite), Home(home).identity()
    fields = msgpack.unpackb(files.manifest().encode()) | {"answer_format": "from-the-future"}
    signed = seal(identity, files.invite.swarm, MANIFEST, 5, msgpack.packb(fields))

    async def organise():
        listen = [files.invite.addresses[0].partition("/p2p/")[0]]
        async with (
            open_host("daemon", HostOptions(Home(home).key_file, listen)) as host,
            trio.open_nursery() as nursery,
        ):
            member = Member(identity, files.invite, host, files.member_state(), random.Random(0), Hooks())
            member.gossip.store.put(offer_of(unseal(signed, files.invite.swarm).id), signed, 0)
            nursery.start_soon(member.run)
            joined = await trio.to_thread.run_sync(
                run, "join", invite, "--home", tmp_path / "new", "--model", pupil
            )
            nursery.cancel_scope.cancel()
        return joined

    joined = trio.run(organise)
    assert joined.returncode == 1 and "Upgrade swarmnode" in joined.stderr
