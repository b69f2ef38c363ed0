"""Guards on peers' text. They act on what a recipe has selected, so no recipe can get round them."""

import sys
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import quantiles

from swarmnode.config.models import RecipeSettings
from swarmnode.envs.rewards.formats import ANSWER_FORMATS
from swarmnode.envs.taskset import TaskSet
from swarmnode.envs.tools.calls import CALL
from swarmnode.errors import Unscorable
from swarmnode.recipes.grounding import ground
from swarmnode.types import Episode, RolloutGroup, Turn, WeightedEpisode

_OWN_LENGTHS = 256
_LENGTH_MARGIN, _SPARE_CHARACTERS = 1.2, 24


class TextGuards:
    """The guards of one round."""

    def __init__(self, settings: RecipeSettings, lengths: Sequence[int] = ()) -> None:
        self.lengths = deque(lengths, maxlen=_OWN_LENGTHS)  # of this node's newest episodes
        self.counts: Counter[str] = Counter()  # how often each guard acted
        self._settings, self._usual_length = settings, float("inf")

    def observe(self, own: Sequence[RolloutGroup]) -> None:
        self.lengths.extend(len(episode.text) for group in own for episode in group.episodes)
        if len(self.lengths) > 1:
            self._usual_length = quantiles(self.lengths)[-1]

    def apply(
        self, group: RolloutGroup, selected: Sequence[WeightedEpisode], tasks: TaskSet
    ) -> list[WeightedEpisode]:
        settings = self._settings
        if group.origin is None or not settings.guarded or group.origin in {*settings.trust, *tasks.teachers}:
            return list(selected)
        limit = _LENGTH_MARGIN * self._usual_length + _SPARE_CHARACTERS + len(group.question.answer)
        kept = []
        for one in selected:
            episode, sent = normalise_answer(one.episode, tasks), one.episode.turns[-1].text
            self.counts["respelled"] += episode.turns[-1].text not in (sent, sent.removesuffix("\n"))
            if (
                group.is_demonstration
                and len(episode.turns) == 1
                and tasks.task(group.question.task).has_plain_answers
            ):
                # It may well be longer than a failing node's own answers, so it is cut down instead.
                episode = self._grounded(episode, tasks)
            elif len(episode.text) > limit:
                self.counts["too_long"] += 1
                continue
            kept.append(one._replace(episode=episode))
        return kept

    def _grounded(self, episode: Episode, tasks: TaskSet) -> Episode:
        (turn,) = episode.turns
        end = min(max((end for _, end in turn.unverified), default=0), len(turn.text))
        reasoning, unverified = ground(turn.text[:end], episode.question, tasks)
        self.counts["ungrounded"] += len(reasoning) < end
        return replace(episode, turns=(Turn(reasoning + turn.text[end:], True, unverified=unverified),))


def normalise_answer(episode: Episode, tasks: TaskSet) -> Episode:
    """Gives the answer its plainest spelling of equal reward, and marks the text before it as unverified.

    A scorer forgives padding and odd spellings. A model that is taught them stops getting answers right.
    """
    (turn, *later), question = episode.turns, episode.question
    given = tasks.format.extract(turn.text)
    # In free text no part is the answer alone, so the scorer has vouched for none of it.
    is_free = (
        tasks.manifest.answer_format in ("boxed", "free") or not tasks.task(question.task).has_plain_answers
    )
    if later or is_free or episode.prompt.tools or given is None or not episode.reward:
        # A call may be longer as this model spells it.
        ends = (sys.maxsize if CALL in one.text else len(one.text) for one in episode.turns)
        turns = (replace(one, unverified=((0, end),)) for one, end in zip(episode.turns, ends, strict=True))
        return replace(episode, turns=tuple(turns))
    reasoning = turn.text.rpartition("<answer>")[0] if tasks.manifest.answer_format == "reasoning" else ""
    plain, given = turn.text.rstrip(), given.strip()
    with suppress(Unscorable):
        for answer in (question.answer, given):
            text = reasoning + ANSWER_FORMATS[tasks.manifest.answer_format].write(answer)
            if len(answer) <= len(given) and tasks.score(question, text, True) == episode.reward:
                plain = text
                break
    return replace(
        episode, turns=(Turn(plain, turn.finished, unverified=((0, len(reasoning)),) if reasoning else ()),)
    )
