"""Prints the library's log messages as a command's output."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import click

from swarmnode.cli.display import above_progress


@contextmanager
def printing_logs(write: Callable[[str], None]) -> Iterator[None]:
    class Printer(logging.Handler):
        def handle(self, record: logging.LogRecord) -> bool:
            """Takes only the display's lock. With a lock of its own too, two threads could deadlock."""
            self.emit(record)
            return True

        def emit(self, record: logging.LogRecord) -> None:
            message = record.getMessage()
            with above_progress():
                write(f"Warning: {message}" if record.levelno >= logging.WARNING else message)

    logger, printer = logging.getLogger("swarmnode"), Printer(logging.INFO)
    level, propagates = logger.level, logger.propagate
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(printer)
    try:
        yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(level)
        logger.propagate = propagates


def to_standard_error() -> AbstractContextManager[None]:
    """Prints log messages to standard error, for a command whose standard output is read by scripts."""
    return printing_logs(lambda line: click.echo(line, err=True))
