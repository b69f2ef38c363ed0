"""How a run resumes.

The state of thousands of coroutines cannot be saved, but it follows from the seed and from what the
models answered. So a checkpoint holds the weights and those answers, and a resumed run plays the
network again from the start, reading the answers back until it has caught up.
"""

import json
import shutil
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swarmnode.sim.layout import ROUNDS_FILE
from swarmnode.storage.checkpoints import Checkpoints
from swarmnode.storage.files import FORMAT
from swarmnode.types import Lesson, Prompt, Sample, StepFailed, StepReport

if TYPE_CHECKING:
    from swarmnode.trainer.adapter_slots import AdapterSlot

_ANSWERS_FILE = "answers.jsonl"
_CHECKPOINT_SECONDS = 120.0


class Journal:
    def __init__(self, folder: Path) -> None:
        self._checkpoints = Checkpoints(folder / "checkpoints", kept=1)
        self._resumed = self._checkpoints.latest()
        self._saved = self._resumed.round if self._resumed else 0  # in rounds, of all nodes together
        self._played, self._saved_at = 0, time.monotonic()
        self._rounds, self._answers = folder / ROUNDS_FILE, folder / _ANSWERS_FILE
        for path in (self._rounds, self._answers):
            if self._resumed:
                shutil.copyfile(self._resumed.folder / path.name, path)
            else:
                path.write_bytes(b"")
        self._earlier = deque(self._answers.read_text().splitlines())
        self._seats: dict[str, AdapterSlot] = {}

    def wrap(self, name: str, seat: "AdapterSlot") -> "JournalledPolicy":
        self._seats[name] = seat
        if self._resumed:
            seat.load(self._resumed.folder / name)
        return JournalledPolicy(seat, self)

    def answer(self, work: Callable[[], Any]) -> Any:
        if self._earlier:
            text = self._earlier.popleft()
        else:
            try:
                text = json.dumps(work())
            except StepFailed as error:
                text = json.dumps(str(error))
            with self._answers.open("a") as file:
                file.write(text + "\n")
        found = json.loads(text)
        if isinstance(found, str):
            raise StepFailed(found)
        return found

    def record(self, line: dict[str, Any]) -> None:
        self._played += 1
        if self._played > self._saved:
            with self._rounds.open("a") as file:
                file.write(json.dumps({"format": FORMAT} | line) + "\n")

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= _CHECKPOINT_SECONDS:
            self.save()

    def save(self) -> None:
        def write(folder: Path) -> None:
            for path in (self._rounds, self._answers):
                shutil.copyfile(path, folder / path.name)
            for name, seat in self._seats.items():
                (folder / name).mkdir()
                seat.save(folder / name)

        if self._played > self._saved:
            self._checkpoints.save(self._played, 0, write)
            self._saved, self._saved_at = self._played, time.monotonic()


class JournalledPolicy:
    def __init__(self, seat: "AdapterSlot", journal: Journal) -> None:
        self._seat, self._journal = seat, journal

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Sample]]:
        def work() -> list[list[Any]]:
            groups = self._seat.sample(prompts, count, max_new_tokens, seed, greedy)
            return [[(one.text, one.finished, one.tokens, one.logprobs) for one in group] for group in groups]

        return [
            [
                Sample(text, finished, tuple(tokens), tuple(logprobs))
                for text, finished, tokens, logprobs in group
            ]
            for group in self._journal.answer(work)
        ]

    def learn(self, lessons: Sequence[Lesson]) -> StepReport:
        trained, *figures = self._journal.answer(lambda: astuple(self._seat.learn(lessons)))
        return StepReport(tuple(trained), *figures)

    def mark_good(self) -> None:
        self._journal.answer(self._seat.mark_good)

    def roll_back(self) -> None:
        self._journal.answer(self._seat.roll_back)
