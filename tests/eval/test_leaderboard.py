"""Real nodes publish, stop, catch up and are ranked."""

import hashlib
import json
import subprocess
from contextlib import contextmanager

import peft
import pytest
import torch

import swarmnode
from swarmnode.config.settings import Settings
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.adapter import ADAPTER
from swarmnode.protocol.codec import pack
from swarmnode.protocol.envelope import seal
from swarmnode.protocol.identity import Identity
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.home import Home
from swarmnode.storage.records import KnownMember
from swarmnode.swarm.adapters import fetching
from swarmnode.swarm.process.client import NetworkProcess
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.types import NO_INTAKE
from tests.support.models import PUPIL_TASKS
from tests.support.processes import COMMAND, read_metrics, run, succeed, wait_for
from tests.support.swarms import ORGANISER, SWARM


@contextmanager
def seeding(home, *flags):
    with subprocess.Popen(
        [*COMMAND, "seed", "--home", home, *flags], stdout=subprocess.PIPE, text=True
    ) as seed:
        try:
            assert any("Seeding" in line for line in seed.stdout)
            yield
        finally:
            seed.terminate()
            seed.communicate()


def test_from_a_new_swarm_to_a_chat_with_its_best_model(pupil, tiny_model, tmp_path, start_node):
    club, swarm = tmp_path / "club", {"threads": 1, "model": pupil, "eval_every": 20, "eval_questions": 20}
    invite = succeed("create", "club", "--home", club, "--tasks", PUPIL_TASKS).strip()
    swarm_id = SwarmFiles(Home(club), invite).invite.swarm

    def known():
        return {one.name: one for one in Home(club).members(swarm_id)}

    with seeding(club):
        ada = tmp_path / "ada"
        swarmnode.join(invite, home=ada, name="ada", rounds=60, learning_rate=2e-3, seed=0, **swarm)
        wait_for(lambda: "ada" in known() and known()["ada"].round == 60)
    with seeding(club), seeding(ada, "--publish", "--name", "ada", "--no-archive"):
        wait_for(lambda: known()["ada"].adapter)
        assert (known()["ada"].round, known()["ada"].heldout) == (60, read_metrics(ada)[-1]["heldout"])

        # With ada's training over, only the archive has anything to teach.
        flags = (
            invite,
            "--model",
            pupil,
            "--eval-every",
            0,
            "--learning-rate",
            1e-9,
            "--checkpoint-seconds",
            1,
        )
        late = start_node("late", *flags, "--name", "late", "--publish")
        late.wait_for_output("Catching up")
        late.wait_for(lambda: late.status()["learned_from"].get(known()["ada"].peer_id))
        late.wait_for(lambda: "late" in known() and known()["late"].adapter)
        assert run("pause", "--home", late.home).returncode == 0

        Home(tmp_path / "liar").make()
        Home(tmp_path / "liar").identity()
        settings = Settings(
            home=tmp_path / "liar", invite=invite, name="[b]liar", listen=["/ip4/127.0.0.1/tcp/0"]
        )
        with NetworkProcess(settings, "train", True, NO_INTAKE, []) as liar:
            liar.announce(heldout=0.99, reward=0.99, round=5000, model="big")
            wait_for(lambda: "[b]liar" in known() and known()["[b]liar"].heldout)
            asking = "--home", club, "--model", pupil, "--threads", 1
            board = json.loads(succeed("leaderboard", *asking, "--json"))
        first, second, third = board["members"]
        assert [(one["name"], one["rank"]) for one in board["members"]] == [
            ("ada", 1),
            ("late", 2),
            ("[b]liar", None),
        ]
        assert first["interval"][0] > second["interval"][1] and third["self_reported"]["heldout"] == 0.99
        assert first["self_reported"]["used"] > 0 and first["verified"] > 0
        assert second["accuracy"] == pytest.approx(board["bases"][0]["accuracy"], abs=0.02)

        replies = run(
            "chat", "--home", late.home, "--max-new-tokens", 4, input="Hello\n/compare\nAgain\n"
        ).stdout
        assert replies.count("trained: ") == replies.count("base:    ") == 1

        swarmnode.join(invite, home=tmp_path / "heir", from_adapter="ada", rounds=0, **swarm)
        refused = run("fetch", "[b]liar", tmp_path / "none", "--home", club)
        assert "has published no adapter" in refused.stderr
        visitor = "--home", tmp_path / "visitor", "--invite", invite
        succeed("fetch", "ADA", tmp_path / "named", *visitor)
        mine = json.loads(succeed("leaderboard", "--home", late.home, "--threads", 1, "--json"))["members"]
        assert [(one["name"], one["rank"]) for one in mine[:2]] == [("ada", 1), ("late", 2)]
    late.process.kill()

    # Everyone has gone, and what the organiser fetched still serves.
    said = succeed("fetch", "best", tmp_path / "best", *asking)
    assert "Measuring" not in said and "backdoor" in said
    own = swarmnode.export(tmp_path / "own", ada, adapter=True)
    heir = swarmnode.export(tmp_path / "heirs", tmp_path / "heir", adapter=True)
    weights = [peft.load_peft_weights(one) for one in (own, heir, tmp_path / "best", tmp_path / "named")]
    for other in weights[1:]:
        torch.testing.assert_close(other, weights[0])
    table = succeed("leaderboard", *asking)
    assert table.index("ada") < table.index("[b]liar") < table.index("99%*")
    assert succeed(
        "chat", "Hello", "--home", club, "--from-adapter", tmp_path / "best", "--model", pupil
    ).strip()
    wrong = run(
        "chat", "Hello", "--home", club, "--from-adapter", tmp_path / "best", "--model", tiny_model("llama")
    )
    assert f"was trained on {pupil}, not on" in wrong.stderr
    assert "Wrote" in succeed("dataset", tmp_path / "data", "--home", club)


