"""Samples the next turns of episodes, whether or not the sampler can continue after an observation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from swarmnode.types import Follow, Prompt, Sampler


@dataclass(frozen=True)
class TurnRequest:
    prompts: Sequence[Prompt]
    counts: Sequence[int]  # the number of episodes that begin with each prompt
    max_new_tokens: int  # the limit for one turn
    max_turns: int
    seed: int
    greedy: bool = False


@runtime_checkable
class ConversingSampler(Protocol):
    def converse(self, request: TurnRequest, follow: Follow) -> list[int]:
        """Samples turns and passes each to `follow`.

        A capable sampler continues from the observation it returns.

        Returns the indices of the prompts that are too long for the model.
        """


def take_turns(sampler: Sampler, request: TurnRequest, follow: Follow) -> list[int]:
    if request.max_turns > 1 and isinstance(sampler, ConversingSampler):
        return sampler.converse(request, follow)
    return take_one_turn(sampler, request, follow, range(len(request.prompts)))


def take_one_turn(sampler: Sampler, request: TurnRequest, follow: Follow, places: Sequence[int]) -> list[int]:
    too_long = []
    for batch, count in enumerate(dict.fromkeys(request.counts[place] for place in places)):
        alike = [place for place in places if request.counts[place] == count]
        prompts, seed = [request.prompts[place] for place in alike], request.seed + (batch << 32)
        groups = sampler.sample(prompts, count, request.max_new_tokens, seed, request.greedy)
        for place, turns in zip(alike, groups, strict=True):
            if not turns:
                too_long.append(place)
            for number, turn in enumerate(turns):
                follow(place, number, turn)
    return too_long
