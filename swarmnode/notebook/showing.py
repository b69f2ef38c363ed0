"""What the Python interface prints while it works."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from swarmnode.cli.display import showing_progress
from swarmnode.cli.logs import printing_logs


@contextmanager
def showing_training() -> Iterator[None]:
    """Shows progress, with the node's messages above it unless the program has set up its own logging."""
    has_own_log = logging.getLogger("swarmnode").hasHandlers()
    with nullcontext() if has_own_log else printing_logs(print), showing_progress(print):
        yield
