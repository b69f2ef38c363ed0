"""The code against the frozen files in protocol/. A failure here is a break of the wire format."""

import hashlib
import json
import re
import subprocess
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import jsonschema
import msgpack
import pytest
from pydantic.json_schema import models_json_schema

from swarmnode.data.answers.final_answers import final_answer
from swarmnode.envs.catalog import BUILT_IN
from swarmnode.envs.code.generated import CODE_TASKS
from swarmnode.envs.multi_turn.games import GAMES
from swarmnode.envs.rewards.checks import Check
from swarmnode.envs.rewards.formats import ANSWER_FORMATS
from swarmnode.envs.starter import BUILTIN_SWARMS, STARTER_TASKS
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol import codec, envelope, frames, invite, manifest, messages, replay
from swarmnode.protocol.adapter import AdapterCard
from swarmnode.protocol.archive import ArchivePage, ArchiveQuery
from swarmnode.protocol.codec import Reason, Rejected
from swarmnode.protocol.envelope import Envelope, seal, signed_bytes, unseal
from swarmnode.protocol.frames import GossipFrame, Hello
from swarmnode.protocol.identity import Identity
from swarmnode.protocol.invite import Invite
from swarmnode.protocol.manifest import Manifest
from swarmnode.protocol.messages import Group, Status, Success
from swarmnode.protocol.team import ExchangePlan, Greeting
from swarmnode.swarm.verification import verify
from tests.support.environments import replies

FOLDER = Path(__file__).parents[2] / "protocol"
SCHEMA = json.loads((FOLDER / "schema.json").read_text())
GENERATED = STARTER_TASKS | CODE_TASKS | GAMES


def vectors(name):
    def restore_bytes(entry):
        return bytes.fromhex(entry["hex"]) if entry.keys() == {"hex"} else entry

    return json.loads((FOLDER / "vectors" / f"{name}.json").read_text(), object_hook=restore_bytes)


ENVELOPES, IDENTITIES, INVITES = vectors("envelopes"), vectors("identities"), vectors("invites")
SWARM = bytes.fromhex(ENVELOPES["swarm"])


def read_payload(data):
    opened = unseal(data, SWARM)
    if opened.kind == "manifest":
        return manifest.read_manifest(opened)
    return {"group": Group, "status": Status}[opened.kind].decode(opened.payload, 10**6)


def assert_fits_schema(kind, fields):
    as_json = json.loads(json.dumps(fields, default=lambda data: data.decode("latin-1")))
    jsonschema.validate(as_json, SCHEMA | {"$ref": f"#/$defs/{kind}"})


def test_the_code_has_the_published_schema():
    def without_prose(node):
        if isinstance(node, dict):
            return {key: without_prose(v) for key, v in node.items() if key not in ("title", "description")}
        return [without_prose(item) for item in node] if isinstance(node, list) else node

    kinds = (Envelope, Group, Success, Status, Manifest, Invite, Hello, GossipFrame)
    kinds += (ArchiveQuery, ArchivePage, AdapterCard, Greeting, ExchangePlan)
    generated = models_json_schema([(kind, "validation") for kind in kinds])[1]
    assert without_prose(generated["$defs"]) == SCHEMA["$defs"]


def test_the_specification_states_every_reason_and_limit():
    text = (FOLDER / "README.md").read_text()
    assert [reason for reason in Reason if f"`{reason}`" not in text] == []
    limits = {
        "Envelope": envelope.MAX_ENVELOPE_BYTES,
        "Status payload": messages.MAX_STATUS_BYTES,
        "Manifest payload": manifest.MAX_MANIFEST_BYTES,
        "Invite body": invite.MAX_INVITE_BYTES,
        "Hello frame": frames.MAX_HELLO_BYTES,
        "GossipFrame": frames.MAX_TURN_BYTES,
        "Any array or map": codec.MAX_CONTAINER_ITEMS,
        "Offers in a turn": frames.MAX_OFFERS,
        "Wants or envelopes in a turn": frames.MAX_WANTS,
        "Calls from one peer": frames.MAX_CALLS_PER_SECOND,
        "A task file": manifest.MAX_TASK_FILE_BYTES,
        "Replay window": replay.WINDOW,
    }
    assert [name for name, limit in limits.items() if f"| {name} | {limit:,} " not in text] == []


