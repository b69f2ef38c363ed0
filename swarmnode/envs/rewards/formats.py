"""How an answer is asked for, and where in a completion it is found."""

from collections.abc import Callable
from dataclasses import dataclass

from swarmnode.types import Question


@dataclass(frozen=True)
class AnswerFormat:
    instruction: str
    opening: str  # the words that the model's turn begins with
    stop: str  # a completion ends here, or at the model's end token
    extract: Callable[[str], str | None]
    template: str

    def ask(self, question: Question) -> str:
        return f"{question.text}\n{self.instruction}"

    def write(self, answer: str) -> str:
        """The shortest completion that gives this answer."""
        return self.template.format(answer)


def _only_line(text: str) -> str | None:
    return None if "\n" in text.removesuffix("\n") else text


def _closing_tags(text: str) -> str | None:
    if text.count("<answer>") != 1 or text.count("</answer>") != 1:
        return None
    answer, closed, rest = text.partition("<answer>")[2].partition("</answer>")
    return answer if closed and not rest.strip(" \t\r\n") else None


ANSWER_FORMATS = {
    "short": AnswerFormat("Give only the answer.", "Answer:", "\n", _only_line, " {}"),
    "bare": AnswerFormat("Give only the answer.", "", "\n", _only_line, "{}"),
    "reasoning": AnswerFormat(
        "Think step by step, then give the final answer between <answer> and </answer>.",
        "",
        "</answer>",
        _closing_tags,
        "<answer>{}</answer>",
    ),
}
