"""The result of training from Python."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import swarmnode

if TYPE_CHECKING:
    from swarmnode.handover.predict import Predictor


class Run(dict[str, Any]):
    """A node's last status, with its curve and its trained model."""

    def __init__(self, status: Mapping[str, object], home: Path, settings: Mapping[str, object]) -> None:
        """`settings` are those of the run that also hold when its model is used, such as `threads`."""
        super().__init__(status)
        self.home, self._settings = home, settings

    @property
    def curve(self) -> list[dict[str, Any]]:
        """Each round's metrics, ready for `pandas.DataFrame`. Rounds with a check have `heldout`."""
        from swarmnode.storage.home import Home
        from swarmnode.storage.metrics.log import MetricsLog

        lines: list[dict[str, Any]] = []
        MetricsLog(Home(self.home).metrics_file).read(lambda line: lines.append(line.as_json()))
        return lines

    def predict(self, questions: Any) -> Any:
        """The answer to one question, or a list of answers to texts or rows. The model stays loaded."""
        from swarmnode.cli.display import showing_progress
        from swarmnode.notebook.predicting import answers_to

        with showing_progress():
            return answers_to(questions, self._predictor, self._settings)

    def evaluate(self, **options: Any) -> dict[str, Any]:
        """`swarmnode.evaluate` on this run's home."""
        return swarmnode.evaluate(self.home, **options)

    def export(self, out: str | Path, **options: Any) -> Path:
        """`swarmnode.export` from this run's home."""
        return swarmnode.export(out, self.home, **options)

    @cached_property
    def _predictor(self) -> "Predictor":
        from swarmnode.notebook.predicting import predictor_for

        return predictor_for({**self._settings, "home": self.home})

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """What Jupyter shows, in place of the whole status."""
        heldout = "" if self.get("heldout") is None else f", held out {self['heldout']:.3f}"
        printer.text(f"<Run in {self.home}: round {self.get('round', 0)}{heldout}>")
