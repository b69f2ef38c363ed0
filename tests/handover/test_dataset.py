"""`swarmnode dataset`, read back with `datasets`."""

import base64
from dataclasses import replace

import datasets
import pytest

from swarmnode.data.tool_calls import ToolCall
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.handover.dataset import write_dataset
from swarmnode.protocol.envelope import GROUP, seal, unseal
from swarmnode.protocol.identity import Identity
from swarmnode.storage.home import Home
from swarmnode.swarm.archiving import Archivist
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.types import RolloutGroup
from tests.data.readers.test_reading import lines
from tests.support.environments import play, row
from tests.support.processes import run, succeed

ADA, BEN = Identity(bytes([1]) * 32), Identity(bytes([2]) * 32)
ROWS = [{"question": f"What is {n} + 1?", "answer": str(n + 1)} for n in range(3)]
TEST = [{"question": "What is 9 + 1?", "answer": "10"}]


class Club:
    def __init__(self, folder, *flags):
        self.home = Home(folder)
        self.files = SwarmFiles(self.home, succeed("create", "a|<b>", "--home", folder, *flags).strip())
        self.tasks = TaskSet(self.files.manifest(), (), self.home.store)
        self.archivist = Archivist(self.files.archive_file, 10**8)

    def keep(self, signer, question, *episodes):
        group = RolloutGroup(question, tuple(play(self.tasks, question, *texts) for texts in episodes))
        envelope = seal(signer, self.files.invite.swarm, GROUP, 1, group.to_wire().encode())
        self.archivist.keep(replace(group, origin=signer.peer_id), envelope, self.tasks)

    def read(self, layout, parquet=False):
        out = self.home.path.parent / f"out-{len(list(self.home.path.parent.iterdir()))}"
        write_dataset(self.home, out, layout, parquet, False)
        self.card = (out / "README.md").read_text()
        return list(datasets.load_dataset(str(out), split="train", cache_dir=out.with_suffix(".cache")))


@pytest.fixture
def club(tmp_path, save):
    files = "--tasks", save("sums.jsonl", lines(ROWS)), "--test-tasks", save("test.jsonl", lines(TEST))
    club = Club(tmp_path / "club", *files, "--answer-format", "short")
    club.keep(ADA, row(club.tasks, 0), [" 1\n"], [" 7\n"], [" 1"])
    club.keep(ADA, row(club.tasks, 0), [" 1\n"], [" 8<|im_end|>\n"])
    club.keep(BEN, row(club.tasks, 1), [" 5\n"], [" 2\n"])
    club.keep(BEN, row(club.tasks, 3), [" 5\n"], [" 10\n"])  # held out
    return club


def said(rows, *columns):
    return sorted(tuple(one[column][-1]["content"] for column in columns) for one in rows)


@pytest.mark.parametrize("parquet", [False, True])
@pytest.mark.slow
def test_each_layout_loads_with_no_repeats_and_credits_its_contributors(club, parquet):
    asked = [f"What is {n} + 1?\nGive only the answer." for n in range(2)]
    sft = club.read("sft", parquet)
    assert said(sft, "prompt", "completion") == [(asked[0], "Answer: 1"), (asked[1], "Answer: 2")]
    assert f"| {ADA.peer_id} | 1 |" in club.card and r"a\|\<b\>" in club.card
    pairs = said(club.read("preference", parquet), "chosen", "rejected")
    assert pairs == [("Answer: 1", "Answer: 7"), ("Answer: 2", "Answer: 5")]
    episodes = club.read("episodes", parquet)
    assert sorted(one["reward"] for one in episodes) == [0, 0, 0, 1, 1, 1, 1]
    signed = [base64.b64decode(one["envelope"]) for one in episodes if one["envelope"]]
    origins = sorted(unseal(one, club.files.invite.swarm).origin for one in signed)
    assert origins == sorted([ADA.public_key, ADA.public_key, BEN.public_key])


@pytest.mark.slow
def test_later_bans_and_test_files_apply_to_what_was_archived_before(club, save, tmp_path, told):
    succeed("update", "--home", club.home.path, "--ban", BEN.peer_id)
    assert said(club.read("sft"), "completion") == [("Answer: 1",)]
    test = save("later.jsonl", lines(ROWS[:1]))
    files = "--tasks", tmp_path / "sums.jsonl", "--test-tasks", test, "--answer-format", "short"
    succeed("update", "--home", club.home.path, "--unban", BEN.peer_id, *files)
    assert said(club.read("sft"), "completion") == [("Answer: 2",)]
    assert "Left out 2 episodes of banned" in told.text and "Left out 5 episodes of held-out" in told.text
    with pytest.raises(SwarmnodeError, match="nothing for --format sft"):
        write_dataset(club.home, tmp_path / "none", "sft", False, vouched=True)
    assert not (tmp_path / "none").exists()


def test_only_the_models_turns_are_completions(tmp_path, sandbox):
    club = Club(
        tmp_path / "club", "--tasks", "arithmetic", "--tools", "calculator", "--answer-format", "boxed"
    )
    (question,) = club.tasks.draw(Dice(0), 1)
    turns = [ToolCall("calculator", {"expression": "6 * 7"}).written(), f"\\boxed{{{question.answer}}}"]
    club.keep(ADA, question, turns, ["no idea"])
    first, second = club.read("sft")
    assert [one["completion"] for one in (first, second)] == [
        [{"role": "assistant", "content": t}] for t in turns
    ]
    assert "calculator" in first["prompt"][0]["content"]
    assert second["prompt"][-1] == {"role": "user", "content": "<tool_response>\n42\n</tool_response>"}


@pytest.mark.slow
def test_the_command_writes_one_file_and_replaces_nothing(club, tmp_path):
    out = tmp_path / "rows.jsonl"
    assert "Wrote 2 rows from 2 contributors" in succeed("dataset", out, "--home", club.home.path)
    assert len(out.read_text().splitlines()) == 2 and (tmp_path / "rows.jsonl.md").exists()
    assert "exists" in run("dataset", out, "--home", club.home.path).stderr
    assert "has no archive" in run("dataset", tmp_path / "other", "--home", tmp_path / "nowhere").stderr


@pytest.mark.slow
def test_rows_for_training_spell_a_label_as_the_file_does(tmp_path, save):
    rows = lines([{"question": f"New PIN for card {n}?", "answer": "change_pin"} for n in range(3)])
    club = Club(
        tmp_path / "club", "--tasks", save("a.jsonl", rows), "--test-tasks", save("b.jsonl", lines(TEST))
    )
    club.keep(ADA, row(club.tasks, 0), [" *Change_Pin*.\n"], [" no\n"])
    assert said(club.read("sft"), "completion") == [("Answer: change_pin",)]
    assert said(club.read("preference"), "chosen", "rejected") == [("Answer: change_pin", "Answer: no")]
    assert ("Answer: *Change_Pin*.\n",) in said(club.read("episodes"), "messages")
