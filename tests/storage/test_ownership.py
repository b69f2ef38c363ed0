"""A folder may hold the user's files beside ours. Theirs are never changed, and ours are private."""

import os
import stat

import pytest

import swarmnode
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.identity import Identity
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import write_record
from swarmnode.storage.home import Home
from swarmnode.storage.keys import export_key, import_key
from tests.support.processes import run, succeed

MINE = '{"step": 1, "loss": 2.5}\n'
SCENARIO = 'model = "scripted"\nnodes = 2\nrounds = 2\ntasks = "{}"\n'


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def snapshot(folder):
    return {one: (one.stat().st_mode, one.is_file() and one.read_bytes()) for one in folder.rglob("*")}


def readable_by_others(folder):
    """The files that another user can reach and read."""
    found = set()
    for entry in folder.iterdir():
        if entry.stat().st_mode & 0o077:
            inner = readable_by_others(entry) if entry.is_dir() else None
            found |= {entry.name} if inner is None else {f"{entry.name}/{name}" for name in inner}
    return found


@pytest.fixture
def shared(tmp_path):
    """A folder that the user made for a group, under that group's umask."""
    earlier = os.umask(0o002)
    (tmp_path / "shared").mkdir()
    yield tmp_path / "shared"
    assert os.umask(earlier) == 0o002
    assert stat.S_IMODE((tmp_path / "shared").stat().st_mode) == 0o775


@pytest.fixture
def quiz(save):
    return save("quiz.csv", "question,answer\n" + "".join(f"{n} doubled?,{2 * n}\n" for n in range(200)))


@pytest.mark.parametrize(
    ("user", "name", "text"),
    [
        *(("node", name, MINE) for name in ("metrics.jsonl", "metrics.2.jsonl", "status.json", "node.log.1")),
        *(("node", name, "mine") for name in ("lock", "identity.key", "checkpoints/draft/a", "wandb/a")),
        *(("node", name, "") for name in ("pause", "stop", "tasks/todo.md", "swarms/bees.txt")),
        ("node", "tasks/judge.json", MINE),
        ("node", "status.json", '{"format": 1}'),
        *(("simulation", name, MINE) for name in ("summary.json", "report.html", "curves.png", "runs/a/b")),
    ],
)
def test_a_folder_with_a_name_of_ours_taken_is_refused_untouched(tmp_path, user, name, text):
    put(tmp_path, {name: text})
    before, home = snapshot(tmp_path), Home(tmp_path)
    with pytest.raises(SwarmnodeError, match=f"holds {name.split('/')[0]}, which"), home.locked(user):
        pass
    assert not home.is_running() and snapshot(tmp_path) == before


@pytest.mark.parametrize(("name", "text"), [("metrics.jsonl", MINE * 2), ("stop", "#!/bin/sh")])
def test_so_is_a_home_where_the_user_has_since_taken_one(tmp_path, name, text):
    Home(tmp_path).make()
    put(tmp_path, {"status.json": '{"format": 1, "sta', "pause": "", name: text})
    with pytest.raises(SwarmnodeError, match=f"holds {name}, which"):
        Home(tmp_path).make()


@pytest.mark.parametrize("command", ["settings --reset", "create club", "status", "seed starter", "teach"])
@pytest.mark.slow
def test_no_command_changes_a_project_folder(tmp_path, command):
    put(tmp_path, {"settings.json": '{"theme": {}}', "node.log": "mine", "lock": "1234"})
    before = snapshot(tmp_path)
    done = run(*command.split(), "--home", tmp_path)
    assert done.returncode == 1 and "holds lock, node.log, settings.json, which" in done.stderr
    assert snapshot(tmp_path) == before


def test_a_simulation_stores_no_task_file_in_a_folder_that_it_refuses(tmp_path, quiz):
    put(tmp_path, {"tasks/todo.md": "mine", "scenario.toml": SCENARIO.format(quiz)})
    before = snapshot(tmp_path)
    with pytest.raises(SwarmnodeError, match=r"holds tasks, which.*--out"):
        swarmnode.simulate(tmp_path / "scenario.toml", out=tmp_path)
    assert snapshot(tmp_path) == before


def test_the_users_other_files_stay_as_they_are(tmp_path):
    (home := Home(tmp_path / "home")).make()
    names = "identity.key.tmp", "identity.2.key", "checkpoints/draft/a", "checkpoints/trash/a"
    put(home.path, dict.fromkeys([*names, "checkpoints/round-1/a", "../backup.tmp"], "mine"))
    before = snapshot(tmp_path)
    home.identity()
    export_key(home, tmp_path / "backup")
    for _ in range(2):
        (tmp_path / "other").write_bytes(Identity.generate().to_key_file())
        import_key(home, tmp_path / "other", replace=True)
    for number in range(2, 8):
        Checkpoints(home.checkpoints).save(number, 0, lambda _: None)
    assert before.items() <= snapshot(tmp_path).items()
    assert (home.path / "identity.1.key").read_bytes() == (tmp_path / "backup").read_bytes()


def test_what_a_killed_first_start_leaves_is_a_home(tmp_path):
    home = Home(tmp_path)
    home.identity()
    home.store.put([b"rows"])
    home.swarm_folder(bytes(32)).mkdir(parents=True)
    put(tmp_path, {"lock": "", "node.log": "", "identity.key.tmp": "", "tasks/0123456789abcdef.tmp": "ro"})
    with home.locked():
        assert home.is_running()


def test_a_home_without_a_marker_opens_and_becomes_private(shared):
    write_record(shared / "membership.json", {"invite": "starter"})
    put(shared, dict.fromkeys(["node.log", "swarms/a/archive.sqlite", "checkpoints/a/b", "notes.txt"], "x"))
    Home(shared).make()
    assert readable_by_others(shared) == {"notes.txt"}


def test_all_that_a_node_stores_is_private_and_saved_answers_are_not(shared, pupil, quiz):
    def on_round(_line):
        assert readable_by_others(shared) <= {"notes.txt"}
        (shared / "notes.txt").touch()

    settings = {"archive": True, "log_to": "tensorboard", "local_discovery": False, "checkpoint_seconds": 0}
    swarmnode.join(home=shared, model=pupil, tasks=quiz, rounds=2, threads=1, on_round=on_round, **settings)
    assert readable_by_others(shared) == {"notes.txt"}
    assert all(any(shared.glob(one)) for one in ("swarms/*/archive.sqlite", "tensorboard/*", "online.jsonl"))
    swarmnode.evaluate(shared, questions=2, greedy=True, save=shared / "answers.jsonl", threads=1)
    assert stat.S_IMODE((shared / "answers.jsonl").stat().st_mode) == 0o664


@pytest.mark.slow
def test_a_simulations_report_is_for_others_and_its_runs_are_private(shared, save, quiz):
    succeed("simulate", save("scenario.toml", SCENARIO.format(quiz)), "--out", shared, "--jobs", 1)
    public = readable_by_others(shared)
    assert {name for name in public if not name.endswith((".png", ".csv"))} == {"report.html", "summary.json"}
    assert not [name for name in public if shared.parent.name.encode() in (shared / name).read_bytes()]
