"""How an answer is asked for, and how a completion is scored. No text is ever evaluated."""

from collections.abc import Callable
from dataclasses import dataclass

from swarmnode.tasks.task import Question


@dataclass(frozen=True)
class AnswerFormat:
    instruction: str
    opening: str  # the words that the model's turn begins with
    stop: str  # a completion ends here, or at the model's end token
    extract: Callable[[str], str | None]

    def ask(self, question: Question) -> str:
        return f"{question.text}\n{self.instruction}"

    def score(self, question: Question, text: str, finished: bool) -> float:
        """1 for a finished completion whose answer is the right one and nothing else, otherwise 0."""
        given = self.extract(text) if finished else None
        return float(given is not None and _normalise(given) == _normalise(question.answer))


def _normalise(answer: str) -> str:
    return answer.strip(" \t\r\n").removesuffix(".").lower()


def _only_line(text: str) -> str | None:
    return None if "\n" in text.removesuffix("\n") else text


def _closing_tags(text: str) -> str | None:
    if text.count("<answer>") != 1 or text.count("</answer>") != 1:
        return None
    answer, closed, rest = text.partition("<answer>")[2].partition("</answer>")
    return answer if closed and not rest.strip(" \t\r\n") else None


ANSWER_FORMATS = {
    "short": AnswerFormat("Give only the answer.", "Answer:", "\n", _only_line),
    "reasoning": AnswerFormat(
        "Think step by step, then give the final answer between <answer> and </answer>.",
        "",
        "</answer>",
        _closing_tags,
    ),
}
