"""Real processes behind NAT, on other hosts and address families, and through failures."""

import json
import socket
import sys

import pytest

from swarmnode.config.settings import Settings
from swarmnode.net.interfaces import can_listen
from swarmnode.protocol.invite import Invite
from swarmnode.swarm.reachability import for_an_invite, host_options
from tests.support.lab import LOOPBACK, ROOT
from tests.support.models import PUPIL_TASKS
from tests.support.processes import COMMAND

A, B = (
    "12D3KooWDeRMirnTpHZR3kTkVCaBsoAUjwS2kE6fku9Q8QMi6aac",
    "12D3KooWQqeGY4o1UTgRaQXXHr65c897SkBvzcfsuJzZCaMVfJLT",
)


@pytest.mark.namespaces
def test_two_models_behind_separate_nats_train_on_each_others_groups(lab, pupil):
    lab.public_host("seed")
    invite = lab.create("seed", "--tasks", PUPIL_TASKS, "--listen", "/ip4/0.0.0.0/tcp/4001", host="seed")
    lab.command("seed", "seed", host="seed")
    for name in "ab":
        lab.host_behind_nat(name)
        lab.command(name, "join", invite, "--model", pupil, "--threads", 1, "--eval-every", 0, host=name)
    lab.exchange("a", "b")
    # Each has the seed for a peer, and then the other too, through the seed's relay.
    lab.wait(lambda: lab.status("a")["peers"] == lab.status("b")["peers"] == 2, "a", "b")
    assert any("p2p-circuit" in address for address in lab.status("a")["addresses"])


@pytest.mark.namespaces
def test_exchange_resumes_after_a_partition_and_training_never_stopped(lab):
    address = f"/ip4/{lab.public_host('a')}/tcp/4001"
    lab.host_behind_nat("b")
    lab.light_node("a", "starter", "a", listen=address)
    lab.light_node("b", "starter", "b", peer=lab.status("a")["addresses"])
    lab.exchange("a", "b")
    mend = lab.cut_off("b-nat")
    lab.wait(lambda: not lab.status("b")["peers"], "a", "b")
    played = len(lab.metrics("b"))
    lab.wait(lambda: len(lab.metrics("b")) > played + 3, "b")
    assert lab.metrics("b")[-1]["groups_external"] == 0
    mend()
    lab.exchange("a", "b")


@pytest.mark.namespaces
def test_nodes_on_one_lan_find_each_other_with_mdns(lab):
    for name in "ab":
        lab.public_host(name)
        lab.light_node(name, "starter", name, transport="libp2p", lan_discovery=True)
    lab.exchange("a", "b")


def test_a_swarm_outlives_its_seed_and_a_node_returns_on_a_new_address(lab):
    invite = lab.create("seed", "--listen", LOOPBACK, "--private")
    lab.light_node("fast", invite, seconds=0.2, clock=3600)
    lab.light_node("slow", invite, seconds=2, clock=-3600)
    lab.wait(lambda: "Waiting for a member" in lab.status("fast")["detail"], "fast")
    lab.command("seed", "seed")
    lab.exchange("fast", "slow")
    # Either may get the manifest first. If one waited for the other's rounds, this would never hold.
    lab.wait(lambda: len(lab.metrics("fast")) > 3 * len(lab.metrics("slow")), "fast", "slow")
    lab.wait(lambda: lab.status("slow")["peers"] == 2, "slow")
    assert not [
        one.path for child in lab.children("seed") for one in child.memory_maps() if "torch" in one.path
    ]

    lab.kill("seed")
    before = lab.status("slow")["addresses"]
    lab.inside(None, *COMMAND, "stop", "--home", lab.folder / "slow")
    lab.light_node("slow", invite, listen="/ip4/127.0.0.2/tcp/0")
    lab.wait(lambda: lab.status("slow")["addresses"] != before, "slow")
    lab.exchange("fast", "slow")


def test_the_two_hosts_share_a_swarm(lab):
    invite = lab.create("seed", "--listen", LOOPBACK)
    lab.command("seed", "seed", "--transport", "libp2p")
    lab.light_node("go", invite)
    lab.light_node("python", invite, transport="libp2p")
    lab.exchange("go", "python")
    lab.wait(lambda: lab.status("go")["peers"] == lab.status("python")["peers"] == 2, "go", "python")
    assert len(lab.children("python")) == 1  # no daemon


