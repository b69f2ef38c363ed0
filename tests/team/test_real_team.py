"""Teams of real `join` and `seed` processes, on loopback."""

import json
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

import swarmnode
from swarmnode.protocol.invite import Invite
from swarmnode.storage.home import Home
from tests.support.models import PUPIL_TASKS
from tests.support.processes import is_gone, run, succeed
from tests.support.teams import RealTeam


@pytest.fixture
def team(lab, pupil):
    return RealTeam(lab, pupil, "--tasks", PUPIL_TASKS)


def test_two_members_and_a_seed_end_with_one_model(team, lab, pupil, tmp_path):
    for name in ("ana", "ben"):
        team.join(name, "--eval-every", 15, "--seed", 1)
    team.wait_for_steps_from("ana", "ben", seen_by=["ana", "ben", "seed"], least=40)
    assert "will send its adapter's weights to the other members" in lab.output("ana")
    assert not any(line["groups_external"] for line in lab.metrics("ana")[-20:])
    team.stop("ana")
    team.stop("ben")

    best = {name: team.files(name).best() for name in ("ben", "seed")}
    assert best["ben"] == best["seed"]
    assert (best["seed"].steps, best["seed"].score) in team.status("seed")["curve"] and best[
        "seed"
    ].score > 0.3
    for name in ("ben", "seed"):
        succeed("export", tmp_path / f"from-{name}", "--adapter", "--home", lab.folder / name)
    succeed("fetch", "best", tmp_path / "from-afar", "--invite", team.invite, "--home", tmp_path / "visitor")
    one, *others = (
        load_file(tmp_path / f"from-{name}" / "adapter_model.safetensors") for name in ("ben", "seed", "afar")
    )
    for other in others:
        assert other.keys() == one.keys() and all(np.array_equal(one[key], other[key]) for key in one)
    measured = json.loads(succeed("eval", "--home", lab.folder / "seed", "--json", "--threads", 1))
    assert measured["trained"] > measured["base"] + 0.1
    shown = succeed("status", "--home", lab.folder / "ana")
    assert all(word in shown for word in ("Shares", "Team's best", "taken from training"))

    team.stop("seed")
    steps = sum(team.status("seed")["steps"].values())
    team.seed()
    team.join("late", "--rounds", 1)
    assert lab.processes["late"].wait(200) == 0, lab.output("late")
    assert sum(team.status("late")["steps"].values()) >= steps
    refused = run("join", "--home", lab.folder / "late", "--no-share-weights")
    assert refused.returncode == 1 and "holds the team's model" in refused.stderr
    assert lab.metrics("late")[0]["heldout"] > measured["base"] + 0.1  # its one round began from the team's


def test_the_team_outlives_its_processes_and_a_sleeping_member(team, lab):
    for name in ("ana", "ben"):
        team.join(name)
    team.wait_for_steps_from("ana", "ben", seen_by=["ana"])

    worker = team.averaging_process("ana")
    worker.kill()
    lab.wait(lambda: "Restarting the exchange of weights" in lab.output("ana"), "ana")
    team.wait_for_steps_from("ana", seen_by=["ben"])
    next(one for one in lab.children("ana") if "p2pd" in one.name()).kill()
    lab.wait(lambda: lab.output("ana").count("Restarting the exchange of weights") > 1, "ana")
    team.wait_for_steps_from("ana", seen_by=["ben"])

    with team.asleep("ben"):
        lab.wait(lambda: team.peer_id("ben") not in team.status("ana")["present"], "ana")
        team.wait_for_steps_from("ana", seen_by=["seed"], least=1)
    team.wait_for_steps_from("ana", "ben", seen_by=["ana", "ben"])

    children = lab.children("ben")
    lab.processes["ben"].send_signal(signal.SIGKILL)
    lab.wait(lambda: all(map(is_gone, children)))


def test_another_model_and_a_refusal_share_only_text(team, lab, tiny_model):
    team.join("ana")
    team.join("other", "--model", tiny_model("gpt2"))
    team.join("wary", "--no-share-weights")

    lab.wait(
        lambda: any(team.peer_id("wary") in line["origins"] for line in lab.metrics("ana")), "ana", "wary"
    )
    lab.wait(lambda: any(team.peer_id("ana") in line["origins"] for line in lab.metrics("other")), "other")

    assert "this node shares only text" in lab.output("other")
    assert set(team.status("ana")["present"]) == {team.peer_id("ana"), team.peer_id("seed")}
    for name in ("other", "wary"):
        assert team.status(name) is None and not team.files(name).state_file.exists()


