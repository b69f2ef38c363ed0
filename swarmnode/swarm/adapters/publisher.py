"""Offering an adapter to the swarm: the team's best, or with --publish this node's own."""

import hashlib
import logging
import re
import shutil
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import trio
from safetensors import SafetensorError, numpy

from swarmnode.errors import RepeatedWarnings, SwarmnodeError, first_line
from swarmnode.model.adapter_source import in_peft_layout
from swarmnode.protocol.adapter import ADAPTER, AdapterCard
from swarmnode.protocol.envelope import seal
from swarmnode.protocol.manifest import HUB_NAME, MAX_TASK_FILE_BYTES, TaskFile
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.swarm.validator import in_thread

log = logging.getLogger(__name__)

_IDLE_SECONDS = 60.0  # a version that has been replaced stays this long after a peer's last request for it
_MOST_VERSIONS = 3


@dataclass
class _Version:
    signed_card: bytes
    file: TaskFile
    wanted_at: float


class Publisher:
    def __init__(self, home: Home, files: SwarmFiles, offers_own: bool) -> None:
        self.team_score: float | None = None  # of the adapter on offer, if that is the team's best
        self._home, self._files, self._offers_own = home, files, offers_own
        self._store = BlobStore(home.swarm_folder(files.invite.swarm) / "published")
        self._offered: list[_Version] = []
        shutil.rmtree(self._store.folder, ignore_errors=True)

    @property
    def card_hash(self) -> bytes | None:
        return hashlib.sha256(self._offered[-1].signed_card).digest() if self._offered else None

    def chunk(self, digest: bytes) -> bytes:
        for version in reversed(self._offered):
            if hashlib.sha256(version.signed_card).digest() == digest:
                return version.signed_card
            if digest in version.file.chunks:
                version.wanted_at = time.monotonic()
                return self._store.chunk([version.file], digest)
        return b""

    async def keep_publishing(self, on_change: Callable[[], Awaitable[None]]) -> None:
        warnings, published = RepeatedWarnings(log), None
        while True:
            try:
                if (newest := self._newest()) not in (None, published):
                    published = newest
                    await in_thread(self._publish)
                    await on_change()
            except (SwarmnodeError, OSError, SafetensorError) as error:
                warnings.warn("The adapter was not published. %s", first_line(error))
            await trio.sleep(1)

    def _newest(self) -> object:
        """Something that changes whenever there is a newer adapter to offer. None if there is none."""
        if best := self._files.team.best():
            return best
        return Checkpoints(self._home.checkpoints).newest_round() if self._offers_own else None

    def _publish(self) -> None:
        best, now = self._files.team.best(), time.monotonic()
        signed, card = sign_newest_adapter(self._home, self._files, self._store)
        # The last version is kept too, because its card is still being gossiped.
        earlier = [one for one in self._offered[:-1] if now - one.wanted_at < _IDLE_SECONDS]
        earlier = sorted(earlier, key=lambda one: -one.wanted_at)[: _MOST_VERSIONS - 2]
        is_first, newest = not self._offered, _Version(signed, card.file, -_IDLE_SECONDS)
        self._offered = [*earlier, *self._offered[-1:], newest]
        self.team_score = best.score if best else None
        for path in set(self._store.folder.iterdir()) - {self._store.path(one.file) for one in self._offered}:
            path.unlink()
        level = logging.INFO if is_first and not best else logging.DEBUG
        log.log(level, "Offering the adapter of round %d to the swarm.", card.round)


def sign_newest_adapter(home: Home, files: SwarmFiles, store: BlobStore) -> tuple[bytes, AdapterCard]:
    """Puts the weights that `export` would write in `store`. Returns (the signed card's bytes, the card)."""
    manifest, best = files.manifest(), files.team.best()
    if best and manifest and (shared := manifest.shared_model):
        weights, round, sequence = files.team.best_file, best.round, best.steps
        model, revision, base, rank = shared.name, shared.revision, shared.fingerprint, shared.rank
    else:
        profile, checkpoint = home.trained_profile(), Checkpoints(home.checkpoints).latest()
        assert checkpoint
        (weights, round), sequence, rank = checkpoint.weights(), checkpoint.round, profile.lora_rank
        # Name the model only if it is on the Hub: a local path could reveal the user's name.
        is_public = profile.revision and re.fullmatch(HUB_NAME, profile.model)
        model, revision = (profile.model, profile.revision) if is_public else (None, None)
        base = bytes.fromhex(profile.fingerprint) if profile.fingerprint else None
    if (size := weights.stat().st_size) > MAX_TASK_FILE_BYTES - 2**20:
        raise SwarmnodeError(f"Its size is {size >> 20} MiB; the limit is {MAX_TASK_FILE_BYTES >> 20} MiB.")
    is_peft = weights == files.team.best_file
    file = store.put([weights.read_bytes() if is_peft else in_peft_layout(numpy.load_file(weights))])
    card = AdapterCard(model=model, revision=revision, base=base, rank=rank, round=round, file=file)
    return seal(home.identity(), files.invite.swarm, ADAPTER, sequence, card.encode()), card


def has_adapter(home: Home) -> bool:
    profile = home.profile()
    return bool(
        profile
        and profile.tuning == "lora"
        and not profile.endpoint
        and Checkpoints(home.checkpoints).exist()
    )
