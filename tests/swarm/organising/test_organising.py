"""Creating a swarm and changing its rules, by the commands."""

import json

import pytest

from swarmnode.protocol.invite import Invite
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
from tests.support.lab import LOOPBACK
from tests.support.processes import run, succeed


def manifest(lab, name, invite):
    return SwarmFiles(Home(lab.folder / name), invite).manifest()


def test_rules_spread_and_a_banned_peer_stays_out_when_the_organiser_has_gone(lab):
    invite, boss = lab.create("seed", "--tasks", "swaps:1-2", "--private"), lab.folder / "seed"
    lab.command("seed", "seed")
    lab.light_node("a", invite)
    lab.light_node("b", invite)
    lab.exchange("a", "b")
    assert {task for line in lab.metrics("a") for task in line["origin_tasks"]} == {"swaps"}

    outcast = lab.status("b")["peer_id"]
    assert outcast in succeed("update", "--home", boss, "--ban", outcast, "--max-group-size", 16)
    lab.wait(lambda: manifest(lab, "a", invite).max_group_size == 16, "a")
    succeed("stop", "--home", boss)
    result = run("invite", "--home", lab.folder / "a")
    assert len(result.stdout.split()) == 1 and "only local" in result.stderr
    assert Invite.from_text(result.stdout).secret == Invite.from_text(invite).secret

    played = len(lab.metrics("a"))
    lab.light_node("c", result.stdout.strip())
    lab.exchange("a", "c")
    lab.wait(lambda: lab.status("a")["rejected"].get("banned"), "a")
    assert outcast not in [
        origin for line in lab.metrics("a")[played:] + lab.metrics("c") for origin in line["origins"]
    ]
    assert "Only the organiser" in run("update", "--home", lab.folder / "a", "--unban", outcast).stderr


def test_the_organisers_key_moves_with_its_power(lab):
    invite, old, new = lab.create("old"), lab.folder / "old", lab.folder / "new"
    succeed("key", "export", lab.folder / "backup", "--home", old)
    assert "exists already" in run("key", "export", lab.folder / "backup", "--home", old).stderr
    lab.create("new")
    displaced = Home(new).key_file.read_bytes()
    assert "--replace" in run("key", "import", lab.folder / "backup", "--home", new).stderr
    succeed("key", "import", lab.folder / "backup", "--home", new, "--replace")
    assert (new / "identity.1.key").read_bytes() == displaced
    assert Home(new).identity().peer_id in Invite.from_text(invite).addresses[0]
    assert (lab.folder / "backup").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["create", "again"], "organises the swarm lab already"),
        (["update", "--ban", "nobody"], "not a peer id"),
        (["update", "--tasks", "chess"], "chess"),
        (["update", "--max-group-size", "1"], "--max-group-size is out of range"),
        (["update", "--max-new-tokens", "0"], "--max-new-tokens is out of range"),
        (["update", "--name", "two\nlines"], "one line"),
        (["key", "import", __file__], "not a libp2p Ed25519 private key"),
        (["seed", "--announce", "/ip4/0.0.0.0/tcp/1"], "others can dial"),
        (["pause"], "No node"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(lab, arguments, message):
    invite = lab.create("home")
    before = manifest(lab, "home", invite)
    result = run(*arguments, "--home", lab.folder / "home")
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1
    assert manifest(lab, "home", invite) == before


def test_the_doctor_tells_a_live_member_from_a_dead_one_and_from_a_refusal(lab, pupil):
    invite = lab.create("seed", "--listen", LOOPBACK, "--private")

    def examine(invite, model):
        result = run("doctor", invite, "--model", model, "--json")
        return result.returncode, {check["check"]: check for check in json.loads(result.stdout)["checks"]}

    code, checks = examine(invite, lab.folder / "nothing")
    assert (
        code == 1
        and "does not answer" in checks["address"]["detail"]
        and "running" in checks["address"]["fix"]
    )
    assert checks["model"]["verdict"] == "fail" and "--model" in checks["model"]["fix"]
    lab.command("seed", "seed")
    lab.status("seed")
    code, checks = examine(invite, pupil)
    assert code == 0
    assert set(checks) == {"disk", "transport", "address", "reachability", "hardware", "model", "memory"}
    no_secret = Invite.from_text(invite).model_copy(update={"secret": None}).to_text()
    assert "does not admit" in examine(no_secret, pupil)[1]["address"]["detail"]
