"""Corrected answers, bans and allow lists hold alike in catching up, data sets and the leaderboard."""

import json

import pytest
from click.testing import CliRunner

import swarmnode
from swarmnode.cli import swarm_results
from swarmnode.config.settings import Settings
from swarmnode.dashboard.sources.folder import Folder
from swarmnode.dashboard.swarm_view import leaderboard
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.leaderboard import LeaderboardOptions, check_adapters
from swarmnode.protocol.archive import ArchiveQuery
from swarmnode.protocol.envelope import MANIFEST, seal, unseal
from swarmnode.protocol.messages import Status
from swarmnode.protocol.rules import swarm_rules
from swarmnode.storage.files import write_record
from swarmnode.storage.home import Home
from swarmnode.swarm import visit
from swarmnode.swarm.adapters.fetching import admitted_member
from swarmnode.swarm.organising import organiser
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.handover.test_dataset import ADA, BEN, Club, said
from tests.support.contributors import write_quiz
from tests.support.environments import row
from tests.support.lab import LOOPBACK, ROOT
from tests.support.processes import succeed
from tests.support.servers import fails, says, server

SHORT = "--answer-format", "short"


@pytest.fixture
def club(tmp_path):
    """Its key is off by one. Ada answered the even rows and Ben the odd, by the key and truly."""
    quiz = write_quiz(tmp_path / "quiz.jsonl", range(30), key=lambda n: 2 * n + 1)
    club = Club(
        tmp_path / "club", "--tasks", quiz, "--test-tasks", write_quiz(tmp_path / "test.jsonl", [99]), *SHORT
    )
    for member in (ADA, BEN):
        club.archivist.note_status(member.peer_id, Status(addresses=(), tasks={"quiz": 0.9}))
    for n in range(30):
        club.keep((ADA, BEN)[n % 2], row(club.tasks, n), [f" {2 * n + 1}\n"], [f" {2 * n}\n"])
    return club


def update(club, *flags):
    succeed("update", "--home", club.home.path, *flags)
    club.tasks = TaskSet(club.files.manifest(), (), club.home.store)


def served(club):
    query = ArchiveQuery(failing={"quiz:1": 0.0}, after=bytes(16), count=32)
    page = club.archivist.page(query, club.tasks, club.files.admission())
    return [unseal(one, club.files.invite.swarm).origin for one in page.envelopes]


def answers(club):
    return sorted(int(text.split()[-1]) for (text,) in said(club.read("sft"), "completion"))


@pytest.mark.slow
def test_a_corrected_key_scores_the_archive_again_though_rows_move_or_go(club, tmp_path, told):
    assert answers(club) == list(range(1, 60, 2)) and len(served(club)) == 30
    update(
        club,
        "--tasks",
        write_quiz(tmp_path / "quiz.jsonl", range(24, -1, -1)),
        "--test-tasks",
        tmp_path / "test.jsonl",
    )
    assert answers(club) == list(range(0, 50, 2)) and served(club) == []
    assert "Left out 10 episodes of questions that the swarm no longer has" in told.text
    update(club, "--system-prompt", "Answer in French.")
    with pytest.raises(SwarmnodeError, match="has nothing"):
        answers(club)


@pytest.mark.slow
def test_questions_that_a_new_split_holds_out_leave_the_data_set(club, tmp_path):
    update(club, "--tasks", tmp_path / "quiz.jsonl")
    held = {int(one.answer) for one in club.tasks.held_out(100)}
    assert held and answers(club) == sorted(set(range(1, 60, 2)) - held)


@pytest.mark.slow
def test_questions_that_another_task_comes_to_hold_out_are_not_served(club, tmp_path):
    files = f"{tmp_path / 'quiz.jsonl'},{write_quiz(tmp_path / 'more.jsonl', [70])}"
    respelled = write_quiz(tmp_path / "t.jsonl", range(10), question="what is {} doubled")
    tests = f"{tmp_path / 'test.jsonl'},{respelled}"
    update(club, "--tasks", files, "--test-tasks", tests)
    assert answers(club) == list(range(21, 60, 2)) and len(served(club)) == 20