@pytest.mark.parametrize("key", IDENTITIES["keys"])
def test_identities(key):
    identity = Identity(bytes.fromhex(key["seed"]))
    assert (identity.public_key.hex(), identity.peer_id) == (key["public_key"], key["peer_id"])
    assert identity.to_key_file().hex() == key["key_file"]
    assert Identity.from_key_file(bytes.fromhex(key["key_file"])).peer_id == key["peer_id"]


def test_values_derived_from_a_swarm():
    swarm, proof = IDENTITIES["swarm"], IDENTITIES["swarm"]["proof"]
    secret = bytes.fromhex(swarm["secret"])
    assert manifest.swarm_id(bytes.fromhex(swarm["organiser"]), bytes.fromhex(swarm["salt"])) == SWARM
    assert frames.rendezvous_key(SWARM, None).hex() == swarm["rendezvous_open"]
    assert frames.rendezvous_key(SWARM, secret).hex() == swarm["rendezvous_private"]
    assert frames.membership_proof(secret, SWARM, proof["sender"], proof["receiver"]).hex() == proof["value"]
    assert frames.membership_proof(None, SWARM, proof["sender"], proof["receiver"]).hex() == proof["open"]
    unlisted = IDENTITIES["unlisted"]
    assert manifest.unlisted_swarm_id(payload := bytes.fromhex(unlisted["manifest"])).hex() == unlisted["id"]
    assert manifest.unlisted_swarm_secret(payload).hex() == unlisted["secret"]


@pytest.mark.parametrize("name", BUILTIN_SWARMS)
def test_builtin_swarms(name):
    frozen = IDENTITIES["builtin_swarms"][name]
    assert manifest.builtin_swarm_id(name).hex() == frozen["id"]
    assert msgpack.unpackb(BUILTIN_SWARMS[name].encode()) == frozen["manifest"]


@pytest.mark.parametrize("case", ENVELOPES["valid"], ids=lambda case: case["name"])
def test_valid_envelopes(case):
    data, payload = bytes.fromhex(case["envelope"]), msgpack.packb(case["payload"])
    assert seal(Identity(bytes.fromhex(case["seed"])), SWARM, case["kind"], case["sequence"], payload) == data
    assert signed_bytes(SWARM, unseal(data, SWARM).id, payload).hex() == case["signed_bytes"]
    known = {key: value for key, value in case["payload"].items() if key != "later"}
    assert read_payload(data).encode() == msgpack.packb(known)
    assert_fits_schema("Envelope", msgpack.unpackb(data))
    assert_fits_schema(case["kind"].title(), case["payload"])


@pytest.mark.parametrize("case", ENVELOPES["invalid"], ids=lambda case: case["name"])
def test_invalid_envelopes(case):
    with pytest.raises(Rejected, match=case["reason"]):
        read_payload(bytes.fromhex(case["envelope"]))


@pytest.mark.parametrize("case", INVITES["valid"])
def test_valid_invites(case):
    read = Invite.from_text(case["text"])
    assert (msgpack.unpackb(read.encode()), read.to_text()) == (case["fields"], case["text"])
    assert Invite.from_text(f"  {case['text'][:30].upper()}\r\n{case['text'][30:]}\n") == read


@pytest.mark.parametrize("case", INVITES["invalid"], ids=lambda case: case["name"])
def test_invalid_invites(case):
    with pytest.raises(ValueError, match="newer release" if case["name"] == "later version" else "invite"):
        Invite.from_text(case["text"])


@pytest.mark.parametrize("case", vectors("frames"))
def test_frames(case):
    data = bytes.fromhex(case["bytes"])
    assert msgpack.packb(case["fields"]) == data
    kinds = {kind.__name__: kind for kind in (Hello, GossipFrame, ArchiveQuery, ArchivePage, AdapterCard)}
    assert kinds[case["type"]].decode(data, 10**6).encode() == data
    assert_fits_schema(case["type"], case["fields"])


