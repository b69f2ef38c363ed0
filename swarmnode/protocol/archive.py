"""The messages with which a node asks a member's archive for earlier groups."""

from typing import Annotated

from pydantic import Field

from swarmnode.protocol.codec import Bytes16, Count, Fraction, Label, WireMessage
from swarmnode.protocol.frames import MAX_WANTS
from swarmnode.protocol.messages import MAX_STATUS_ENTRIES

MAX_QUERY_BYTES = 8 * 1024
Rates = Annotated[dict[Label, Fraction], Field(max_length=MAX_STATUS_ENTRIES)]  # by skill


class ArchiveQuery(WireMessage):
    """Asks for groups with a right answer, at skills where the swarm does better than the asker."""

    revision: Count | None = None  # the revision of the asker's manifest
    failing: Rates  # the asker's success rates
    after: Bytes16  # a cursor: continue after this position in the archive's own order
    count: Annotated[int, Field(ge=1, le=MAX_WANTS)]


class ArchivePage(WireMessage):
    envelopes: Annotated[tuple[bytes, ...], Field(max_length=MAX_WANTS)] = ()
    rates: Rates = Field({})  # the best success rates that members have recently claimed
    last: Bytes16 | None = None  # the next query's `after`; absent at the archive's end
