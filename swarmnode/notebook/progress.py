"""A node's progress as one line that a notebook or a terminal rewrites."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from tqdm import tqdm

from swarmnode.cli.logs import printing_logs
from swarmnode.storage.records import RoundMetrics


@contextmanager
def progress_line(rounds: int | None, is_shown: bool) -> Iterator[Callable[[RoundMetrics], None]]:
    """Yields the function to call after each round.

    The node's messages are printed above the line, unless the program has set up logging and gets them there.
    """
    if not is_shown:
        yield lambda _: None
        return
    figures: dict[str, str] = {}

    def show(line: RoundMetrics) -> None:
        latest = {"reward": line.reward_local, "held out": line.heldout}
        figures.update({name: f"{value:.3f}" for name, value in latest.items() if value is not None})
        bar.set_postfix(figures, refresh=False)
        bar.update(line.round - bar.n)

    bar = tqdm(total=rounds, desc="Training", unit=" rounds", file=sys.stdout, miniters=1)
    has_own_log = logging.getLogger("swarmnode").hasHandlers()
    with bar, nullcontext() if has_own_log else printing_logs(lambda text: bar.write(text, file=sys.stdout)):
        yield show
