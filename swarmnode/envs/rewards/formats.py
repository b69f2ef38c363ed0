"""How an answer is asked for, and where in a completion it is found."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from swarmnode.data.answers.final_answers import final_answer
from swarmnode.data.answers.markup import END_OF_THINKING, THINK, after_thinking
from swarmnode.protocol.manifest import Manifest
from swarmnode.types import Message, Prompt, Question

if TYPE_CHECKING:
    from swarmnode.envs.prompting import Prompting

ONE_LINE_FORMATS = ("short", "bare")
ASKS_FOR_A_MARK = re.compile(r"\\boxed|####")
_BOXED_INSTRUCTION = "Think step by step, then give the final answer in \\boxed{}."


@dataclass(frozen=True)
class AnswerFormat:
    instruction: str
    opening: str  # the words that the model's turn begins with
    stop: str | None  # a completion ends here, or at the model's end token
    extract: Callable[[str], str | None]
    template: str
    system_prompt: str | None = None
    thinking: bool = False
    has_own_instruction: bool = False  # the organiser set the instruction, so no task may replace it

    @property
    def is_one_line(self) -> bool:
        return self.stop == "\n"

    @property
    def asks_for_reasoning(self) -> bool:
        return self.thinking or not (self.is_one_line or self.template == "{}")

    def with_instruction(self, instruction: str) -> "AnswerFormat":
        return self if self.has_own_instruction else replace(self, instruction=instruction)

    def ask(self, question: Question) -> str:
        said = "".join([*(message.content for message in question.context), question.text])
        is_told = self.instruction == _BOXED_INSTRUCTION and ASKS_FOR_A_MARK.search(said)
        return f"{question.text}\n{self.instruction}" if self.instruction and not is_told else question.text

    def prompt(self, question: Question) -> Prompt:
        """The prompt for a question. A row's own system prompt replaces the swarm's."""
        messages = (*question.context, Message("user", self.ask(question)))
        if self.system_prompt and messages[0].role != "system":
            messages = (Message("system", self.system_prompt), *messages)
        return Prompt(messages, self.opening, self.stop, thinking=self.thinking)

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
    "boxed": AnswerFormat(_BOXED_INSTRUCTION, "", None, final_answer, "\\boxed{{{}}}"),
    "free": AnswerFormat("", "", None, after_thinking, "{}"),
}


def format_of(manifest: "Manifest | Prompting") -> AnswerFormat:
    base = ANSWER_FORMATS[manifest.answer_format]
    style = replace(base, system_prompt=manifest.system_prompt)
    if manifest.instruction is not None:
        style = replace(style, instruction=manifest.instruction, has_own_instruction=True)
    if not manifest.thinking:
        return style
    # Every model's turn opens with <think>, whatever its chat template does, so peers' texts are alike.
    return replace(
        style,
        opening=f"{THINK}\n",
        stop=None,
        extract=lambda text: base.extract(after_thinking(text)) if END_OF_THINKING in text else None,
        template=f"{END_OF_THINKING}\n\n{base.template}",
        thinking=True,
    )
