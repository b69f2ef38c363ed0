"""Lets a simulated run resume after it was stopped.

The state of thousands of coroutines cannot be saved, but it follows from the seed and from what the models
answered. So a checkpoint holds the weights and those answers. A resumed run plays the network again from the
start, and reads the answers back until it has caught up.
"""

import json
import shutil
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from swarmnode.errors import StepFailed
from swarmnode.inference.turns import TurnRequest
from swarmnode.sim.layout import ROUNDS_FILE
from swarmnode.storage.checkpoints import WEIGHTS, Checkpoints
from swarmnode.storage.files import json_line, write_atomically
from swarmnode.storage.records import RoundMetrics
from swarmnode.types import Follow, Observation, Prompt, Team, Trainer, TrainStep, Turn, UpdateReport

if TYPE_CHECKING:
    from swarmnode.trainer.adapter_slots import AdapterSlot
    from swarmnode.types import Vector

_ANSWERS_FILE = "answers.jsonl"
_NO_ANSWER = json.dumps(None)
_CHECKPOINT_SECONDS = 120.0


class Journal:
    def __init__(self, folder: Path, can_resume: bool = True) -> None:
        """A team's run cannot resume, because its exchanges need the weights of every moment."""
        self._can_resume = can_resume
        self._checkpoints = Checkpoints(folder / "checkpoints", kept=1)
        self._resumed = self._checkpoints.latest()
        self._saved = self._resumed.round if self._resumed else 0  # the total rounds of all nodes
        self._played, self._saved_at = 0, time.monotonic()
        self._rounds, self._answers = folder / ROUNDS_FILE, folder / _ANSWERS_FILE
        for path in (self._rounds, self._answers):
            # In one step, so that the dashboard never sees a lengthened run fall back to its start.
            saved = (self._resumed.folder / path.name).read_bytes() if self._resumed else b""
            write_atomically(path, saved, durable=False, private=False)
        self._earlier = deque(self._answers.read_text().splitlines())
        self._slots: dict[str, AdapterSlot] = {}

    def saved_weights(self, name: str) -> Path | None:
        """The weights that node `name` resumes from, if the run is resumed."""
        return self._resumed.folder / name / WEIGHTS if self._resumed else None

    def wrap(self, name: str, slot: "AdapterSlot") -> "JournalledPolicy":
        self._slots[name] = slot
        if self._resumed:
            slot.activate().trainer.load(self._resumed.folder / name)
        return JournalledPolicy(slot, self)

    def answer(self, work: Callable[[], Any]) -> Any:
        while self._earlier and self._earlier[0] == _NO_ANSWER:
            self._earlier.popleft()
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

    def act(self, work: Callable[[], None]) -> None:
        """Keeps or restores the best weights, unless the resumed checkpoint already reflects that.

        Such steps have no answer, and the journal may lack some. So they never consume another call's answer.
        """
        if not self._earlier:
            self.answer(work)
        elif self._earlier[0] == _NO_ANSWER:
            self._earlier.popleft()

    def record(self, metrics: RoundMetrics) -> None:
        self._played += 1
        if self._played > self._saved:
            with self._rounds.open("ab") as file:
                file.write(json_line(metrics.as_json()))

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= _CHECKPOINT_SECONDS:
            self.save()

    def save(self) -> None:
        def write(folder: Path) -> None:
            for path in (self._rounds, self._answers):
                shutil.copyfile(path, folder / path.name)
            for name, slot in self._slots.items():
                (folder / name).mkdir()
                slot.activate().trainer.save(folder / name)

        if self._can_resume and self._played > self._saved:
            self._checkpoints.save(self._played, 0, write)
            self._saved, self._saved_at = self._played, time.monotonic()


class JournalledPolicy(Trainer):
    """A simulated node's sampler and trainer, whose answers are recorded in the journal."""

    def __init__(self, slot: "AdapterSlot", journal: Journal) -> None:
        self.version = 0  # counted here too, since the slot's version is ahead while a run catches up
        self.hidden_size = slot.hidden_size
        self._policy, self._answer, self._act = slot.activate, journal.answer, journal.act

    def sample(
        self, prompts: Sequence[Prompt], count: int, max_new_tokens: int, seed: int, greedy: bool = False
    ) -> list[list[Turn]]:
        def work() -> list[list[Any]]:
            groups = self._policy().sampler.sample(prompts, count, max_new_tokens, seed, greedy)
            return [[(one.text, one.finished, one.tokens, one.logprobs) for one in group] for group in groups]

        return [
            [
                Turn(text, finished, tuple(tokens), tuple(logprobs))
                for text, finished, tokens, logprobs in group
            ]
            for group in self._answer(work)
        ]

    def converse(self, request: TurnRequest, follow: Follow) -> list[int]:
        is_catching_up = True

        def work() -> list[Any]:
            nonlocal is_catching_up
            is_catching_up, turns = False, []

            def noting(place: int, number: int, turn: Turn) -> Observation:
                turns.append((place, number, turn.text, turn.finished, turn.tokens, turn.logprobs))
                return follow(place, number, turn)

            return [self._policy().sampler.converse(request, noting), turns]

        too_long, turns = self._answer(work)
        for place, number, text, finished, tokens, logprobs in turns if is_catching_up else ():
            follow(place, number, Turn(text, finished, tuple(tokens), tuple(logprobs)))
        return list(too_long)

    def update(self, steps: Sequence[TrainStep]) -> UpdateReport:
        report = UpdateReport(*self._answer(lambda: self._policy().trainer.update(steps)))
        self.version += any(report.trained)
        return report

    def latest_weights(self) -> "Vector":
        return self._policy().trainer.latest_weights()

    def join(self, team: Team) -> None:
        self._policy().trainer.join(team)

    def sync_with_team(self) -> None:
        self._policy().trainer.sync_with_team()

    def mark_good(self) -> None:
        self._act(lambda: self._policy().trainer.mark_good())

    def roll_back(self) -> None:
        self._act(lambda: self._policy().trainer.roll_back())
        self.version += 1
