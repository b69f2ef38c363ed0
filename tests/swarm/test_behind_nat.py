"""Members behind NAT, in network namespaces. tests/benchmarks/nat.py runs the same at full size."""

import pytest

from swarmnode.protocol.address import is_public
from tests.support import nats

pytestmark = pytest.mark.namespaces


def test_members_behind_separate_nats_trade_a_task_file_and_an_adapter(lab):
    (task_file, _), (adapter, _) = nats.trade_files(lab, 5 * 10**6, 2 * 2**20)
    assert task_file > 2**21 and adapter == 2**21


def test_exchange_through_a_relay_resumes_when_it_restarts(lab):
    nats.restart_the_relay(lab, nats.start_seed(lab), outage=0)


def test_more_members_behind_one_address_than_libp2p_would_relay_all_give_and_get(lab):
    records = nats.start_crowd(lab, nats.start_seed(lab), 10, 1)
    lab.wait(lambda: nats.taking_part(records()) == 10, "crowd0", "seed")


def test_a_hole_is_punched_once_four_public_members_have_seen_both_ends(lab):
    relays = [nats.start_seed(lab)]
    for name in ("one", "two", "three"):
        lab.public_host(name)
        lab.light_node(name, "starter", name, seconds=5, relay_service=True)
    relays += [nats.address_of(lab, name, is_public) for name in ("one", "two", "three")]
    nats.echo_a_frame(lab, ",".join(relays), keeps_ports=True)
    nats.printed(lab, "caller", "(Direct)")
