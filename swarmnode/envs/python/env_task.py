"""A task made of a user's environment, which runs in a worker process."""

import logging
from collections.abc import Sequence
from typing import Any, get_args

from swarmnode.data.rows import MAX_QUESTION_BYTES
from swarmnode.envs.multi_turn.task import MultiTurnTask
from swarmnode.envs.python.worker import CallFailed, Worker
from swarmnode.envs.task import NoQuestion
from swarmnode.errors import RepeatedWarnings, Unscorable
from swarmnode.protocol.manifest import FormatName, TaskEntry
from swarmnode.protocol.messages import MAX_TURNS
from swarmnode.types import Message, Step

log = logging.getLogger(__name__)

_TRIAL_SEEDS = 8
_TRIAL_ACTIONS = ("1", "[2]", "yes", "look", "", "3")


class PythonEnvTask(MultiTurnTask):
    has_successes = False  # rewards have any scale, so no episode counts as "right"

    def __init__(self, entry: TaskEntry, worker: Worker) -> None:
        self.id, self.version = entry.id, entry.version
        self._worker, self._warnings = worker, RepeatedWarnings(log)
        described = worker.describe()["env"]
        self.max_turns, self.required_format = described["max_turns"], described["answer_format"]
        self.hides_its_seed = described["hides_its_seed"]

    def opening(self, level: int, seed: int) -> Sequence[Message]:
        try:
            return [Message(role, _checked(text)) for role, text in self._worker.call("opening", level, seed)]
        except CallFailed as failure:
            self._warnings.warn("The task %s made no question: %r.", self.id, str(failure))
            raise NoQuestion(str(failure)) from None

    def play(self, level: int, seed: int, actions: Sequence[str]) -> Step:
        try:
            observation, rewards, done = self._worker.call("play", level, seed, list(actions))
            said = (Message("user", _checked(observation)),) if observation or not done else ()
        except CallFailed as failure:
            self._warnings.warn("The task %s failed, so the episode is left out: %r.", self.id, str(failure))
            raise Unscorable(str(failure)) from None
        return Step(rewards, said, done)


def require_deterministic(worker: Worker, levels: Sequence[int]) -> None:
    """Raises CallFailed unless the environment's settings are valid and its episodes are deterministic.

    Trial episodes are played interleaved, then one by one in a new process, and the results must be equal.
    """
    described = worker.describe()["env"]
    if type(described["max_turns"]) is not int or not 1 <= described["max_turns"] <= MAX_TURNS:
        raise CallFailed(f"`max_turns` must be a whole number from 1 to {MAX_TURNS}")
    if described["answer_format"] not in get_args(FormatName):
        raise CallFailed(f"`answer_format` must be one of {', '.join(get_args(FormatName))}")
    games = [(levels[seed % len(levels)], seed) for seed in range(_TRIAL_SEEDS)]
    turns = range(min(len(_TRIAL_ACTIONS), described["max_turns"]) + 1)

    def record(order: list[tuple[tuple[int, int], int]]) -> dict[tuple[tuple[int, int], int], Any]:
        seen: dict[tuple[tuple[int, int], int], Any] = {}
        for game, turn in order:
            if not turn:
                seen[game, turn] = worker.call("opening", *game)
            elif (game, turn - 1) in seen and (turn == 1 or not seen[game, turn - 1][2]):
                seen[game, turn] = worker.call("play", *game, _TRIAL_ACTIONS[:turn])
        return seen

    first = record([(game, turn) for turn in turns for game in games])
    worker.stop()
    again = record([(game, turn) for game in reversed(games) for turn in turns])
    for (game, turn), result in first.items():
        if again.get((game, turn)) != result:
            raise CallFailed(
                f"it does not replay: seed {game[1]} gave two results after {turn} steps. "
                "Take all randomness from the seed, keep state in the instance, and use no clock"
            )


def _checked(text: str) -> str:
    if len(data := text.encode(errors="replace")) > MAX_QUESTION_BYTES:
        raise CallFailed(f"it said more than {MAX_QUESTION_BYTES:,} bytes at once")
    return data.decode()