def test_a_home_with_its_own_training_and_flags_that_do_not_fit_are_refused(team, pupil, tmp_path):
    swarmnode.join(home=tmp_path / "used", model=pupil, tasks=PUPIL_TASKS, rounds=1, threads=1)
    for home, flags, cause in (
        ("used", [], "holds training of its own"),
        ("new", [], "This team's model is a folder"),
        ("new", ["--model", pupil, "--lora-rank", 4], "Leave --lora-rank out"),
        ("new", ["--model", pupil, "--tuning", "full"], "Leave --tuning out"),
    ):
        refused = run("join", team.invite, "--home", tmp_path / home, *flags)
        assert refused.returncode == 1 and cause in refused.stderr, refused.stdout + refused.stderr


def test_strangers_and_banned_members_get_no_weights_and_change_none(team, lab, tmp_path):
    team.join("ana", "--eval-every", 5)
    team.join("ben", "--eval-every", 0)
    team.wait_for_steps_from("ana", "ben", seen_by=["seed"])
    lab.wait(lambda: team.files("seed").best(), "ana")
    address = lab.status("seed")["addresses"][0]
    guessed = Invite.from_text(team.invite).model_copy(update={"secret": bytes(32)}).to_text()

    def served(name, invite):
        (home := Home(tmp_path / name)).make()
        home.identity()
        lab.script(f"as-{name}", None, "team_caller", home.key_file, invite, address)
        assert lab.processes[f"as-{name}"].wait(200) == 0, lab.output(f"as-{name}")
        return json.loads(lab.output(f"as-{name}").splitlines()[-1])

    assert served("invited", team.invite) == ["roll call", "best model"]
    assert served("stranger", guessed) == []

    said = succeed("update", "--ban", team.peer_id("ben"), "--home", lab.folder / "seed")
    assert "the invite alone now admits nobody" in said and team.peer_id("ana") in said
    lab.wait(lambda: team.status("ben")["present"] == [team.peer_id("ben")], "ben")
    team.wait_for_steps_from("ana", seen_by=["seed"], least=1)
    given, taken = team.steps("ben", seen_by="seed"), team.steps("ana", seen_by="ben")
    team.wait_for_steps_from("ben", seen_by=["ben"])
    team.wait_for_steps_from("ana", seen_by=["seed"], least=1)
    assert (team.steps("ben", seen_by="seed"), team.steps("ana", seen_by="ben")) == (given, taken)
    team.stop("ben")
    assert served("ben", team.invite) == served("ben-with-a-new-key", team.invite) == []


@pytest.mark.namespaces
def test_members_behind_nat_take_part_and_merge_again_after_a_split(lab, pupil):
    lab.public_host("seed")
    team = RealTeam(lab, pupil, "--tasks", PUPIL_TASKS, host="seed")
    for name in ("ana", "ben"):
        lab.host_behind_nat(name)
        team.join(name, host=name)
    team.wait_for_steps_from("ana", "ben", seen_by=["ana", "ben"])

    mend = lab.cut_off("ben")
    lab.wait(lambda: team.status("ben")["present"] == [team.peer_id("ben")], "ben")
    team.wait_for_steps_from("ana", seen_by=["seed"], least=1)
    mend()
    team.wait_for_steps_from("ana", "ben", seen_by=["ana", "ben"])


@pytest.mark.namespaces
def test_a_member_that_is_killed_during_an_exchange_costs_that_exchange_alone(lab, pupil):
    """ben averages a slice here. test_averager.py has the death of a member that only sends."""
    for name in ("seed", "ben"):
        lab.public_host(name)
    team = RealTeam(lab, pupil, "--tasks", PUPIL_TASKS, host="seed")
    team.join("ana", "--eval-every", 0, "--listen", "/ip4/0.0.0.0/tcp/0", host="seed")
    team.join("ben", "--eval-every", 0, "--max-bandwidth", "10KB", host="ben")  # so exchanges are far apart
    team.wait_for_steps_from("ana", "ben", seen_by=["ana"])
    lab.limit("ben", megabits=0.2)  # and each takes seconds

    processes = team.processes("ben")
    team.wait_for_an_exchange_to_begin("ben")
    lab.cut_off("ben")  # or the system would still send what the processes had written
    before = team.status("ana")
    for process in processes:
        process.kill()

    lab.wait(lambda: team.peer_id("ben") not in team.status("ana")["present"], "ana")
    team.wait_for_steps_from("ana", seen_by=["seed"], least=1)
    after = team.status("ana")
    assert after["exchanges_failed"] == before["exchanges_failed"] + 1
    assert after["steps"][team.peer_id("ben")] == before["steps"][team.peer_id("ben")]
