"""Turning episodes into tokens with a loss mask, and packing the tokens into micro-batches."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from swarmnode.model.chat_tokenizer import ChatTokenizer
from swarmnode.types import TrainingSample, WeightedEpisode

Samples = Sequence[TrainingSample]


def tokenise(chat: ChatTokenizer, weighted: WeightedEpisode) -> TrainingSample | None:
    """An episode as tokens, or None if the model wrote none.

    Prompts and observations are outside the loss.
    """
    episode = weighted.episode
    tokens: list[int] = []
    mask: list[bool] = []
    unverified: list[bool] = []
    untaught: list[bool] = []
    end = 0
    for segment, turn in chat.segments(replace(episode.prompt, turns=episode.turns)):
        tokens += segment
        mask += [turn is not None] * len(segment)
        if turn and segment:
            unverified += chat.in_spans(segment, turn.unverified)
            untaught += chat.in_spans(segment, turn.untaught)
            end = len(tokens)
    if not end:
        return None
    logprobs = tuple(value for turn in episode.turns for value in turn.logprobs or ()) or None
    return TrainingSample(
        tuple(tokens[:end]),
        tuple(mask[:end]),
        weighted.advantage,
        logprobs,
        tuple(unverified),
        weighted.origin,
        tuple(untaught),
    )


def micro_batches(groups: Sequence[Samples], cost: Callable[[Samples], int], budget: int) -> list[Samples]:
    """Packs groups into micro-batches.

    A group stays whole, to share its prompt, unless it is over the budget.

    A prompt that takes most of the budget may overrun it. Otherwise every episode would repeat that prompt.
    """

    def fits(samples: Samples) -> bool:
        prompts = {sample.prompt for sample in samples}
        allowed = max(budget, len(samples[0].prompt) + budget // 2) if len(prompts) == 1 else budget
        return cost(samples) <= allowed

    batches: list[Samples] = []
    for group in groups:
        for part in [group] if fits(group) else [[one] for one in sorted(group, key=lambda one: one.inputs)]:
            if batches and fits(merged := [*batches[-1], *part]):
                batches[-1] = merged
            else:
                batches.append(part)
    return batches
