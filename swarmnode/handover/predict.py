"""Answers new questions with a trained model, prompted as in training."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from swarmnode.config.settings import Settings
from swarmnode.data.answers.markup import after_thinking
from swarmnode.data.importing import read_questions
from swarmnode.data.readers.json_text import write_json
from swarmnode.envs.code.finding import find_code
from swarmnode.envs.prompting import Prompting
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.weights import Weights, in_batches
from swarmnode.model.planning.workload import Workload
from swarmnode.progress import working
from swarmnode.storage.home import Home
from swarmnode.storage.output import drafting, require_new
from swarmnode.swarm.organising.file_flags import recall_file_flags
from swarmnode.types import Message, Question, Turn

if TYPE_CHECKING:
    from swarmnode.trainer.policy import ModelPolicy

log = logging.getLogger(__name__)

_PLAIN_CHAT = Prompting(answer_format="free", max_new_tokens=512)
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".jsonl": ""}
_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?!\d*\.?\d*\Z))")  # what a spreadsheet would run; -5 is a number


@dataclass(frozen=True)
class Prediction:
    answer: str | None  # None if the reply has none, was cut off, or the question is too long for the model
    reply: str
    problem: str | None = None  # why there is no answer


class Predictor:
    """Loads the model at its first call, and keeps it."""

    def __init__(self, weights: Weights, settings: Settings) -> None:
        prompting = weights.prompting()
        if (prompting and prompting.tools) or (weights.manifest and not prompting):
            raise SwarmnodeError(
                "This model was trained with tools, or on tasks that make their own prompts, and `predict` "
                "has no environment for them.",
                "Use `swarmnode eval --test-tasks FILE --greedy --save OUT`, or `swarmnode chat`.",
            )
        self._prompting = prompting or _PLAIN_CHAT
        self._weights = weights
        self._policy: ModelPolicy | None = None
        self._limit = settings.max_new_tokens or self._prompting.max_new_tokens
        self._settings = settings.model_copy(update={"max_new_tokens": self._limit, "group_size": 2})

    @property
    def gives_whole_replies(self) -> bool:
        """Whether a reply is the answer and nothing more."""
        return not (self._prompting.is_code or self._prompting.style.asks_for_reasoning)

    def predict(self, questions: Sequence[tuple[str, tuple[Message, ...]]]) -> list[Prediction]:
        """A greedy prediction for each (question, the messages before it)."""
        style = self._prompting.style
        prompts = [style.prompt(Question("", 0, 0, 0, text, "", context)) for text, context in questions]
        lengths = [sum(len(text) for _, text in prompt.messages) for prompt in prompts]
        if self._policy is None:
            work = Workload.of(self._settings, None, max(lengths, default=0))
            self._policy = self._weights.load_base(self._settings, work)
            self._weights.apply(self._policy)
        sampler, found = self._policy.sampler, list[Prediction]()
        with working("Predicting", len(prompts), "rows") as predicting:
            for batch in in_batches(prompts, self._policy):
                found += map(self._read, sampler.sample(batch, 1, self._limit, seed=0, greedy=True))
                predicting.advance(len(batch))
        for problem, count in Counter(one.problem for one in found if one.problem).items():
            log.warning("%d of %d questions have no answer: %s.", count, len(found), problem)
        return found

    def _read(self, turns: Sequence[Turn]) -> Prediction:
        if not turns:
            return Prediction(None, "", "the question is too long for this model")
        style, text = self._prompting.style, turns[0].text
        if not turns[0].finished:
            return Prediction(None, text, "the reply was cut off at --max-new-tokens")
        if self._prompting.is_code:
            answer = find_code(after_thinking(style.opening + text), ()).strip("\n")
        else:
            answer = (style.extract(text if style.thinking else after_thinking(text)) or "").strip()
        return Prediction(answer or None, text, None if answer else "the reply gives none")


def predict_file(predictor: Predictor, name: str, out: Path, settings: Settings) -> Path:
    """Writes each row of the file `name` to `out`, with its prediction in a new column."""
    if (separator := _SEPARATORS.get(out.suffix.lower())) is None:
        raise SwarmnodeError(f"{out} must end in {' or '.join(_SEPARATORS)}.")
    require_new(out.parent, [out.name])
    settings = recall_file_flags(settings, Home(settings.home), [name], "predict")
    rows = list(read_questions(name, settings))
    found = predictor.predict([(row.question, row.context) for row, _ in rows])
    added: dict[str, list[str | None]] = {"prediction": [one.answer for one in found]}
    if not predictor.gives_whole_replies:
        added["reply"] = [one.reply for one in found]
    if any(one.problem for one in found):
        added["problem"] = [one.problem for one in found]
    taken = dict.fromkeys(column for _, cells in rows for column in cells if column)
    names = {column: _free_name(column, taken) for column in added}
    records = (
        {column: cell for column, cell in cells.items() if column}
        | {names[column]: values[place] for column, values in added.items()}
        for place, (_, cells) in enumerate(rows)
    )
    encoding = "utf-8-sig" if separator else "utf-8"  # without the mark, Excel reads a local code page
    with drafting(out.parent) as draft, (draft / out.name).open("w", encoding=encoding, newline="") as file:
        if separator:
            _write_table(file, [*taken, *names.values()], records, separator)
        else:
            file.writelines(f"{_json_object(record)}\n" for record in records)
    log.info("Wrote %d rows to %s, with the answers under %s.", len(rows), out, names["prediction"])
    return out


def _free_name(column: str, taken: Mapping[str, None]) -> str:
    """A name for a new column that replaces none of the user's."""
    return _free_name(f"new_{column}", taken) if column in taken else column


def _json_object(record: Mapping[str, object]) -> str:
    """One line of JSON, with the columns in their order and numbers as the file spelt them."""
    return "{" + ", ".join(f"{write_json(key)}: {write_json(value)}" for key, value in record.items()) + "}"


def _write_table(
    file: TextIO, columns: list[str], records: Iterable[Mapping[str, object]], separator: str
) -> None:
    writer = csv.writer(file, delimiter=separator)
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(record.get(column)) for column in columns] for record in records)


def _as_text(cell: object) -> str:
    """A cell for a spreadsheet. An apostrophe keeps text that looks like a formula from being run."""
    text = "" if cell is None else cell if isinstance(cell, str) else write_json(cell)
    return f"'{text}" if _FORMULA.match(text) else text
