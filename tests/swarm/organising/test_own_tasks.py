"""Task files and Python tasks, from one member to another."""

import hashlib
import json
import random

import trio

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.envelope import MANIFEST, seal, unseal
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import CHUNK_BYTES, TaskEntry, read_manifest, unlisted_swarm_id
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.home import Home
from swarmnode.swarm.process.task_transfer import TaskTransfer
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.support.lab import LOOPBACK, ROOT
from tests.support.models import PUPIL_TASKS
from tests.support.processes import COMMAND, run, succeed
from tests.support.swarms import ORGANISER, OWN_SWARM, STARTER, in_virtual_time


def months(folder):
    questions = TaskSet(STARTER, [PUPIL_TASKS]).draw(Dice("rows"), 200) + TaskSet(
        STARTER, [PUPIL_TASKS]
    ).held_out(20)
    (folder / "months.csv").write_text(
        "Question;Answer\n" + "".join(f"{q.text};{q.answer}\n" for q in questions)
    )
    return folder / "months.csv"


def test_an_invite_is_all_that_a_member_needs_even_when_the_organiser_has_gone(lab):
    file = lab.folder / "big.jsonl"
    rows = ({"question": f"{n} plus one? {'Take care. ' * 20}", "answer": n + 1} for n in range(10_000))
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    tasks = f"{file},{ROOT / 'examples/tasks/between.py'}"
    created = run("create", "sums", "--home", lab.folder / "a", "--tasks", tasks, "--listen", LOOPBACK)
    assert "Every member will be able to read" in created.stderr
    lab.light_node("a", created.stdout.strip())
    lab.light_node("b", created.stdout.strip())
    lab.exchange("a", "b")
    assert "Not training on between" in lab.output("b") and not lab.status("b")["rejected"]
    assert {task for line in lab.metrics("b") for task in line["origin_tasks"]} == {"big"}

    lab.kill("a")
    lab.light_node("c", lab.inside(None, *COMMAND, "invite", "--home", lab.folder / "b").strip())
    lab.exchange("b", "c")
    (stored,) = Home(lab.folder / "c").store.folder.iterdir()
    assert (
        stored.stat().st_size > 2 * CHUNK_BYTES
        and hashlib.sha256(stored.read_bytes()).hexdigest() == stored.name
    )


def test_a_file_works_in_join_eval_and_simulate(lab, pupil):
    file, home = months(lab.folder), ["--home", lab.folder / "node"]
    succeed("join", *home, "--tasks", file, "--model", pupil, "--rounds", 2)
    assert "Resuming after round 2" in succeed("join", *home, "--rounds", 3)
    assert [(list(line["inputs"]), line["answers_used"] > 0) for line in lab.metrics("node")[::2]] == [
        (["months"], True)
    ] * 2
    assert "Only the organiser" in run("update", *home, "--name", "mine").stderr
    result = json.loads(succeed("eval", *home, "--tasks", f"{file},swaps:1", "--questions", 20, "--json"))
    assert set(result["tasks"]) == {"months", "swaps"} and result["tasks"]["months"]["questions"] == 20
    succeed("simulate", "--model", "scripted", "--tasks", file, "--rounds", 2, "--out", lab.folder / "out")
    assert "swarm,local,months," in (lab.folder / "out/curves.csv").read_text()


def test_nobody_can_change_an_unlisted_swarm():
    swarm, other = unlisted_swarm_id(STARTER.encode()), STARTER.model_copy(update={"name": "other"})

    def reads(sequence, manifest):
        try:
            return (
                read_manifest(unseal(seal(ORGANISER, swarm, MANIFEST, sequence, manifest.encode()), swarm))
                == manifest
            )
        except Rejected:
            return False

    assert [reads(0, STARTER), reads(1, STARTER), reads(0, other)] == [True, False, False]


def test_a_fetch_resumes_and_repairs_a_damaged_chunk_and_only_the_swarms_files_are_served(tmp_path):
    data, theirs, ours = (
        random.Random(0).randbytes(3 * CHUNK_BYTES + 5),
        BlobStore(tmp_path / "a"),
        BlobStore(tmp_path / "b"),
    )
    file, private, asked = theirs.put([data]), theirs.put([b"not shared"]), []
    manifest = STARTER.model_copy(
        update={"tasks": (TaskEntry(id="rows", version=1, levels=(1,), file=file),)}
    )
    server = TaskTransfer(theirs, lambda _: True)
    server.follow(manifest)
    assert server.chunk(private.chunks[0]) == b""

    async def scenario(_):
        for limit in (2, 99):

            async def fetch(digest, limit=limit):
                if len(asked) < limit:
                    asked.append(file.chunks.index(digest))
                    return server.chunk(digest)
                return None

            client = TaskTransfer(ours, lambda _: True)
            client.follow(manifest)
            with trio.move_on_after(30):
                await client.keep_fetching(fetch, lambda: None)
            if limit == 2:
                (ours.folder / "partial" / file.chunks[0].hex()).write_bytes(b"torn")

    in_virtual_time(scenario)
    assert asked == [0, 1, 2, 3, 0] and ours.path(file).read_bytes() == data


def test_a_running_node_does_not_fetch_back_a_file_that_a_command_has_just_replaced(tmp_path):
    home, asked = Home(tmp_path), []
    files = SwarmFiles(home, Invite(swarm=OWN_SWARM).to_text())

    def sign(revision, rows):
        entry = TaskEntry(id="rows", version=1, levels=(1,), file=home.store.put([rows]))
        manifest = STARTER.model_copy(update={"tasks": (entry,)})
        files.save_manifest(seal(ORGANISER, files.invite.swarm, MANIFEST, revision, manifest.encode()))
        return manifest

    async def fetch(digest):
        asked.append(digest)

    async def scenario(_):
        transfer = TaskTransfer(home.store, files.is_needed)
        transfer.follow(first := sign(1, b"first"))
        second = sign(2, b"second")
        assert not home.store.path(first.tasks[0].file).exists()
        with trio.move_on_after(30):
            await transfer.keep_fetching(fetch, lambda: None)
        assert not asked
        transfer.follow(second)
        home.store.path(second.tasks[0].file).unlink()
        with trio.move_on_after(30):
            await transfer.keep_fetching(fetch, lambda: None)

    in_virtual_time(scenario)
    assert set(asked) == {hashlib.sha256(b"second").digest()}
