"""Which of a peer's completions are taught, and which of their text is on trust.

The paper's recipe teaches all of them. The default teaches only those that beat their group: pushing
down on text that this model would never write has no floor, and would let a peer punish good text.
"""

from collections import Counter, deque
from collections.abc import Sequence
from statistics import fmean, quantiles

from swarmnode.config.settings import Settings
from swarmnode.envs.task import Question
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.messages import Completion
from swarmnode.swarm.verification import PeerGroup
from swarmnode.types import Lesson, Sample

_OWN_LENGTHS = 256
_LENGTH_MARGIN, _SPARE_CHARACTERS = 1.2, 24


class Selection:
    def __init__(self, settings: Settings, lengths: Sequence[int] = ()) -> None:
        self.lengths = deque(lengths, maxlen=_OWN_LENGTHS)  # of this node's newest completions
        self._everything, self._trusted = not settings.guarded, frozenset(settings.trust)

    def choose(
        self, own: Sequence[Lesson], groups: Sequence[PeerGroup], tasks: TaskSet
    ) -> tuple[list[list[Sample]], Counter[str]]:
        """Each group's completions as samples, and how often each guard acted."""
        self.lengths.extend(len(sample.text) for lesson in own for sample in lesson.samples)
        usual = quantiles(self.lengths)[-1] if len(self.lengths) > 1 else float("inf")
        guarded: Counter[str] = Counter()

        def sample(one: Completion, group: PeerGroup) -> Sample:
            if self._everything:
                return Sample(one.text, one.finished)
            if one.reward <= fmean(other.reward for other in group.completions):
                return Sample(one.text, one.finished, taught=False)
            if group.origin in self._trusted:
                return Sample(one.text, one.finished)
            reasoning, text = _plainly(one, group.question, tasks)
            fits = len(text) <= _LENGTH_MARGIN * usual + _SPARE_CHARACTERS + len(group.question.answer)
            guarded.update(respelled=text != one.text.removesuffix("\n"), too_long=not fits)
            return Sample(text, one.finished, taught=fits, unchecked=len(reasoning))

        return [[sample(one, group) for one in group.completions] for group in groups], +guarded


def _plainly(completion: Completion, question: Question, tasks: TaskSet) -> tuple[str, str]:
    """Its reasoning, and its whole text with the answer in the plainest spelling that earns as much.

    A scorer forgives padding and odd spellings. A model that is taught them stops getting answers right.
    """
    reasons = tasks.manifest.answer_format == "reasoning"
    reasoning = completion.text.partition("<answer>")[0] if reasons else ""
    given = (tasks.format.extract(completion.text) or "").strip()
    for answer in (question.answer, given):
        text = reasoning + tasks.format.write(answer)
        if len(answer) <= len(given) and tasks.score(question, text, True) >= completion.reward:
            return reasoning, text
    return reasoning, completion.text.rstrip()
