"""What the members of a team tell each other before they average their weights."""

import math
from typing import Annotated

from pydantic import Field

from swarmnode.protocol.codec import MAX_CONTAINER_ITEMS, Bytes16, Bytes32, Count, Label, WireMessage
from swarmnode.protocol.head_start import head_start

ROLL_CALL_PROTOCOL, BEST_MODEL_PROTOCOL = "/swarmnode/team/roll-call/1", "/swarmnode/team/best-model/1"
MAX_TEAM = 64  # members in one exchange
MAX_MESSAGE_BYTES = 256 * 1024
MAX_WEIGHTS = 2**29  # numbers in an adapter
FIRST_STATE = bytes(16)  # the id of the untrained adapter, which every member makes from the swarm's id

# The optimiser steps that went into a set of weights, by the member that took them.
Ledger = Annotated[dict[Label, Count], Field(max_length=MAX_CONTAINER_ITEMS)]
Seconds = Annotated[float, Field(ge=0, le=86_400)]
Size = Annotated[int, Field(ge=0, le=MAX_WEIGHTS)]
Speed = Annotated[float, Field(ge=0, le=10**6)]  # optimiser steps a second


class TeamCheck(WireMessage):
    """One member's held-out check of the team's model."""

    by: Label
    round: Count  # that member's own
    steps: Count  # the whole team's
    score: float
    questions: Annotated[int, Field(ge=1, le=10**6)]
    rules: Label  # the hash of the swarm's rules at the time

    def beats(self, other: "TeamCheck", rules: str) -> bool:
        """Whether this check's model is the one to keep. Checks under the present `rules` come first.

        The later model gets a `head_start`. A check's standard error is at most 0.5 / sqrt(questions).
        """

        def merit(check: TeamCheck, rival: TeamCheck) -> tuple[bool, float, int, str]:
            score = check.score - (1 - head_start(check.steps, rival.steps)) * 0.5 / math.sqrt(
                check.questions
            )
            return check.rules == rules, score, check.steps, check.by

        return merit(self, other) > merit(other, self)


class TeamOffer(WireMessage):
    """A member's answer to a roll call: which of the team's weights it holds, and what it can add."""

    state: Bytes16
    ledger: Ledger
    rollbacks: Count
    size: Size  # 0 until the member holds weights
    new_steps: Count = 0  # taken since those weights
    speed: Speed | None = None  # None for a member that is about to take its first steps
    restores: bool = False  # the team's weights failed its check, so it offers earlier ones
    is_ending: bool = False  # its run's last check is near
    cost: Seconds = 0.0  # the time that an exchange takes from its training
    bandwidth: Annotated[float, Field(gt=0)] | None = None  # its limit, in bytes a second
    best: TeamCheck | None = None  # of the best model that it has stored
    last_check: TeamCheck | None = None
    links: Annotated[tuple[Label, ...], Field(max_length=MAX_CONTAINER_ITEMS)] = ()  # direct connections
    # The members whose weights failed to reach it, as a reducer, in both of its last two exchanges.
    too_slow: Annotated[tuple[Label, ...], Field(max_length=MAX_TEAM)] = ()


class Seat(WireMessage):
    """A member's part in an exchange."""

    peer_id: Label
    weight: Annotated[float, Field(ge=0, le=1)]  # in the mean
    new_steps: Count  # that the mean takes from it
    part: Annotated[float, Field(ge=0, le=1)]  # its share of the new steps that began from the same weights
    contributors: Annotated[float, Field(ge=0, le=MAX_TEAM)]  # all those steps, over the busiest member's
    starts_over: bool  # it drops its own weights, and takes the mean
    is_reducer: bool  # every member can reach it, so it averages a slice of the weights for them
    speed: Speed
    has_best: bool


class ExchangePlan(WireMessage):
    """One exchange, as its leader announces it. Seats are in the order in which members lead the next."""

    state: Bytes16  # the id of the weights that result
    ledger: Ledger
    rollbacks: Count
    size: Size
    moves_weights: bool  # false if every member holds those weights already
    seats: Annotated[tuple[Seat, ...], Field(min_length=1, max_length=MAX_TEAM)]
    interval: Seconds  # from the start of this exchange to the start of the next
    best: TeamCheck | None = None
    checks: Annotated[tuple[TeamCheck, ...], Field(max_length=MAX_TEAM)] = ()  # each member's last
    is_anyone_ending: bool = False

    def seat_of(self, peer_id: str) -> Seat:
        return next(seat for seat in self.seats if seat.peer_id == peer_id)

    def bytes_sent(self, seat: Seat) -> int:
        """What a member sends, and also receives. A weight travels as two bytes."""
        if not self.moves_weights:
            return 0
        own_slice = seat.is_reducer / sum(one.is_reducer for one in self.seats)
        return round(2 * self.size * (1 - own_slice + own_slice * (len(self.seats) - 1)))


class Greeting(WireMessage):
    """The first message from each side of a stream. `proof` shows that its sender holds the invite."""

    proof: Bytes32
    offer: TeamOffer | None = None  # in the answer to a roll call, unless the member is in another exchange
