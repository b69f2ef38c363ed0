"""`swarmnode tasks score`: the rewards that a swarm would give to completions from a file."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TypedDict

from swarmnode.config.models import SwarmSettings
from swarmnode.config.user_input import existing_file
from swarmnode.data.import_state import ImportState
from swarmnode.data.readers.encoding import open_text
from swarmnode.data.readers.json_text import read_records
from swarmnode.envs.catalog import open_named_tasks
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.task import NoQuestion
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.storage.blobs import BlobStore
from swarmnode.swarm.organising.rules import manifest_for
from swarmnode.types import Episode, Turn

log = logging.getLogger(__name__)

_LINE = 'Write each line like {"row": 0, "completion": "..."}.'


class ScoreReport(TypedDict):
    answer_format: str
    scores: list[float | None]  # None where the scorer failed
    parts: dict[str, list[float | None]]  # by reward function
    observations: list[list[str]]  # what the tests, the tools or the environment replied


def score_answers(settings: SwarmSettings, store: BlobStore, name: str) -> ScoreReport:
    source = ImportState(name, encoding=settings.encoding)
    answers = list(_answers(source))
    (entry, task), *others = open_named_tasks(settings.tasks, settings, store)
    if others:
        raise SwarmnodeError("Rows belong to one task. Name one file, or one task like swaps:2.")
    manifest = manifest_for("score", bytes(16), [entry], settings.rules(), store)
    log.info("Answers are read in the %s format; --answer-format sets another.", manifest.answer_format)
    tasks = TaskSet(manifest, (), store, for_training=False)
    tasks.require_judge()
    runners = []
    for place, (row, turns) in enumerate(answers):
        try:
            stored = task.rows.row_from_source(row) if isinstance(task, FileTask) else row
            if stored is None:
                raise source.error_in_row(
                    place, f"row {row} of {entry.id} was skipped, as it cannot be used."
                )
            runner = tasks.start(task.question(entry.levels[0], stored))
        except NoQuestion as cause:
            problem = f"{entry.id} has no row {row}: {cause}, counted from 0."
            raise source.error_in_row(place, problem) from None
        runners.append(runner)
        if len(turns) == 1:  # start now, so that a judge can score several answers in parallel
            runner.begin_scoring(turns[0])
    episodes = list[Episode | None]()
    for place, (runner, (_, turns)) in enumerate(zip(runners, answers, strict=True)):
        try:
            for number, turn in enumerate(turns):
                if runner.over:
                    problem = f"the episode is over after turn {number}. Remove the rest."
                    raise source.error_in_row(place, problem)
                runner.step(replace(turn, text=turn.text.removeprefix(runner.next_prompt().opening)))
            episodes.append(runner.episode())
        except Unscorable:
            episodes.append(None)
    groups = defaultdict[int, dict[int, Episode]](dict)  # a row's completions are one group
    for place, episode in enumerate(episodes):
        if episode:
            groups[episode.question.seed][place] = episode
    for group in groups.values():
        for place, scored in zip(group, tasks.scored(list(group.values())), strict=True):
            episodes[place] = scored
    names = entry.reward.weights if entry.reward else ()
    return {
        "answer_format": manifest.answer_format,
        "scores": [one.reward if one else None for one in episodes],
        "parts": {name: [one.rewards.get(name) if one else None for one in episodes] for name in names},
        "observations": [
            [text for turn in one.turns for _, text in turn.observation] if one else [] for one in episodes
        ],
    }


def _answers(source: ImportState) -> Iterator[tuple[int, list[Turn]]]:
    with open_text(existing_file(source.name), source) as file:
        for line, record in read_records(file, source):
            source.lines.append(line)
            items = record.items() if isinstance(record, dict) else ()
            fields = {key.strip().lower(): value for key, value in items}
            row, text = str(fields.get("row")).strip().removesuffix(".0"), fields.get("completion")
            texts = text if isinstance(text, list) and text else [text]
            is_row_number = row.isascii() and row.isdigit() and len(row) < 20
            if not (is_row_number and all(isinstance(one, str) for one in texts)):
                cause = f"it lacks a `row` that counts from 0, or a `completion` that is text. {_LINE}"
                raise source.error_in_row(len(source.lines) - 1, cause)
            *earlier, last = map(str, texts)
            finished = fields.get("finished") is not False
            yield int(row), [*(Turn(one, True) for one in earlier), Turn(last, finished)]
    if not source.lines:
        raise SwarmnodeError(f"{source.name} has no completions. {_LINE}")
