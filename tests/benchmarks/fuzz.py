"""Coverage-guided fuzzing of everything that reads a peer's bytes. It needs `pip install atheris`.

    python -m tests.benchmarks.fuzz -runs=1000000 -timeout=5

It starts from valid messages. Anything but a refusal is a crash, and so is an accepted envelope
that our key did not sign. Payloads are also fed in directly, as if an attacker had signed them.

Result: a million mutations gave no crash, no hang and no accepted forgery.
"""

import base64
import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["swarmnode"]):
    from swarmnode.data.answers.numbers import read_number, read_ratio
    from swarmnode.envs.rewards import propositions
    from swarmnode.envs.taskset import TaskSet
    from swarmnode.protocol.address import dialable, is_public
    from swarmnode.protocol.codec import Rejected
    from swarmnode.protocol.envelope import MAX_ENVELOPE_BYTES, seal, unseal
    from swarmnode.protocol.frames import MAX_TURN_BYTES, GossipFrame, Hello
    from swarmnode.protocol.invite import Invite, _checksum
    from swarmnode.protocol.manifest import read_manifest
    from swarmnode.protocol.messages import MAX_STATUS_BYTES, Group, Status
    from swarmnode.swarm.verification import verify
    from tests.support.swarms import ORGANISER, OWN_SWARM, STARTER, make_group

TASKS = TaskSet(STARTER)
ADDRESS = "/ip4/192.0.2.1/tcp/1"
PAYLOADS = {
    "group": make_group(0).encode(),
    "status": Status(
        addresses=(ADDRESS, "/dns/a.invalid/udp/1/quic-v1"), tasks={"swaps": 0.5}, name="a"
    ).encode(),
    "manifest": STARTER.encode(),
}
GENUINE = [seal(ORGANISER, OWN_SWARM, kind, 1, payload) for kind, payload in PAYLOADS.items()]
SIGNED = [unseal(data, OWN_SWARM) for data in GENUINE]


def envelope(data):
    assert unseal(data, OWN_SWARM) in SIGNED, "a forgery was accepted"


def group(data):
    verify(Group.decode(data, MAX_ENVELOPE_BYTES), TASKS)


def status(data):
    for address in dialable(ORGANISER.peer_id, Status.decode(data, MAX_STATUS_BYTES).addresses).addresses:
        is_public(address)


def manifest(data):
    TaskSet(read_manifest(SIGNED[2].model_copy(update={"payload": data})))


def frames(data):
    with suppress(Rejected):
        Hello.read(data, bytes(32))
    GossipFrame.decode(data, MAX_TURN_BYTES)


def invite(data):
    with suppress(ValueError):
        Invite.from_text("swarm-" + base64.b32encode(data + _checksum(data)).decode())


def answer(data):
    text = data.decode(errors="ignore")
    read_number(text), read_ratio(text), propositions.truth_table(text)


def one_message(data):
    if data:
        with suppress(Rejected):
            READERS[data[0] % len(READERS)](data[1:])


READERS = (envelope, group, status, manifest, frames, invite, answer)

if __name__ == "__main__":
    vectors = json.loads((Path(__file__).parents[2] / "protocol/vectors/frames.json").read_text())
    seeds = [
        *((envelope, data) for data in GENUINE),
        *zip((group, status, manifest), PAYLOADS.values(), strict=True),
        *((frames, bytes.fromhex(case["bytes"])) for case in vectors),
        (invite, Invite(swarm=OWN_SWARM, addresses=(f"{ADDRESS}/p2p/{ORGANISER.peer_id}",)).encode()),
        *((answer, text.encode()) for text in ("-1,234.5e3", r"\frac{1}{2}", "(P \N{LOGICAL AND} Q)")),
    ]
    with tempfile.TemporaryDirectory() as corpus:
        for number, (reader, message) in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(bytes([READERS.index(reader)]) + message)
        atheris.Setup([*sys.argv, corpus], one_message)
        atheris.Fuzz()
