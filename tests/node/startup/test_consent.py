"""What a user allows in one swarm is not given to the next, and secrets stay out of sight."""

import json

import psutil
import pytest

import swarmnode
from swarmnode.cli.restart import without_secrets
from swarmnode.config.settings import Settings
from swarmnode.envs.rewards.judge import chosen_judge
from swarmnode.errors import SwarmnodeError
from swarmnode.node.startup.remembered import recall
from swarmnode.protocol.address import is_loopback
from swarmnode.protocol.invite import Invite
from swarmnode.storage.home import Home
from swarmnode.storage.saved_config import Membership
from swarmnode.swarm.reachability import host_options
from tests.dashboard.folders import ME
from tests.support.contributors import Doubler, contribute, write_quiz
from tests.support.lab import LOOPBACK, ROOT
from tests.support.processes import succeed
from tests.support.servers import says, scripted_server

CLUB = Invite(swarm=bytes([1]) * 32, secret=bytes([2]) * 32)
PEER = f"/ip4/192.0.2.1/tcp/1/p2p/{ME}"  # only ever parsed
GRANTS = {"publish": True, "archive": True, "name": "ada", "trust": [ME], "guards": "off", "recipe": "sapo"}
GRANTS |= {"relay": [PEER], "relay_service": True, "upnp": True, "tasks": ["swaps"], "max_new_tokens": 9}
GRANTS |= {"log_to": ["wandb"]}
LIMITS = {"hours": ["22:00-07:00"], "max_disk": 10**9, "local_discovery": False, "learning_rate": 0.5}


@pytest.fixture
def url():
    with Doubler().serving() as (address, _):
        yield address


@pytest.mark.parametrize("command", ["join", "seed"])
@pytest.mark.parametrize("move", ["none", "a newer invite", "by invite", "by another command"])
def test_grants_hold_in_their_own_swarm_and_limits_in_any(tmp_path, command, move):
    (home := Home(tmp_path)).make()
    home.save_membership(Membership(CLUB.to_text()))
    settings, saved_flags = recall(command, {"home": tmp_path} | GRANTS | LIMITS, None)
    saved_flags.save(settings)
    if move == "by another command":
        home.save_membership(Membership("starter"))
    invite = {
        "by invite": "starter",
        "a newer invite": CLUB.model_copy(update={"addresses": (PEER,)}).to_text(),
    }
    resumed, _ = recall(command, {"home": tmp_path, "invite": invite.get(move)}, None)
    grants = GRANTS.keys() - ({"tasks"} if command == "seed" else set())
    expected = Settings(**LIMITS | (GRANTS if move in ("none", "a newer invite") else {}))
    assert resumed.model_dump(include={*grants, *LIMITS}) == expected.model_dump(include={*grants, *LIMITS})


@pytest.mark.slow
def test_another_task_file_is_another_swarm(tmp_path, url, told):
    home = tmp_path / "home"
    contribute(home, url, 1, tasks=write_quiz(tmp_path / "a.jsonl", range(40)), name="ada", archive=True)
    assert contribute(home, url, 2, tasks=str(tmp_path / "a.jsonl"))["name"] == "ada"
    assert contribute(home, url, 3, tasks=write_quiz(tmp_path / "b.jsonl", range(50)))["name"] != "ada"
    assert len(list(home.glob("swarms/*/archive.sqlite"))) == 1
    assert "do not hold in this one: --archive --name ada" in told.text
    with pytest.raises(SwarmnodeError, match=r"was given the server .* for another swarm"):
        swarmnode.join("starter", home=home, rounds=4)


