"""Asking a member's archive for earlier groups."""

from typing import Annotated

from pydantic import Field

from swarmnode.protocol.codec import Bytes16, Count, Fraction, Label, Message
from swarmnode.protocol.frames import MAX_WANTS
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
