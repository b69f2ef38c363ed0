"""Notices when a node's groups all have equal rewards, so that its rounds teach nothing, and says why."""

import logging
from collections import Counter
from typing import NamedTuple

from swarmnode.storage.records import ExampleReply, ReplyCause, RoundMetrics

log = logging.getLogger(__name__)

_GROUPS_IN_A_ROW = 24
_ADVICE: dict[ReplyCause, str] = {
    "cut_off": "Most answers are cut off at the token limit. Raise --max-new-tokens.",
    "no_answer": (
        "Most replies hold no answer where the answer format expects one. "
        "Choose a simpler --answer-format, or a model that follows instructions."
    ),
    "wrong_format": (
        "Most replies end with the right answer, but in a form that earns nothing. "
        "Choose another --answer-format, or say the form in --instruction."
    ),
    "wrong_answer": "Most answers are wrong. Choose easier levels with --tasks, or a larger --model.",
    "same_reward": "The reward functions score all replies to a question alike. Check them on this reply.",
    "right": "The questions are too easy. Choose harder levels with --tasks.",
}
# A file has no levels to choose from.
_ADVICE_FOR_FILES = _ADVICE | {
    "wrong_answer": (
        "Most answers are wrong. Check that the file's own answers or tests are right, "
        "and then add easier rows, or use a larger --model."
    ),
    "right": "The model already gets these rows right. Add harder rows, or stop here.",
}


class Advice(NamedTuple):
    text: str = ""
    reply: ExampleReply | None = None


class SignalWatch:
    def __init__(self) -> None:
        self._patience = _GROUPS_IN_A_ROW
        self._start_again()

    def _start_again(self) -> None:
        self._groups = 0  # since the node last had something to learn from
        self._causes = Counter[ReplyCause]()
        self._examples: dict[ReplyCause, ExampleReply] = {}

    def advice_after(self, metrics: RoundMetrics) -> Advice:
        """Why the node is not learning, or empty advice if it is. It is logged at growing intervals."""
        if (
            metrics.groups_flat < metrics.groups_local
            or metrics.demonstrations_made
            or metrics.demonstrations_used
            or metrics.answers_used
        ):
            self._start_again()
            return Advice()
        self._groups += metrics.groups_local
        for example in metrics.examples:
            self._causes[example.cause] += example.count
            self._examples.setdefault(example.cause, example)  # the first, so that it can be read in peace
        if self._groups < _GROUPS_IN_A_ROW:
            return Advice()
        cause, reply = self._cause()
        text = f"The last {self._groups:,} groups had equal rewards, so they teach nothing. {cause}"
        if self._groups >= self._patience:
            self._patience = 4 * self._groups
            lines = [f"  {name}: {value}" for name, value in reply_rows(reply)]
            log.warning("%s", "\n".join([text, *lines]))
        return Advice(text, reply)

    def _cause(self) -> Advice:
        if not self._causes:
            return Advice("The scorer gives no scores, and node.log in the home says why.")
        ((cause, _),) = self._causes.most_common(1)
        example = self._examples[cause]
        advice = _ADVICE_FOR_FILES if example.is_from_file else _ADVICE
        return Advice(advice[cause], None if cause == "right" else example)


def reply_rows(reply: ExampleReply | None) -> list[tuple[str, str]]:
    """A reply for the terminal. Its texts are escaped, since they may hold control characters."""
    if reply is None:
        return []
    texts = {"Question": reply.question, "Its reply": reply.text, "True answer": reply.expected}
    return [(name, repr(text)) for name, text in texts.items() if text is not None]
