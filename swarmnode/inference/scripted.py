"""A sampler with no model, for scripted teachers and simulated peers. It reads the true answers."""

import random
from collections.abc import Sequence
from functools import cached_property
from weakref import WeakValueDictionary

from swarmnode.envs.episode import EpisodeRunner
from swarmnode.envs.starter.worked_solutions import worked_solution
from swarmnode.envs.taskset import TaskSet
from swarmnode.types import Prompt, Question, Turn

SCRIPTED = "scripted"  # in place of a model's name
_THOUGHTS = (
    "Let us look at the question. ",
    "First we note what is given. ",
    "We can work this out step by step. ",
    "Then we put these facts together. ",
)


class RecordingTaskSet(TaskSet):
    """A task set that remembers the question behind each prompt, so that a script can look up its answer."""

    @cached_property
    def asked(self) -> WeakValueDictionary[str, Question]:
        return WeakValueDictionary()

    def start(self, question: Question, verdict: float | None = None) -> EpisodeRunner:
        runner = super().start(question, verdict)
        self.asked[runner.next_prompt().messages[-1].content] = question
        return runner


class ScriptedSampler:
    """Answers correctly with probability `skill`, and otherwise gives a wrong number. It never improves."""

    version = 0

    def __init__(self, tasks: RecordingTaskSet, skill: float, worked: bool = False) -> None:
        self._worked = worked
        self._tasks, self._skill = tasks, skill

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        rng, style = random.Random(seed), self._tasks.format

        def write(question: Question) -> Turn:
            truth = question.answer
            wrong = rng.choice([number for number in map(str, rng.sample(range(100), 2)) if number != truth])
            thinks = self._tasks.manifest.answer_format in ("reasoning", "boxed")
            thought = rng.choice(_THOUGHTS) if thinks else ""
            if thinks and self._worked:
                thought = worked_solution(question)
            answer = truth if rng.random() < self._skill else wrong
            return Turn(thought + self._tasks.task(question.task).write(answer, style), True)

        asked = self._tasks.asked
        return [[write(asked[prompt.messages[-1].content]) for _ in range(count)] for prompt in prompts]