@pytest.mark.parametrize("family", ["ip6", "dns4"])
def test_ipv6_and_announced_names(lab, family):
    if family == "ip6" and not can_listen("/ip6/::1/tcp/0"):
        pytest.skip("this machine has no IPv6")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    named = {"listen": f"/ip4/127.0.0.1/tcp/{port}", "announce": f"/dns4/localhost/tcp/{port}"}
    lab.light_node("a", "starter", **named if family == "dns4" else {"listen": "/ip6/::1/tcp/0"})
    (address,) = lab.status("a")["addresses"]
    assert address.startswith(f"/{family}/")
    lab.light_node("b", "starter", peer=address)
    lab.exchange("a", "b")


@pytest.mark.namespaces
def test_on_a_full_disk_training_goes_on_and_the_earlier_checkpoint_is_used(tmp_path, lab):
    settings = {
        "home": str(tmp_path / "disk/home"),
        "invite": "starter",
        "listen": LOOPBACK,
        "checkpoint_seconds": 0,
    }
    (tmp_path / "disk").mkdir()
    script = f"""
        ip link set lo up && mount -t tmpfs -o size=1m tmpfs disk && export PYTHONPATH=$PYTHONPATH:$2
        node() {{ {sys.executable} -m tests.support.light_node 0.1 "$1" 2>&1; }}
        node '{json.dumps(settings | {"rounds": 3})}'
        (sleep 1; until grep -q '"round": 5' disk/home/status.json; do sleep 0.05; done
            cat /dev/zero > disk/junk) &
        node '{json.dumps(settings | {"rounds": 40})}'
        rm disk/junk; echo MENDED; ls disk/home/checkpoints
        node '{json.dumps(settings | {"rounds": 42})}'
        cp disk/home/metrics.jsonl .
    """
    output = lab.inside(None, "unshare", "-mn", "sh", "-c", f"cd $1\n{script}", "sh", tmp_path, ROOT)
    full, _, mended = output.partition("MENDED")
    assert (
        "No space left on device. Earlier checkpoints are whole. Make room on the disk. Training goes on."
        in full
    )
    assert "Could not save round 40" in full and "damaged" not in mended and "round-000000" in mended
    assert [line["round"] for line in lab.metrics(".")] == list(range(1, 43))


def test_an_invite_prefers_public_addresses_and_many_members():
    own = [f"/ip4/{host}/tcp/1/p2p/{A}" for host in ("127.0.0.1", *(f"10.0.0.{n}" for n in range(1, 9)))]
    others = [f"/ip4/10.0.1.1/tcp/1/p2p/{B}", f"/dns4/seed.example.org/tcp/1/p2p/{B}"]
    chosen = for_an_invite(own, [*others, f"/dns4/seed.example.org/tcp/1/p2p/{B}/p2p-circuit/p2p/{A}"])
    assert chosen[0] == others[1] and set(chosen) == {*others, *own[1:5]}


def test_only_a_node_with_no_way_in_asks_for_relays_and_none_asks_its_router_unbidden():
    public, private = f"/dns4/seed.example.org/tcp/1/p2p/{A}", f"/ip4/10.0.0.1/tcp/1/p2p/{B}"

    def options(**settings):
        invite = Invite(swarm=bytes(32), addresses=(private, public)).to_text()
        return host_options(Settings(invite=invite, listen=LOOPBACK, **settings), "train", [])

    assert options().relays == [public] and not options().upnp
    assert options(announce="/dns4/me.example.org/tcp/1").relays == options(upnp=True).relays == []
    assert options(relay=private).relays == [private]


def test_a_node_relays_only_if_asked_and_py_libp2p_cannot_be_asked():
    def relays(role, **settings):
        return host_options(Settings(invite="starter", listen=LOOPBACK, **settings), role, []).is_relay

    assert relays("train", relay_service=True) and not relays("train")
    with pytest.raises(ValueError, match="py-libp2p does not relay"):
        relays("train", relay_service=True, transport="libp2p")
