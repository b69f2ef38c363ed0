"""Guards on peers' text. They act on what a recipe has selected, so no recipe can get round them.

Each guard is counted under `guarded` in the metrics, by the name in brackets:

- Spelling (respelled): the model is taught the task's own answer, or the peer's if that is one shorter word.
  If neither earns the same reward, the answer is left to the likelihood and repetition guards.
- Grounding (ungrounded): reasoning is cut down to what the answer rests on, by the rules in grounding.py.
- Repetition (unlikely_tokens): three words in a row that two of the last 256 groups had are not taught again,
  whoever sends them, unless they are special to the question.
- Likelihood (unlikely_tokens): a word that the question does not account for is not taught if its
  log-probability under the node's model is below -4. Nor are such words among the next seven tokens.
- Length (too_long): an episode may be 1.2 times the upper quartile of the node's own last 256, plus its
  answer and 24 characters. A grounded demonstration has only the manifest's limit, and so has every episode
  on a node that samples nothing.

Code, episodes of several turns, and replies that a reward function or a judge scores cannot be cut, because
the reward rests on all of their text. There the likelihood guard reads every token, false sums are not
taught, and the repetition guard also stops numbers of three digits or more.
"""

import re
import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import quantiles

from swarmnode.config.models import RecipeSettings
from swarmnode.data.answers.markup import END_OF_THINKING, after_thinking, boxes, unwrapped
from swarmnode.data.tool_calls import CALL
from swarmnode.envs.rewards.formats import ANSWER_FORMATS
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import Unscorable
from swarmnode.guards.grounding import ground, untaught_spans
from swarmnode.guards.repetition import RecentLessons
from swarmnode.types import Episode, Question, RolloutGroup, TrainStep, Turn, WeightedEpisode

_OWN_LENGTHS = 256
_LENGTH_MARGIN, _SPARE_CHARACTERS = 1.2, 24
_OPEN_FORMATS = ("boxed", "free")  # formats in which the answer may be anywhere in the reply
_ONE_WORD = re.compile(r"-?\w+")


