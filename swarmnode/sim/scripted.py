"""A sampler with no model, for studies of the network and for faulty peers. It reads the true answers."""

import random
from collections.abc import Mapping, Sequence

from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.sim.worked_solutions import worked_solution
from swarmnode.types import Prompt, Question, Turn

_THOUGHTS = (
    "Let us look at the question. ",
    "First we note what is given. ",
    "We can work this out step by step. ",
    "Then we put these facts together. ",
)


class RecordingTaskSet(TaskSet):
    """Keeps the questions that it last handed out."""

    asked: Sequence[Question] = ()

    def draw(self, dice: Dice, count: int, skills: Mapping[str, float] | None = None) -> list[Question]:
        self.asked = super().draw(dice, count, skills)
        return self.asked

    def held_out(self, per_task: int) -> list[Question]:
        self.asked = super().held_out(per_task)
        return self.asked


class ScriptedSampler:
    """Right with the chance `skill`, and otherwise it gives some number. It never improves."""

    version = 0

    def __init__(self, tasks: RecordingTaskSet, skill: float, worked: bool = False) -> None:
        self._worked = worked
        self._tasks, self._skill = tasks, skill

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        rng, style = random.Random(seed), self._tasks.format
        answers = {
            self._tasks.start(one).next_prompt().messages[-1].content: one for one in self._tasks.asked
        }

        def write(question: Question) -> Turn:
            truth = question.answer
            wrong = rng.choice([number for number in map(str, rng.sample(range(100), 2)) if number != truth])
            thinks = self._tasks.manifest.answer_format in ("reasoning", "boxed")
            thought = rng.choice(_THOUGHTS) if thinks else ""
            if thinks and self._worked:
                thought = worked_solution(question)
            answer = truth if rng.random() < self._skill else wrong
            return Turn(thought + self._tasks.task(question.task).write(answer, style), True)

        return [[write(answers[prompt.messages[-1].content]) for _ in range(count)] for prompt in prompts]
