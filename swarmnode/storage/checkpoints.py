"""Saves checkpoints atomically (write a draft, flush, rename), and verifies them before use.

A checkpoint is the folder checkpoints/round-N, with these files:

- weights.safetensors: the trained parameters by name.
- optimizer.safetensors: AdamW's NAME/exp_avg, NAME/exp_avg_sq and NAME/step.
- supervised.safetensors, after imitation of a task file: Muon's NAME/momentum and NAME/step, and NAME/lead,
  the latest weights minus their running average.
- good.safetensors: the weights of the best held-out check, if there has been one.
- policy.json: `version`, how often the weights have changed, and `updates`, the rounds that trained them.
- student.json: what rounds remember, such as success rates and the progress through task files.
- checkpoint.json: `round`, `seed` and each file's SHA-256. Every random choice of a round derives from the
  seed and the round's number, so those two are the whole random state.

A checkpoint that fails its checksums is renamed damaged-round-N.
"""

import hashlib
import logging
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from swarmnode.errors import SwarmnodeError
from swarmnode.storage.files import Damaged, flush_to_disk, read_record, write_record
from swarmnode.storage.records import SavedWeights

log = logging.getLogger(__name__)

KEPT = 3
WEIGHTS, BEST_WEIGHTS = "weights.safetensors", "good.safetensors"
LOOP_STATE = "student.json"
DRAFT, _TRASH = ".swarmnode-draft", ".swarmnode-trash"  # names that no folder of the user's has
_RECORD = "checkpoint.json"
_NAME = re.compile(r"round-\d{8,}")

WhichWeights = Literal["result", "best", "last"]


class BestCheck(NamedTuple):
    round: int
    score: float
    questions: int  # 0 if the checkpoint does not say


@dataclass(frozen=True)
class Checkpoint:
    """A verified checkpoint. `seed` and `round` are the whole random state: every draw derives from them."""

    folder: Path
    round: int
    seed: int

    def weights(self, which: WhichWeights = "result") -> tuple[Path, int]:
        """Returns (a file of weights, their round).

        The `result` of a run is its `best` weights, if a later check was worse. Otherwise it is its `last`.
        """
        is_past_best = (read_record(self.folder / LOOP_STATE) or {}).get("is_past_best")
        if which == "last" or (which == "result" and not is_past_best):
            return self.folder / WEIGHTS, self.round
        if not (best := self.best_check()):
            raise SwarmnodeError(
                "This node has made no held-out check, so it has no best weights.",
                "Leave --best out, or train for longer.",
            )
        return self.folder / BEST_WEIGHTS, best.round

    def best_check(self) -> BestCheck | None:
        """The held-out check of the weights in BEST_WEIGHTS, if there was one."""
        found = (read_record(self.folder / LOOP_STATE) or {}).get("watchdog", {})
        if not (found.get("questions") and (self.folder / BEST_WEIGHTS).exists()):
            return None
        questions = sum(reward is not None for reward in found.get("good_rewards", ()))
        return BestCheck(found["good_round"], found.get("good_score", 0.0), questions)


class Checkpoints:
    def __init__(self, folder: Path, kept: int = KEPT) -> None:
        self._folder, self._kept = folder, kept
        self.max_bytes: int | None = None  # covers the kept checkpoints and the one being written

    def exist(self) -> bool:
        return bool(self.newest_first())

    def newest_round(self) -> int | None:
        """The round of the newest checkpoint. This is quick, because it verifies nothing."""
        return next(map(_round_of, self.newest_first()), None)

    def saved_weights(self) -> SavedWeights | None:
        """What the newest checkpoint holds, unverified. It is quick enough to call every second."""
        for folder in self.newest_first():
            with suppress(OSError, SwarmnodeError, KeyError):  # it is damaged, or has just been replaced
                return _saved_weights(folder, (folder / _RECORD).stat().st_mtime_ns)
        return None

    def latest(self) -> Checkpoint | None:
        """The newest undamaged checkpoint. This only reads, so it is safe while a node runs."""
        folders = self.newest_first()
        for folder in folders:
            try:
                return _verified(folder)
            except (Damaged, OSError, KeyError, AttributeError):
                log.warning("The checkpoint %s is damaged, so an earlier one is used.", folder)
        if folders:
            raise SwarmnodeError(
                f"Every checkpoint in {self._folder} is damaged. "
                "Restore one, or move the folder away to start afresh."
            )
        return None

    def set_aside_after(self, round: int) -> None:
        """Renames the damaged checkpoints after `round`, so that they do not crowd out new checkpoints."""
        for folder in self.newest_first():
            if _round_of(folder) > round:
                target = folder.with_name(f"damaged-{folder.name}")
                shutil.rmtree(target, ignore_errors=True)
                folder.rename(target)

    def save(self, round: int, seed: int, write_tensors: Callable[[Path], None]) -> None:
        draft, trash = self._folder / DRAFT, self._folder / _TRASH
        try:
            for leftover in (draft, trash):
                shutil.rmtree(leftover, ignore_errors=True)
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.mkdir(mode=0o700)
            write_tensors(draft)
            digests = {}
            for file in sorted(filter(Path.is_file, draft.rglob("*"))):
                flush_to_disk(file)
                digests[file.relative_to(draft).as_posix()] = _digest(file)
            write_record(draft / _RECORD, {"round": round, "seed": seed, "sha256": digests})
            kept = self._how_many_to_keep(draft)
            draft.rename(self._folder / f"round-{round:08d}")
            flush_to_disk(self._folder)
            for old in self.newest_first()[kept:]:
                shutil.rmtree(old.rename(trash))  # renamed first, so that none is ever seen half deleted
        except OSError as error:
            shutil.rmtree(draft, ignore_errors=True)
            raise SwarmnodeError(
                f"Could not save round {round} in {self._folder}: {error.strerror or error}. "
                "Earlier checkpoints are whole. Make room on the disk."
            ) from error

    def _how_many_to_keep(self, draft: Path) -> int:
        size = sum(file.stat().st_size for file in draft.iterdir())
        kept = self._kept if self.max_bytes is None else min(self._kept, self.max_bytes // size - 1)
        if kept < 1 and not self.newest_first():
            log.warning("--max-disk is too small for two checkpoints of %.0f MB. One is kept.", size / 10**6)
        return max(1, kept)

    def newest_first(self) -> list[Path]:
        """The checkpoint folders, unverified. The user's own folders, such as `round-best`, are left out."""
        folders = [folder for folder in self._folder.glob("round-*") if _NAME.fullmatch(folder.name)]
        return sorted(folders, key=_round_of, reverse=True)


@lru_cache(maxsize=1)
def _saved_weights(folder: Path, _modified: int) -> SavedWeights:
    checkpoint = Checkpoint(folder, _round_of(folder), seed=0)
    saved = SavedWeights(round=checkpoint.round, result_round=checkpoint.weights()[1])
    if best := checkpoint.best_check():
        saved.best_round, saved.best_heldout = best.round, round(best.score, 9)  # it is a sum of many changes
    return saved


def _round_of(folder: Path) -> int:
    return int(folder.name.removeprefix("round-"))


def _verified(folder: Path) -> Checkpoint:
    record = read_record(folder / _RECORD)
    if (
        record is None
        or record["round"] != _round_of(folder)
        or any(_digest(folder / name) != digest for name, digest in record["sha256"].items())
    ):
        raise Damaged(str(folder))
    return Checkpoint(folder, record["round"], record["seed"])


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
