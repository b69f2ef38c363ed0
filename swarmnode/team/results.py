"""A team's held-out checks: one curve, and the best model that any member has measured."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, numpy

from swarmnode.model.adapter_source import in_peft_layout, parameter_name
from swarmnode.protocol.team import TeamCheck
from swarmnode.storage.files import write_atomically
from swarmnode.storage.team import TeamFiles, header_for

if TYPE_CHECKING:
    from swarmnode.types import Vector

log = logging.getLogger(__name__)

_MOST_POINTS = 400


class TeamResults:
    def __init__(
        self, files: TeamFiles, curve: Iterable[tuple[int, float]], rules: Callable[[], str]
    ) -> None:
        """`rules` gives the hash of the swarm's present rules. Checks under other rules rank lowest."""
        self.best, self.curve, self.rules = files.best(), sorted(curve), rules
        self.last_check: TeamCheck | None = None  # this member's own
        self._files, self._lock = files, threading.Lock()
        self._known: dict[str, TeamCheck] = {}  # each member's last check

    def is_better(self, check: TeamCheck) -> bool:
        return self.best is None or check.beats(self.best, self.rules())

    def add_own(self, check: TeamCheck, weights: "Mapping[str, Vector]") -> None:
        self.last_check = check
        self.add_to_curve([check])
        self._keep_if_best(check, weights)

    def add_to_curve(self, checks: Iterable[TeamCheck]) -> None:
        with self._lock:
            new = [check for check in checks if self._known.get(check.by) != check]
            self._known |= {check.by: check for check in new}
            curve = sorted({*self.curve, *((check.steps, check.score) for check in new)})
            self.curve = curve if len(curve) <= _MOST_POINTS else curve[::-2][::-1]

    def best_model(self) -> tuple[TeamCheck, bytes] | None:
        with self._lock:
            return (self.best, self._files.best_file.read_bytes()) if self.best else None

    def add_teammates(self, check: TeamCheck, file: bytes, size: int) -> None:
        """Stores a teammate's best model, if the file is an adapter with `size` finite weights."""
        try:
            weights = {parameter_name(name): value for name, value in numpy.load(file).items()}
        except (SafetensorError, KeyError):
            weights = {}
        is_whole = sum(value.size for value in weights.values()) == size
        if is_whole and all(one.dtype == np.float32 and np.isfinite(one).all() for one in weights.values()):
            self._keep_if_best(check, weights)
        else:
            log.warning("A teammate's copy of the best model is damaged, so it is not kept.")

    def _keep_if_best(self, check: TeamCheck, weights: "Mapping[str, Vector]") -> None:
        with self._lock:
            if not self.is_better(check):
                return
            try:
                write_atomically(self._files.best_file, in_peft_layout(weights, **header_for(check)))
            except OSError as error:
                log.warning("The team's best model could not be stored: %s.", error.strerror)
            else:
                self.best = check