@pytest.mark.parametrize(
    ("shutting_out", "reason"),
    [
        (("--ban", BEN.peer_id), "ben is banned"),
        (
            ("--allow", ADA.peer_id),
            "An allow list is in force, with 1 peer on it.\nben is not on the allow list",
        ),
    ],
    ids=["ban", "allow"],
)
@pytest.mark.slow
def test_a_member_that_is_shut_out_leaves_every_result(club, tmp_path, monkeypatch, shutting_out, reason):
    home, swarm = club.home, club.files.invite.swarm.hex()
    members = [
        {"peer_id": one.peer_id, "name": name, "round": 5} for one, name in ((ADA, "ada"), (BEN, "ben"))
    ]
    write_record(home.swarm_file, {"swarm_id": swarm, "nodes": members})
    entries = [one | {"accuracy": 0.5, "interval": [0.4, 0.6]} for one in members]
    write_record(
        home.leaderboard_file,
        {"swarm_id": swarm, "rules": swarm_rules(club.tasks.manifest), "entries": entries},
    )

    def on_the_dashboard():
        with Folder(home.path).reading(None, False) as reading:
            return sorted((one["name"], one["accuracy"]) for one in leaderboard(reading, None)["members"])

    assert on_the_dashboard() == [("ada", 0.5), ("ben", 0.5)]
    update(club, *shutting_out)
    assert answers(club) == list(range(1, 60, 4)) and served(club) == [ADA.public_key] * 15
    assert on_the_dashboard() == [("ada", 0.5)] and [one.name for one in club.files.members()] == ["ada"]
    with pytest.raises(SwarmnodeError, match="has shut ben out"):
        admitted_member(home, club.files.invite.to_text(), "ben")
    update(club, "--tasks", write_quiz(tmp_path / "quiz.jsonl", range(30)))
    assert on_the_dashboard() == [("ada", None)]

    monkeypatch.setattr(visit, "_SECONDS_TO_FIND_PEERS", 0)
    flags = ["--home", str(home.path), "--listen", LOOPBACK, "--no-local-discovery"]
    printed = CliRunner().invoke(swarm_results.leaderboard, flags, catch_exceptions=False).stdout
    assert "ada" in printed and printed.endswith(
        f"`swarmnode join --publish`.\n{reason}, so it is not ranked.\n"
    )


def test_a_score_from_a_judges_outage_is_not_kept(pupil, tmp_path, monkeypatch):
    monkeypatch.setattr(visit, "_SECONDS_TO_FIND_PEERS", 0)
    home, is_down = tmp_path / "home", []
    quiz = write_quiz(tmp_path / "quiz.jsonl", range(100), question="Which month comes {} months after May?")

    def judge(body):
        is_lost = is_down and len(json.dumps(body)) % 2
        return fails(400, "The model is loading.") if is_lost else says("Score: 10")

    with server(judge) as (url, _):
        judged = {
            "rubric": ROOT / "examples/tasks/rubric.txt",
            "judge": url,
            "judge_model": "j",
            "answer_format": "short",
        }
        swarmnode.join(
            home=home, model=pupil, tasks=quiz, rounds=1, local=1, eval_every=0, threads=1, **judged
        )

        def own_entry():
            settings = Settings(
                home=home, invite=Home(home).membership().invite, threads=1, listen="/ip4/127.0.0.1/tcp/0"
            )
            return check_adapters(settings, LeaderboardOptions(questions=10, samples=2)).entries[0]

        is_down.append(True)
        during = own_entry()
        assert during.accuracy is None and "could not be scored" in during.problem
        is_down.clear()
        assert own_entry().accuracy > 0.8


@pytest.mark.slow
def test_a_change_that_arrives_during_a_long_import_is_kept(club, tmp_path, monkeypatch):
    home, files, importing = club.home, club.files, organiser.entries_for

    def import_while_a_peer_delivers(*arguments):
        banning = files.manifest().model_copy(update={"banned": (BEN.public_key,)})
        files.save_if_newer(seal(home.identity(), files.invite.swarm, MANIFEST, 7, banning.encode()))
        return importing(*arguments)

    monkeypatch.setattr(organiser, "entries_for", import_while_a_peer_delivers)
    stale = files.signed_manifest()
    organiser.update_swarm(Settings(home=home.path, tasks="swaps"), {}, organiser.MembershipChanges())
    files.save_if_newer(stale)
    manifest = SwarmFiles(home, files.invite.to_text()).manifest()
    assert ([one.id for one in manifest.tasks], manifest.banned) == (["swaps"], (BEN.public_key,))
