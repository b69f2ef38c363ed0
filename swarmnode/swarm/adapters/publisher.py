"""Offering this node's newest adapter to the swarm."""

import hashlib
import logging
import re
import shutil
from collections import deque
from collections.abc import Awaitable, Callable

import trio
from safetensors import SafetensorError

from swarmnode.errors import RepeatedWarnings, SwarmnodeError, first_line
from swarmnode.model.adapter_source import in_peft_layout
from swarmnode.protocol.adapter import ADAPTER, HUB_NAME, AdapterCard
from swarmnode.protocol.envelope import seal
from swarmnode.protocol.manifest import MAX_TASK_FILE_BYTES, TaskFile
from swarmnode.storage.blobs import BlobStore
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.home import Home
from swarmnode.swarm.validator import in_thread

log = logging.getLogger(__name__)

_RENEW_SECONDS = 600.0  # between versions, so that a slow download ends before its version is removed
_OFFERED_VERSIONS = 2


class Publisher:
    def __init__(self, home: Home, swarm: bytes) -> None:
        self._home, self._swarm = home, swarm
        self._store = BlobStore(home.swarm_folder(swarm) / "published")
        self._offered = deque[tuple[bytes, TaskFile]](maxlen=_OFFERED_VERSIONS)  # (signed card, its file)
        self._round: int | None = None
        shutil.rmtree(self._store.folder, ignore_errors=True)

    @property
    def card_hash(self) -> bytes | None:
        return hashlib.sha256(self._offered[-1][0]).digest() if self._offered else None

    def chunk(self, digest: bytes) -> bytes:
        offered = list(self._offered)
        cards = (card for card, _ in offered if hashlib.sha256(card).digest() == digest)
        return next(cards, b"") or self._store.chunk((file for _, file in offered), digest)

    async def keep_publishing(self, on_change: Callable[[], Awaitable[None]]) -> None:
        checkpoints, warnings = Checkpoints(self._home.checkpoints), RepeatedWarnings(log)
        while True:
            if checkpoints.newest_round() in (None, self._round):
                await trio.sleep(1)
                continue
            try:
                await in_thread(self._publish)
            except (SwarmnodeError, OSError, SafetensorError) as error:
                warnings.warn("The adapter was not published. %s", first_line(error))
            else:
                await on_change()
            await trio.sleep(_RENEW_SECONDS)

    def _publish(self) -> None:
        newest = Checkpoints(self._home.checkpoints).newest_round()
        signed, card = sign_newest_adapter(self._home, self._swarm, self._store)
        self._offered.append((signed, card.file))
        self._round = newest
        for path in set(self._store.folder.iterdir()) - {self._store.path(one) for _, one in self._offered}:
            path.unlink()
        log.info("Offering the adapter of round %d to the swarm.", card.round)


def sign_newest_adapter(home: Home, swarm: bytes, store: BlobStore) -> tuple[bytes, AdapterCard]:
    """Puts the weights that `export` would write in `store`. Returns (the signed card's bytes, the card)."""
    profile, checkpoint = home.trained_profile(), Checkpoints(home.checkpoints).latest()
    assert checkpoint
    weights, round = checkpoint.weights()
    if (size := weights.stat().st_size) > MAX_TASK_FILE_BYTES - 2**20:
        raise SwarmnodeError(f"Its size is {size >> 20} MiB; the limit is {MAX_TASK_FILE_BYTES >> 20} MiB.")
    # Name the model only if it is on the Hub: a local path could reveal the user's name.
    is_public = profile.revision and re.fullmatch(HUB_NAME, profile.model)
    card = AdapterCard(
        model=profile.model if is_public else None,
        revision=profile.revision if is_public else None,
        base=bytes.fromhex(profile.fingerprint) if profile.fingerprint else None,
        rank=profile.lora_rank,
        round=round,
        file=store.put([in_peft_layout(weights)]),
    )
    return seal(home.identity(), swarm, ADAPTER, checkpoint.round, card.encode()), card


def has_adapter(home: Home) -> bool:
    profile = home.profile()
    return bool(
        profile
        and profile.tuning == "lora"
        and not profile.endpoint
        and Checkpoints(home.checkpoints).exist()
    )
