"""Asking a member's archive for earlier groups."""

import hashlib
from typing import Annotated

from pydantic import Field

from swarmnode.protocol.codec import Bytes16, Count, Fraction, Label, Message, pack
from swarmnode.protocol.frames import MAX_WANTS
from swarmnode.protocol.manifest import Manifest, TaskEntry
from swarmnode.protocol.messages import MAX_STATUS_ENTRIES

MAX_QUERY_BYTES = 8 * 1024
Rates = Annotated[dict[Label, Fraction], Field(max_length=MAX_STATUS_ENTRIES)]  # by skill


class ArchiveQuery(Message):
    """For groups with a success, at the skills where the swarm has done better than `failing` says."""

    revision: Count | None = None  # of the asker's manifest
    failing: Rates
    after: Bytes16  # a place in the archive's own order
    count: Annotated[int, Field(ge=1, le=MAX_WANTS)]


class ArchivePage(Message):
    envelopes: Annotated[tuple[bytes, ...], Field(max_length=MAX_WANTS)] = ()
    rates: Rates = Field({})  # the best that a member has lately claimed
    last: Bytes16 | None = None  # where to go on from; absent at the archive's end


def scoring_rules(manifest: Manifest, entry: TaskEntry) -> bytes:
    """A hash of all that decides a task's prompts and rewards. A ban or a new weight leaves it as it is."""
    asked = manifest.model_dump(include={"answer_format", "instruction", "system_prompt", "thinking"})
    task = entry.model_dump(exclude={"weight", "levels"}, exclude_none=True)
    return hashlib.sha256(pack([asked, task])).digest()[:16]
