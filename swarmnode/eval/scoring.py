"""`swarmnode tasks score`: the rewards that a swarm would give to completions from a file."""

import logging
from collections.abc import Iterator
from typing import Any, TypedDict

from swarmnode.config.models import SwarmSettings
from swarmnode.config.user_input import existing_file
from swarmnode.data.encoding import open_text
from swarmnode.data.json_text import read_records
from swarmnode.data.source import Source
from swarmnode.envs.catalog import gather
from swarmnode.envs.episode import EpisodeRunner
from swarmnode.envs.rewards.formats import format_of
from swarmnode.envs.task import NoQuestion
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.storage.blobs import BlobStore
from swarmnode.swarm.rules import manifest_for
from swarmnode.types import Turn

log = logging.getLogger(__name__)

_LINE = 'Write each line like {"row": 0, "completion": "..."}.'


class ScoreReport(TypedDict):
    answer_format: str
    scores: list[float | None]  # None where the scorer failed
    parts: dict[str, list[float | None]]  # of reward functions


def score_answers(settings: SwarmSettings, store: BlobStore, name: str) -> ScoreReport:
    source = Source(name)
    answers = list(_answers(source))
    (entry, task), *others = gather(settings.tasks, settings, store)
    if others:
        raise SwarmnodeError("Rows belong to one task. Name one file, or one task like swaps:2.")
    manifest = manifest_for("score", bytes(16), [entry], settings.rules(), store)
    log.info("Answers are read in the %s format; --answer-format sets another.", manifest.answer_format)
    style, rewards = format_of(manifest), list[dict[str, float] | None]()
    for place, (row, turn) in enumerate(answers):
        try:
            question = task.question(entry.levels[0], row)
        except NoQuestion as cause:
            raise source.error_in_row(
                place, f"{entry.id} has no row {row}: {cause}, counted from 0."
            ) from None
        runner = EpisodeRunner(question, task.env(question, style))
        try:
            runner.step(Turn(turn.text.removeprefix(style.opening), turn.finished))
            rewards.append(dict(runner.episode().rewards))
        except Unscorable:
            rewards.append(None)
    names = entry.reward.weights if entry.reward else ()
    return {
        "answer_format": manifest.answer_format,
        "scores": [None if parts is None else sum(parts.values(), 0.0) for parts in rewards],
        "parts": {name: [(parts or {}).get(name) for parts in rewards] for name in names},
    }


def _answers(source: Source) -> Iterator[tuple[int, Turn]]:
    with open_text(existing_file(source.name), source) as file:
        for line, record in read_records(file, source):
            source.lines.append(line)
            fields: dict[str, Any] = record if isinstance(record, dict) else {}
            fields = {key.strip().lower(): value for key, value in fields.items()}
            row, text = str(fields.get("row")).strip().removesuffix(".0"), fields.get("completion")
            if not (row.isascii() and row.isdigit() and len(row) < 20 and isinstance(text, str)):
                cause = f"it lacks a `row` that counts from 0, or a `completion` that is text. {_LINE}"
                raise source.error_in_row(len(source.lines) - 1, cause)
            yield int(row), Turn(str(text), fields.get("finished") is not False)
    if not source.lines:
        raise SwarmnodeError(f"{source.name} has no completions. {_LINE}")
