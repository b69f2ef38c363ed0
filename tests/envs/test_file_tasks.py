import hashlib
import shutil
from dataclasses import astuple

import pytest

from swarmnode.data.rows import open_rows
from swarmnode.envs.catalog import is_users_own, new_manifest
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.manifest import CHUNK_BYTES, TaskEntry
from swarmnode.storage.blobs import BlobStore
from swarmnode.types import Question

HEADER = b"swarmnode-tasks 1 text 0.000000e+00\n"
HEADER_2 = b"swarmnode-tasks 2 text 0.000000e+00 0\n"
TEXTS = [f"Double {number}?" for number in range(300)]
HELD_OUT = [text for text in TEXTS if Question("t", 1, 1, 0, text, "").held_out]
TRAINING = [text for text in TEXTS if text not in HELD_OUT]


def table(texts, answer="x{}"):
    """Each answer has its question's number in it, as a file with one answer is refused."""
    return "question,answer\n" + "".join(f'{text},"{answer.format(TEXTS.index(text))}"\n' for text in texts)


def test_a_member_rebuilds_and_scores_once_the_file_has_arrived(task_set, save, store, tmp_path):
    organiser = task_set(save("My Quiz.csv", table(TEXTS, "two\nlines{0}|{0}b")), "story", answer_check="any")
    file, theirs = organiser.manifest.tasks[1].file, BlobStore(tmp_path / "member")
    waiting = TaskSet(organiser.manifest, ["my-quiz"], theirs)
    assert (waiting.drawn, str(waiting.missing["my-quiz"])) == ([], "its file is still being fetched")
    assert not theirs.folder.exists()

    shutil.copytree(store.folder, theirs.folder)
    member = TaskSet(organiser.manifest, ["my-quiz"], theirs)
    assert open_rows(theirs, file) is open_rows(theirs, file)
    for question in member.draw(Dice(0), 50):
        assert Question(*astuple(organiser.rebuild(question.ref))) == question
        given = (member.format.write(question.answer), f" {question.seed}b", " 3")
        assert [member.score(question, text, True) for text in given] == [1, 1, 0]
    for ref, reason in (
        (question.ref.model_copy(update={"seed": 300}), "wrong_question"),
        (question.ref.model_copy(update={"seed": (question.seed + 1) % 300}), "wrong_question"),
        (member.held_out(1)[0].ref, "held_out"),
    ):
        with pytest.raises(Rejected, match=reason):
            member.rebuild(ref)


def test_held_out_rows_are_distinct_and_never_drawn(task_set, save):
    tasks = task_set(save("a.csv", table(TEXTS * 2)))
    assert sorted(question.text for question in tasks.held_out(1000)) == sorted(HELD_OUT)
    assert tasks.held_out(5) == tasks.held_out(20)[:5]
    assert {question.text for question in tasks.draw(Dice(0), 4000)} == set(TRAINING)


def test_tiny_files(task_set, save, told):
    tasks = task_set(save("a.csv", table(TRAINING[:1])))
    assert tasks.held_out(10) == []
    assert "no row to evaluate on" in told.text
    tasks = task_set(save("b.csv", table(HELD_OUT * 20 + TRAINING[:1])))
    assert {question.text for question in tasks.draw(Dice(0), 20)} == {TRAINING[0]}
    with pytest.raises(SwarmnodeError, match="no row to train on"):
        task_set(save("c.csv", table(HELD_OUT)))


def test_files_and_built_in_tasks_mix(task_set, save):
    first, second = save("story.csv", table(TEXTS)), save("other/story.csv", table(TEXTS, "y{}"))
    tasks = task_set(f"{first}@3", "story:1-2", f"{second}@0.5", first)
    assert {entry.id: entry.weight for entry in tasks.drawn} == {"story": 1, "story-2": 3, "story-3": 0.5}
    assert len({question.task for question in tasks.draw(Dice(0), 100)}) == 3


def test_chunks_are_hashed(store):
    data = bytes(range(256)) * 5000
    file = store.put([data[:9], data[9:]])
    assert store.path(file) == store.folder / hashlib.sha256(data).hexdigest()
    assert file.size == len(data)
    assert file.chunks == tuple(hashlib.sha256(p).digest() for p in (data[:CHUNK_BYTES], data[CHUNK_BYTES:]))


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"question,answer\n", "not a task file"),
        (b"swarmnode-tasks 1 number 1e999999999\na\x1f1\x1e", "not a task file"),
        (b"swarmnode-tasks 4 anything", "upgrade swarmnode"),
        (HEADER.replace(b"text", b"math") + b"a\x1fb\x1e", "upgrade swarmnode"),
        (HEADER_2 + b"a\x1fnot JSON\x1fb\x1e", "row 1 "),
        (HEADER_2 + b'a\x1f{"context": [["assistant", "Hi"]]}\x1fb\x1e', "row 1 "),
        (HEADER.replace(b"text", b"python") + b"a\x1fb\x1e", "upgrade swarmnode"),
        (HEADER, "row 1 "),
        (HEADER + b"a\x1fb\x1ec\x1fd", "row 2 "),
        (HEADER + b"a\x1e", "row 1 "),
        (HEADER + b"a\x1f\x1e", "row 1 "),
        (HEADER + b"a\x1f\xff\x1e", "not UTF-8"),
        (HEADER + b"a" * 40_000 + b"\x1fb\x1e", "row 1 "),
        (HEADER + b"a\x1f" + b"b" * 5000 + b"\x1e", "row 1 "),
        (HEADER + b"a" + b"\x1fb" * 65 + b"\x1e", "row 1 "),
        (HEADER + HELD_OUT[0].encode() + b"\x1fb\x1e", "held out"),
    ],
    ids=range(16),
)
def test_a_strangers_bad_file_makes_its_task_missing(data, advice, store):
    entry = TaskEntry(id="bad", version=1, levels=(1,), file=store.put([data]))
    tasks = TaskSet(new_manifest("theirs", bytes(16), [entry], "short", None), (), store)
    assert (list(tasks.missing), tasks.drawn) == (["bad"], [])
    assert advice in str(tasks.missing["bad"])


def test_a_damaged_copy_is_noticed_and_replaced_by_the_next_import(task_set, save, store):
    manifest = task_set(path := save("a.csv", table(TEXTS))).manifest
    store.path(manifest.tasks[0].file).write_bytes(b"")
    assert "damaged" in str(TaskSet(manifest, (), store).missing["a"])
    assert not task_set(path).missing


def test_own_items_are_told_from_task_ids(task_set, save):
    own = ["a.csv", "typo.cvs@2", "./data", r"C:\data\a", "hf:owner/name:test", "t.py:Class:1-2@3"]
    assert [item for item in [*own, "starter:1-2@2", "gym", "my-quiz", "Swaps"] if is_users_own(item)] == own
    with pytest.raises(SwarmnodeError, match=r"no such file as .*quiz\.cvs\. Did you mean quiz\.csv"):
        task_set(save("quiz.csv", "").replace(".csv", ".cvs"))
    with pytest.raises(SwarmnodeError, match="no task 'chess'"):
        task_set("chess")
