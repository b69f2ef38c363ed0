"""A private swarm that the release made is run by today's code, and has members of both versions."""

import csv
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest

from tests.compatibility.comparing import assert_same_keys, assert_same_routes
from tests.compatibility.guesser import save_guesser
from tests.support.models import PUPIL_TASKS
from tests.support.processes import read_metrics

TASKS = {"months", "between"}
# Honest peers meet these: two nodes may write the same group, a buffer may be full, or rules may change.
HARMLESS = {"duplicate", "over_share", "other_rules"}


@pytest.fixture(scope="module")
def stored(release, pupil, tmp_path_factory):
    folder, script = tmp_path_factory.mktemp("stored"), release.source / "examples/tasks/between.py"
    months, numbers = (
        release.json("tasks", "show", name, "--questions", 200)["tasks"][0]["sample"]
        for name in (PUPIL_TASKS, f"{script}:1")
    )
    with (file := folder / "months.csv").open("w", newline="") as output:
        csv.writer(output).writerows([("question", "answer"), *(row.values() for row in months)])
    home, tasks = folder / "organiser", f"{file},{script}:1"
    invite = release.run("create", "club", "--private", "--home", home, "--tasks", tasks).strip()
    file.unlink()  # so the questions can only come from the home
    model = save_guesser(pupil, months + numbers, folder / "guesser")
    return SimpleNamespace(home=home, invite=invite, script=script, model=model)


@pytest.fixture
def copy(stored, tmp_path):
    return lambda name: shutil.copytree(stored.home, tmp_path / name)


class Member:
    def __init__(self, version, home, running):
        self.version, self.home, self.running = version, home, running
        running.wait_for((home / "status.json").exists)

    def status(self):
        return self.version.json("status", "--home", self.home)

    def learn_from(self, other):
        """Wait until it has trained on new groups of the other's, on every task."""
        origin, earlier = other.status()["peer_id"], len(read_metrics(self.home))

        def has_learned():
            assert other.running.process.poll() is None, other.running.output()
            self.check_trust()
            other.check_trust()
            lines = read_metrics(self.home)[earlier:]
            used = [
                pair for line in lines for pair in zip(line["origins"], line["origin_tasks"], strict=True)
            ]
            # A buffer holds up to 16 groups, which may be from before.
            return {task for who, task in used[16:] if who == origin} == TASKS

        self.running.wait_for(has_learned)

    def check_trust(self):
        status = self.status()
        assert status["banned"] == [] and status["rejected"].keys() <= HARMLESS


@pytest.fixture(scope="module")
def swarm(release, today, stored, tmp_path_factory):
    """Today's code runs the organiser's home. The release joins with the invite that it first printed."""
    folder = tmp_path_factory.mktemp("swarm")
    lesson = "--model", stored.model, "--tasks", stored.script, "--external", 4, "--eval-every", 0
    flags = *lesson, "--dashboard", "--dashboard-port", 0
    with ExitStack() as stack:
        home = shutil.copytree(stored.home, folder / "new")
        new = Member(today, home, stack.enter_context(today.start("join", "--home", home, *flags)))
        (address,) = new.running.wait_for(lambda: new.status()["addresses"])
        home = folder / "old"
        # The invite's port was free when it was made, but another test may have taken it since.
        joining = release.start("join", stored.invite, "--peer", address, "--home", home, *flags)
        old = Member(release, home, stack.enter_context(joining))
        old.learn_from(new)
        new.learn_from(old)
        yield old, new


def test_the_invite_and_the_rules_are_the_same(release, today, stored, copy):
    assert today.run("invite", "--home", copy("invite")).strip() == stored.invite
    before = release.run("update", "--home", copy("before"))
    assert "Tasks: between, months" in before
    assert set(before.splitlines()) <= set(today.run("update", "--home", copy("now")).splitlines())


def test_a_seed_serves_rules_signed_with_the_old_key_and_the_task_file(
    release, today, stored, copy, tmp_path
):
    home, guest = copy("seed"), tmp_path / "guest"
    today.run("update", "--home", home, "--name", "renamed")
    with today.start("seed", "--home", home) as seed:
        seed.wait_for((home / "status.json").exists)
        seed.wait_for(lambda: today.json("status", "--home", home)["addresses"])
        invite = today.run("invite", "--home", home).strip()
        joined = release.call("join", {"invite": invite, "home": guest, "model": stored.model, "rounds": 1})
    assert joined["status"]["swarm"] == "renamed"
    assert list(joined["on_round"][0]["reward_by_task"]) == ["months"]


def test_each_node_and_its_children_run_their_own_version(release, today, swarm):
    for member, other in zip(swarm, (today, release), strict=True):
        node = psutil.Process(member.running.process.pid)
        pythons = [one.pid for one in (node, *node.children(recursive=True)) if one.exe() == node.exe()]
        assert len(pythons) >= 3, "the node, its network and the Python task"
        files = {member.version.imports().get(pid) for pid in pythons}
        assert files == {member.version.source / "swarmnode/__init__.py"}
        assert not files & set(other.imports().values())


def test_what_members_report_keeps_its_keys(swarm):
    old, new = swarm
    assert_same_keys(old.status(), new.status())
    assert_same_keys(read_metrics(old.home), read_metrics(new.home))

    def pages(member):
        """Once it has read both nodes' signed status records, with what each learned from the other."""
        found = member.running.pages()
        return len(found["/api/swarm"]["links"]) == 2 and found["/api/rollouts"]["groups"] and found

    assert_same_routes(*(one.running.wait_for(lambda one=one: pages(one)) for one in swarm))


def test_they_go_on_training_on_each_others_groups_under_new_rules(today, swarm):
    old, new = swarm
    today.run("update", "--home", new.home, "--name", "new rules", "--max-group-size", 32)
    for member in swarm:
        member.running.wait_for(lambda member=member: member.status()["swarm"] == "new rules")
    old.learn_from(new)
    new.learn_from(old)
    for member in swarm:
        assert member.running.stop() == 0 and "Traceback" not in member.running.output()
        member.check_trust()
