"""The supervised network process, with real daemons on loopback."""

import socket
from contextlib import ExitStack

import psutil
import pytest

from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.invite import Invite
from swarmnode.storage.home import Home
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.types import Intake
from tests.support.processes import is_gone, wait_for
from tests.support.swarms import OWN_SWARM, STARTER, own_group, signed_manifest


@pytest.fixture
def connect(tmp_path):
    with ExitStack() as stack:

        def start(name, invite="starter", earlier=(), **settings):
            home = Home(tmp_path / name)
            home.path.mkdir(exist_ok=True)
            home.identity()
            defaults = {"home": home.path, "listen": "/ip4/127.0.0.1/tcp/0", "local_discovery": False}
            return stack.enter_context(
                NetworkProcess(
                    Settings(invite=invite, **defaults | settings), "train", True, Intake(12), earlier
                )
            )

        yield start


def network_processes():
    """Other tests may have left a task's worker waiting in this process."""
    running = [child for child in psutil.Process().children() if not is_gone(child)]
    (worker,) = [child for child in running if "swarmnode.swarm.process.worker" in child.cmdline()]
    return worker, *worker.children()


def delivers(giver, taker, number, manifest=STARTER):
    group = own_group(number, manifest)
    giver.share([group])
    ((arrived, _),) = wait_for(lambda: taker.take(Intake(1), Dice(), TaskSet(manifest)).groups)
    return arrived.question == group.question


@pytest.mark.slow
def test_one_known_peer_leads_to_the_rest_and_they_are_remembered(connect):
    first = connect("first")
    second = connect("second", peer=first.addresses)
    third = connect("third", peer=second.addresses)
    wait_for(lambda: first.peers == second.peers == third.peers == 2)
    assert delivers(third, first, 0) and delivers(first, third, 1)

    third.__exit__()
    again = connect("third", earlier=third.addresses)
    assert again.addresses == third.addresses
    assert delivers(first, again, 2)
    assert (again.received, again.rejected) == (1, {})  # what it had before the restart does not come again


@pytest.mark.slow
def test_nodes_of_one_user_find_each_other_unless_told_not_to(connect):
    hermit = connect("hermit")
    other_swarm = connect("other", "starter-reasoning", local_discovery=True)
    one, two = connect("one", local_discovery=True), connect("two", local_discovery=True)
    assert delivers(one, two, 0)
    wait_for(lambda: one.peers == two.peers == 1)
    assert hermit.peers == other_swarm.peers == 0


@pytest.mark.parametrize("victim", ["worker", "daemon"])
@pytest.mark.slow
def test_a_killed_network_comes_back_and_leaves_no_orphan(connect, caplog, victim):
    one = connect("one")
    worker, daemon = network_processes()
    two = connect("two", peer=one.addresses)
    assert delivers(one, two, 0)
    {"worker": worker, "daemon": daemon}[victim].kill()
    wait_for(lambda: is_gone(worker) and is_gone(daemon) and "Restarting the network" in caplog.text)
    assert delivers(one, two, 1) and delivers(two, one, 2)


def test_a_lone_node_contacts_nobody_and_loads_no_torch(connect):
    network = connect("alone")
    worker, daemon = network_processes()
    assert not [mapped.path for mapped in worker.memory_maps() if "torch" in mapped.path]
    assert [link.status for link in worker.net_connections() + daemon.net_connections()] == ["LISTEN"]
    assert not [word for word in daemon.cmdline() if word == "-b" or word.startswith("-bootstrap")]
    assert network.peers == 0


@pytest.mark.slow
def test_a_port_in_use_is_an_error_but_a_remembered_one_is_given_up(connect):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"/ip4/127.0.0.1/tcp/{taken.getsockname()[1]}"
        with pytest.raises(SwarmnodeError, match=r"Cannot listen on .* address already in use"):
            connect("one", listen=address)
        assert not connect("two", earlier=[f"{address}/p2p/x"]).addresses[0].startswith(f"{address}/")


@pytest.mark.slow
def test_an_invite_is_enough_to_get_the_manifest(connect, tmp_path):
    invite = Invite(swarm=OWN_SWARM, secret=bytes(32))
    SwarmFiles(Home(tmp_path / "host"), invite.to_text()).save_manifest(signed_manifest(1, name="club"))
    host = connect("host", invite.to_text())
    text = invite.model_copy(update={"addresses": tuple(host.addresses)}).to_text()
    guest = connect("guest", text)
    assert delivers(host, guest, 0, STARTER.model_copy(update={"name": "club"}))
    assert SwarmFiles(Home(tmp_path / "guest"), text).manifest().name == "club"