@pytest.mark.slow
def test_a_judge_is_announced_and_is_forgotten_on_a_reset_or_a_move(tmp_path, url, told):
    home, rubric = Home(tmp_path / "home"), ROOT / "examples/tasks/rubric.txt"
    with scripted_server(says("Score: 7")) as (judge, _):
        judged = {"judge": judge, "judge_model": "j", "local": 1}
        contribute(
            home.path, url, 1, tasks=write_quiz(tmp_path / "a.jsonl", range(40)), rubric=rubric, **judged
        )
        contribute(home.path, url, 2, local=1)
        assert f"the judge at {judge} scores" in told.text
        assert f"--judge {judge}" in succeed("settings", "--home", home.path)
        for forgetting in (["--reset"], ["--forget", "judge"]):
            succeed("settings", "--home", home.path, *forgetting)
            assert chosen_judge(home.store) is None
            contribute(home.path, url, 2, **judged)
        assert chosen_judge(home.store)
        contribute(home.path, url, 2, "starter")
    assert chosen_judge(home.store) is None


def test_another_organiser_cannot_run_code_that_was_supplied_for_an_earlier_swarm(lab, url):
    tasks = f"{ROOT / 'examples/tasks/between.py'},arithmetic"
    contribute(home := lab.folder / "home", url, 1, tasks=tasks, local=1)
    assert list(home.glob("tasks/python-*"))
    invite = lab.create("boss", "--tasks", tasks, "--listen", LOOPBACK)
    contribute(home, url, 0, "starter")
    assert not list(home.glob("tasks/python-*"))
    lab.command("boss", "seed")
    contribute(home, url, 0, invite, tasks=tasks.partition(",")[0])
    assert list(home.glob("tasks/python-*"))


def test_a_status_record_names_no_task_of_an_earlier_swarm(lab, url):
    home = Home(lab.folder / "home")
    contribute(home.path, url, 1, tasks=write_quiz(lab.folder / "salaries.jsonl", range(40)))
    assert "salaries" in home.swarm_file.read_text()
    assert "salaries" in contribute(home.path, url, 2, "starter")["solved"]
    (signed,) = json.loads(home.swarm_file.read_text())["nodes"]  # its own last record, as peers get it
    assert signed["round"] == 2 and signed["tasks"] and "salaries" not in json.dumps(signed)


def test_a_lone_node_on_its_own_file_listens_only_on_loopback(tmp_path, url, monkeypatch):
    contribute(home := tmp_path / "home", url, 0, tasks=write_quiz(tmp_path / "a.jsonl", range(40)))
    monkeypatch.setattr(
        "swarmnode.swarm.reachability.settle_ports", lambda listen, _: listen or ["/ip4/0.0.0.0/tcp/0"]
    )

    def is_local(role="train", invite=Home(home).membership().invite, **flags):  # noqa: B008
        return all(
            map(is_loopback, host_options(Settings(home=home, invite=invite, **flags), role, []).listen)
        )

    assert is_local() and is_local(peer=f"/ip4/127.0.0.1/tcp/1/p2p/{ME}")
    assert not any([is_local(peer=PEER), is_local("seed"), is_local(invite="starter"), is_local(upnp=True)])


def test_an_invite_leaves_the_process_list(lab):
    invite = lab.create("boss", "--private", "--listen", LOOPBACK)
    lab.command("boss", "seed")
    lab.command("member", "seed", invite)
    lab.wait(lambda: lab.status("member")["swarm"] == "lab", "member")
    for process in (psutil.Process(lab.processes["member"].pid), *lab.children("member")):
        assert invite[10:] not in " ".join(process.cmdline())
    assert all(invite[10:] not in str(child.environ()) for child in lab.children("member"))


def test_every_way_to_give_a_secret_is_hidden():
    invite = CLUB.to_text()
    given = [
        invite.upper(),
        f"--invite={invite}",
        "--endpoint-key",
        "k1",
        "--endpoint-key=k2",
        "swarm-data.csv",
    ]
    assert without_secrets(given) == [
        "(hidden)",
        "--invite=(hidden)",
        "--endpoint-key",
        "(hidden)",
        "(hidden)",
        given[-1],
    ]
