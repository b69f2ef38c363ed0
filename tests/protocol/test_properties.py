from contextlib import suppress

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.address import dialable, parse_peer
from swarmnode.protocol.codec import Rejected
from swarmnode.protocol.envelope import GROUP, MAX_ENVELOPE_BYTES, seal, unseal
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import Manifest, read_manifest
from swarmnode.protocol.replay import MAX_ORIGINS, WINDOW, ReplayWindow
from tests.support.swarms import ORGANISER, OWN_SWARM, STARTER, SWARM, make_group, signed_manifest

SEALED = seal(ORGANISER, SWARM, GROUP, 5, make_group(0).encode())
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def test_no_flipped_bit_passes():
    for place in range(8 * len(SEALED)):
        damaged = bytearray(SEALED)
        damaged[place // 8] ^= 1 << place % 8
        with pytest.raises(Rejected):
            unseal(bytes(damaged), SWARM)


@given(st.sampled_from(sorted(msgpack.unpackb(SEALED))), ANYTHING)
def test_a_replaced_field_is_refused_or_changes_nothing(field, value):
    with suppress(Rejected):
        assert unseal(msgpack.packb(msgpack.unpackb(SEALED) | {field: value}), SWARM) == unseal(SEALED, SWARM)


@given(st.binary() | st.integers(0, 50_000).map(lambda depth: b"\x91" * depth + b"\0"))
def test_junk_and_deep_nesting_are_refused(data):
    with pytest.raises(Rejected):
        unseal(data, SWARM)


def test_an_oversized_envelope_is_refused_though_well_signed():
    with pytest.raises(Rejected, match="oversized"):
        unseal(seal(ORGANISER, SWARM, GROUP, 1, bytes(MAX_ENVELOPE_BYTES)), SWARM)


@given(st.lists(st.integers(0, 3 * WINDOW) | st.just(2**63 - 1), max_size=30), st.integers(0, 3 * WINDOW))
def test_the_replay_window_matches_a_plain_set(added, other):
    window = ReplayWindow()
    for sequence in added:
        window.add(b"a", sequence)
    for probe in [other, *added, *(sequence + 1 for sequence in added)]:
        too_old = bool(added) and probe <= max(added) - WINDOW
        assert window.has_seen(b"a", probe) == (probe in added or too_old)
        assert not window.has_seen(b"b", probe)


def test_the_replay_window_is_bounded_and_survives_a_restart():
    window = ReplayWindow()
    for origin in range(MAX_ORIGINS + 5):
        window.add(origin.to_bytes(4), 9)
    assert len(window.highest()) == MAX_ORIGINS
    restarted, last = ReplayWindow(window.highest()), (MAX_ORIGINS + 4).to_bytes(4)
    assert [restarted.has_seen(last, sequence) for sequence in (8, 9, 10)] == [True, True, False]


@pytest.mark.parametrize(
    "address", ["/ip4/192.0.2.1/tcp/1", "/ip6/::1/udp/9/quic-v1", "/dns4/seed.example/tcp/4001"]
)
def test_addresses(address):
    assert parse_peer(f"{address}/p2p/{ORGANISER.peer_id}").addresses == (address,)


def test_a_stranger_cannot_make_us_dial_odd_addresses():
    odd = ("/unix/tmp/x", "/ip4/1.2.3/tcp/1", "/ip4/192.0.2.1/tcp/70000", "/dnsaddr/x.example", "/")
    assert dialable(ORGANISER.peer_id, (*odd, "/ip4/192.0.2.1/tcp/1")).addresses == ("/ip4/192.0.2.1/tcp/1",)


@given(st.data())
def test_a_mutated_manifest_or_invite_is_read_whole_or_refused(data):
    signed = unseal(signed_manifest(1), OWN_SWARM)
    payload = bytearray(signed.payload)
    payload[data.draw(st.integers(0, len(payload) - 1))] ^= data.draw(st.integers(1, 255))
    with suppress(Rejected):
        manifest = read_manifest(signed.model_copy(update={"payload": bytes(payload)}))
        assert manifest.salt == STARTER.salt and Manifest.decode(manifest.encode(), 10**6) == manifest

    invite = Invite(swarm=OWN_SWARM, secret=bytes(32))
    text = invite.to_text()
    place = data.draw(st.integers(0, len(text) - 1))
    with suppress(ValueError):
        assert Invite.from_text(text[:place] + data.draw(st.text(max_size=2)) + text[place + 1 :]) == invite


@given(st.text(max_size=30), st.sampled_from(["short", "bare", "reasoning"]), st.integers(0, 9))
def test_text_beside_an_answer_earns_nothing_where_the_format_has_no_room_for_it(extra, style, number):
    tasks = TaskSet(STARTER.model_copy(update={"answer_format": style}))
    (question,) = tasks.draw(Dice(number), 1)
    right = tasks.format.write(question.answer)
    assert (tasks.score(question, right, True), tasks.score(question, right, False)) == (1, 0)
    # Within the answer's own line, the checks forgive markup and units. tests/envs/rewards covers that.
    end_of_answer = "\n" if tasks.format.is_one_line else ""
    assert not extra.strip(" \t\r\n") or tasks.score(question, right + end_of_answer + extra, True) == 0
