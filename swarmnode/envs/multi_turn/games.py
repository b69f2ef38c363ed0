"""Built-in multi-turn games. Any change to their texts or rewards needs a new task version."""

import re
from collections.abc import Sequence

from swarmnode.envs.dice import Dice
from swarmnode.envs.multi_turn.task import MultiTurnTask
from swarmnode.types import Message, Step

_COLOURS = ("red", "blue", "green", "yellow", "black", "white", "pink", "grey", "brown", "purple")


def _reply(text: str, won: bool = False) -> Step:
    return Step({"answer": float(won)}, (Message("user", text),), done=won)


class _Game(MultiTurnTask):
    version, levels = 1, (1, 2, 3)
    required_format = "short"
    hides_its_seed = True
    max_turns = 6

    def _dice(self, level: int, seed: int) -> Dice:
        return Dice(self.id, self.version, level, seed)


class GuessNumber(_Game):
    """Guess a secret number. Binary search always wins, with no guess to spare."""

    id = "guess-number"

    def opening(self, level: int, seed: int) -> Sequence[Message]:
        low, high, _ = self._range(level, seed)
        text = (
            f"I am thinking of a number from {low} to {high}. You have {level + 2} guesses. Guess a number."
        )
        return [Message("user", text)]

    def play(self, level: int, seed: int, actions: Sequence[str]) -> Step:
        secret, numbers = self._range(level, seed)[2], re.findall(r"\d{1,9}", actions[-1], re.ASCII)
        if len(numbers) != 1:
            step = _reply("Say one number.")
        elif (guess := int(numbers[0])) == secret:
            return _reply("Right.", won=True)
        else:
            step = _reply(f"It is {'higher' if secret > guess else 'lower'} than {guess}.")
        return step._replace(done=len(actions) == level + 2)

    def _range(self, level: int, seed: int) -> tuple[int, int, int]:
        dice, size = self._dice(level, seed), 2 ** (level + 2) - 1
        low = dice.between(1, 20)
        return low, low + size - 1, low + dice.below(size)


class OpenBoxes(_Game):
    """Open boxes in the order that notes give. Each box holds the note that names the next box."""

    id = "open-boxes"

    def opening(self, level: int, seed: int) -> Sequence[Message]:
        path = self._path(level, seed)
        text = "Follow the notes to find the coin. To open a box, say its colour."
        return [Message("user", f"{text} {self._note(path, 0, seed)}")]

    def play(self, level: int, seed: int, actions: Sequence[str]) -> Step:
        path = self._path(level, seed)
        named = [word for word in re.findall(r"[a-z]+", actions[-1].lower()) if word in _COLOURS]
        if set(named) != {path[len(actions) - 1][0]}:
            return _reply("That is not the box.")._replace(done=True)
        if len(actions) == len(path):
            return _reply("You found the coin.", won=True)
        return _reply(self._note(path, len(actions), seed))

    def _path(self, level: int, seed: int) -> list[list[str]]:
        """For each turn, the colours of the right box and of a decoy."""
        dice = self._dice(level, seed)
        return [dice.sample(_COLOURS, 2) for _ in range(level + 1)]

    def _note(self, path: list[list[str]], turn: int, seed: int) -> str:
        forms = ("Open the {0} box, not the {1} one.", "The {1} box is empty, so try the {0} one.")
        return f'A note says: "{Dice(self.id, seed, turn).choice(forms).format(*path[turn])}"'


GAMES = {game.id: game for game in (GuessNumber(), OpenBoxes())}
