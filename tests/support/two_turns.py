"""A task of two turns, and a swarm that has only it."""

from swarmnode.envs.task import Task
from swarmnode.protocol.manifest import TaskEntry
from swarmnode.types import Message, Prompt, Question, Step
from tests.support.swarms import STARTER

MANIFEST = STARTER.model_copy(update={"tasks": (TaskEntry(id="again", version=1, levels=(1,)),)})


class AskAgainEnv:
    """It quotes the first answer back, and pays only for the second."""

    def __init__(self, question):
        self._question, self._asked_again = question, False

    def reset(self, seed):
        return Prompt.user(f"{self._question.text}\nGive only the answer.", "Answer:", "\n")

    def step(self, text):
        if self._asked_again:
            return Step({"answer": float(text.strip() == self._question.answer)})
        self._asked_again = True
        reply = f"Not{text.rstrip()}? {self._question.text}\nGive only the answer."
        return Step({}, (Message("user", reply),), done=False)


class AskAgain(Task):
    version, levels, max_turns = 1, (1,), 2

    def __init__(self, inner):
        self._inner = inner

    def question(self, level, seed):
        made = self._inner.question(level, seed)
        return Question("again", 1, level, seed, made.text, made.answer)

    def env(self, question, format):
        return AskAgainEnv(question)
