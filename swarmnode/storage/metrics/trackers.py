"""Copies of the metrics for TensorBoard and Weights & Biases."""

import importlib
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.storage.home import Home
from swarmnode.storage.records import RoundMetrics

Write = Callable[[int, dict[str, float]], None]


def require_trackers(names: Sequence[str]) -> None:
    for name in names:
        if not importlib.util.find_spec(name):
            raise SwarmnodeError(f"--log-to {name} needs it installed. Run `pip install {name}`.")


@contextmanager
def tracking(names: Sequence[str], home: Home, run_name: str) -> Iterator[Callable[[RoundMetrics], None]]:
    with ExitStack() as stack:
        writers = [stack.enter_context(_TRACKERS[name](home, run_name)) for name in dict.fromkeys(names)]

        def track(metrics: RoundMetrics) -> None:
            for write in writers:
                write(metrics.round, _scalars(metrics))

        yield track


def _scalars(metrics: RoundMetrics) -> dict[str, float]:
    line = metrics.as_json()
    nested = {
        f"{key}/{name}": v for key, part in line.items() if isinstance(part, dict) for name, v in part.items()
    }
    return {
        key: v
        for key, v in (line | nested).items()
        if type(v) in (int, float) and key not in ("round", "time")
    }


@contextmanager
def _tensorboard(home: Home, _run_name: str) -> Iterator[Write]:
    folder = home.path / "tensorboard"
    folder.mkdir(mode=0o700, exist_ok=True)
    writer = importlib.import_module("tensorboard.summary").Writer(str(folder))

    def write(round: int, scalars: dict[str, float]) -> None:
        for key, value in scalars.items():
            writer.add_scalar(key, value, round)

    try:
        yield write
    finally:
        writer.close()


@contextmanager
def _wandb(home: Home, run_name: str) -> Iterator[Write]:
    wandb = importlib.import_module("wandb")
    (home.path / "wandb").mkdir(mode=0o700, exist_ok=True)
    try:
        # Without a timeout, wandb would wait at its login prompt forever.
        options = wandb.Settings(login_timeout=1, console="off")
        project = None if "WANDB_PROJECT" in os.environ else "swarmnode"
        run = wandb.init(project=project, name=run_name, dir=home.path, settings=options)
    except wandb.Error as error:
        raise SwarmnodeError(
            f"Weights & Biases did not start ({first_line(error)}). Run `wandb login`."
        ) from error
    try:
        yield lambda round, scalars: run.log(scalars, step=round)
    finally:
        run.finish()


_TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb}