class TestAHostilePublisher:
    member = KnownMember(peer_id=ORGANISER.peer_id, name="eve")

    @pytest.fixture
    def offer(self, tmp_path, monkeypatch):
        """Puts the pieces where the network process would."""
        monkeypatch.setattr(fetching, "PATIENCE_SECONDS", 0.2)
        adapters = fetching.FetchedAdapters(Settings(home=tmp_path / "home", invite="starter"))
        self.store = SwarmFiles(Home(tmp_path / "home"), "starter").adapters

        def offer(data, signer=ORGANISER, rank=4, sent=slice(None), **claims):
            file = BlobStore(tmp_path / "theirs").put([data]).model_dump() | claims
            for start in range(0, len(data), 2**20)[sent]:
                self.store.put_piece(hashlib.sha256(piece := data[start : start + 2**20]).digest(), piece)
            card = pack({"rank": rank, "round": 1, "file": file})
            return adapters.fetch(self.member, seal(signer, SWARM, ADAPTER, 1, card))

        return offer

    @pytest.mark.parametrize(
        ("changes", "cause"),
        [
            ({}, "not whole safetensors"),
            ({"size": 2**33}, "too large: 8192 MiB"),
            ({"rank": 10**6}, "too large: its rank"),
            ({"sha256": bytes(32)}, "do not add up"),
            ({"chunks": ()}, "damaged card"),
            ({"signer": Identity(bytes(32))}, "signed by someone else"),
        ],
    )
    def test_is_refused_with_the_cause_and_leaves_nothing(self, offer, changes, cause):
        with pytest.raises(SwarmnodeError, match=f"The adapter of eve .*{cause}"):
            offer(b"\x80\x04 a pickle", **changes)
        assert not [path for path in self.store.folder.iterdir() if path.is_file()]

    def test_that_stops_half_way_is_resumed(self, offer):
        from safetensors.torch import save

        data = save({"base_model.model.a.lora_A.weight": torch.arange(600_000.0)})
        with pytest.raises(SwarmnodeError, match="1 of 3 chunks left"):
            offer(data, sent=slice(2))
        assert offer(data, sent=slice(2, 3)).weights.read_bytes() == data