@pytest.mark.parametrize(
    "case", vectors("questions") + vectors("seeds"), ids=lambda case: "{task}-{level}-{seed}".format(**case)
)
def test_questions(case):
    task, level = GENERATED[case["task"]], case["level"]
    made = task.question(level, int(case["seed"]))
    assert (made.version, made.text, made.answer) == (case["version"], case["text"], case["answer"])
    assert (made.hash.hex(), made.held_out) == (case["hash"], case["held_out"])
    if "first_200" in case:
        many = "".join(f"{q.text}\n{q.answer}\n" for q in (task.question(level, s) for s in range(200)))
        assert hashlib.sha256(many.encode()).hexdigest() == case["first_200"]
    if "inputs" in case:
        source = (
            replace(task, rules=BUILT_IN[task.id].sandbox).env(made, ANSWER_FORMATS["short"]).tests.source
        )
        assert re.findall(r"== expected\((.*)\)", source) == list(map(repr, case["inputs"]))
    for turns in case.get("plays", ()):
        game = task.env(made, ANSWER_FORMATS["short"])
        for turn in turns:
            rewards, (reply,), done = game.step(turn["action"])
            assert (reply.content, rewards["answer"], done) == (turn["reply"], turn["reward"], turn["done"])


def test_every_generator_and_level_has_a_vector():
    pinned = {(case["task"], case["level"]) for case in vectors("seeds")}
    assert pinned == {(task.id, level) for task in GENERATED.values() for level in task.levels}


@pytest.mark.parametrize("case", vectors("scoring"), ids=lambda case: "{format}-{text}".format(**case))
def test_scoring(case):
    rules = {"answer_format": case["format"], "thinking": case["thinking"]}
    question = replace(STARTER_TASKS["story"].question(1, 0), answer=case["truth"])
    tasks = TaskSet(BUILTIN_SWARMS["starter"].model_copy(update=rules))
    assert tasks.score(question, case["text"], case["finished"]) == case["reward"]


def test_javascript_rebuilds_the_vectors_from_the_specification():
    ran = subprocess.run(["node", FOLDER / "vectors/check.mjs"], capture_output=True, text=True)
    questions, scores = len(vectors("questions") + vectors("seeds")), len(vectors("scoring"))
    assert ran.stdout == f"{questions} questions and {scores} scores agree\n", ran.stderr


@pytest.mark.parametrize("case", vectors("manifests"))
def test_rules_under_v2(case):
    data = bytes.fromhex(case["bytes"])
    read = Manifest.decode(data, len(data))
    assert msgpack.packb(case["fields"]) == data
    assert msgpack.unpackb(read.encode()) == case["rules"]
    assert_fits_schema("Manifest", case["rules"])
    assert_fits_schema("Manifest", case["fields"])


@pytest.mark.parametrize("case", vectors("answers")["final_answers"], ids=lambda case: case["completion"])
def test_final_answers(case):
    assert final_answer(case["completion"]) == case["answer"]


@pytest.mark.parametrize("case", vectors("answers")["checks"], ids=lambda case: case["truth"])
def test_answer_checks(case):
    tolerance = Fraction(1, 10**6) if case["check"] == "number" else Fraction(0)
    check = Check(case["check"], case["question"], tolerance)
    assert [one for one in case["right"] + case["wrong"] if check.accepts([case["truth"]], one)] == case[
        "right"
    ]


@pytest.mark.parametrize("case", vectors("episodes"), ids=lambda case: case["question"][:40])
def test_episodes(case, sandbox):
    rules, sent = (bytes.fromhex(case[key]) for key in ("manifest", "group"))
    group = verify(Group.decode(sent, len(sent)), TaskSet(Manifest.decode(rules, len(rules)))).group
    assert group.question.text == case["question"]
    assert case["episodes"] == [
        {"turns": [turn.text for turn in one.turns], "observations": replies(one), "reward": one.reward}
        for one in group.episodes
    ]


def test_nil_stands_for_an_absent_field():
    assert (
        GossipFrame.decode(msgpack.packb(dict.fromkeys(("offers", "wants", "envelopes"))), 100)
        == GossipFrame()
    )
    assert Status.decode(msgpack.packb({"addresses": [], "round": None}), 100).round == 0
    hello = {"version": 2, "proof": bytes(32), "room": 1}
    assert Hello.read(msgpack.packb(hello | {"statuses": None}), bytes(32)).statuses is None
    with pytest.raises(Rejected, match="malformed"):
        Hello.read(msgpack.packb(hello | {"room": None}), bytes(32))