class TextGuards:
    """The guards of one round. Pass `lengths` and `recent.lessons` on to the next round's guards."""

    def __init__(
        self, settings: RecipeSettings, lengths: Sequence[int] = (), lessons: Sequence[list[int]] = ()
    ) -> None:
        self.lengths = deque(lengths, maxlen=_OWN_LENGTHS)  # the lengths of this node's newest episodes
        self.recent = RecentLessons(lessons)
        self.counts: Counter[str] = Counter()  # how often each guard acted
        self._settings, self._usual_length = settings, float("inf")

    def apply(
        self, steps: Sequence[TrainStep], own: Sequence[RolloutGroup], tasks: TaskSet
    ) -> list[TrainStep]:
        """The steps with strangers' episodes respelled, masked or dropped. `own` sets the usual length."""
        self.observe(own)
        return [step._replace(groups=[self.guard(group, tasks) for group in step.groups]) for step in steps]

    def observe(self, own: Sequence[RolloutGroup]) -> None:
        self.lengths.extend(len(episode.text) for group in own for episode in group.episodes)
        if len(self.lengths) > 1:
            self._usual_length = quantiles(self.lengths)[-1]

    def guard(self, group: Sequence[WeightedEpisode], tasks: TaskSet) -> list[WeightedEpisode]:
        """Guards the episodes selected from one group, and returns those that may be trained on."""
        trusted = {None, *self._settings.trust, *tasks.teachers}
        if not (group and self._settings.guarded) or group[0].origin in trusted:
            return list(group)
        answer = group[0].episode.question.answer
        limit = _LENGTH_MARGIN * self._usual_length + _SPARE_CHARACTERS + len(answer)
        kept = []
        for one in group:
            given = _plain_answer(one.episode, tasks)
            episode = self._masked(one.episode) if given is None else self._cut(one.episode, given, tasks)
            # A demonstration may well be longer than a failing node's own answers.
            if len(episode.text) > limit and (given is None or not one.is_demonstration):
                self.counts["too_long"] += 1
            else:
                kept.append(one._replace(episode=episode))
        self.recent.end_lesson()
        return kept

    def _cut(self, episode: Episode, given: str, tasks: TaskSet) -> Episode:
        """Rewrites an episode as its grounded reasoning, then the plainest answer with the same reward."""
        sent = _reasoning(_scored_text(episode, tasks), given, tasks)
        grounded = ground(sent, episode.question, tasks, self.recent)
        self.counts["ungrounded"] += grounded.text != sent
        for ending, turn in self._with_answers(grounded, given, episode.question, tasks):
            with suppress(Unscorable):
                if tasks.score(episode.question, turn.text, True) == episode.reward:
                    self.counts["respelled"] += not episode.text.removesuffix("\n").endswith(ending)
                    return replace(episode, turns=(turn,))
        return self._masked(episode)

    def _with_answers(
        self, reasoning: Turn, given: str, question: Question, tasks: TaskSet
    ) -> Iterator[tuple[str, Turn]]:
        """Yields candidate rewrites of the answer, safest first, each with the whole turn that it makes.

        A scorer forgives markup, units and odd spellings, and a payload can hide in any of them.
        """
        write, text = ANSWER_FORMATS[tasks.manifest.answer_format].write, reasoning.text
        is_open = tasks.manifest.answer_format in _OPEN_FORMATS
        text += "\n" if is_open and text[-1:].strip() else ""
        spellings = [question.answer, given] if _ONE_WORD.fullmatch(given) else [question.answer]
        for ending in map(write, sorted(spellings, key=len)):
            yield ending, replace(reasoning, text=text + ending)
        yield write(question.answer), Turn(tasks.format.write(question.answer), True)
        # The reference answer would earn a different reward, so guard the stranger's answer like any other
        # text.
        ending, start = write(given), len(text)
        spans = untaught_spans(ending, question, self.recent)
        unverified = (*reasoning.unverified, (start, start + len(ending)))
        untaught = (*reasoning.untaught, *((start + first, start + end) for first, end in spans))
        yield ending, Turn(text + ending, True, unverified=unverified, untaught=untaught)

    def _masked(self, episode: Episode) -> Episode:
        """Guards text that cannot be cut: tokens must be likely, and false sums and repeats are masked."""

        def masked(turn: Turn) -> Turn:
            # Our model writes a tool call in its own format, so character positions are valid only up to the
            # call.
            text = turn.text.partition(CALL)[0] if episode.prompt.tools else turn.text
            spans = untaught_spans(text, episode.question, self.recent) if episode.reward else ()
            end = len(text) if text == turn.text else sys.maxsize
            return replace(turn, unverified=((0, end),), untaught=spans)

        return replace(episode, turns=tuple(map(masked, episode.turns)))


def _plain_answer(episode: Episode, tasks: TaskSet) -> str | None:
    """The episode's answer, if the reward depends on nothing else, so other text may change."""
    if len(episode.turns) > 1 or not (episode.reward and tasks.task(episode.question.task).has_plain_answers):
        return None
    given = tasks.format.extract(_scored_text(episode, tasks))
    return given and given.strip()


def _scored_text(episode: Episode, tasks: TaskSet) -> str:
    return episode.text if tasks.format.thinking else after_thinking(episode.text)


def _reasoning(text: str, given: str, tasks: TaskSet) -> str:
    """The text without its answer. In the open formats an answer within a sentence only loses its box."""
    if tasks.manifest.answer_format == "reasoning":
        return text.rpartition("<answer>")[0]
    if tasks.manifest.answer_format not in _OPEN_FORMATS:
        return "".join(text.rpartition(END_OF_THINKING)[:2]) if tasks.format.thinking else ""
    for box in reversed(boxes(text)):
        text = text[: box.start] + box.content + text[box.end :]
    last_line = text.rstrip().rpartition("\n")[2].rpartition(END_OF_THINKING)[2]
    return text.rstrip().removesuffix(last_line) if unwrapped(last_line) == unwrapped(given) else text
