"""The library's log, as a command's output."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import click


@contextmanager
def printing_logs(write: Callable[[str], None]) -> Iterator[None]:
    class Printer(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            write("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage())

    logger, printer = logging.getLogger("swarmnode"), Printer(logging.INFO)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(printer)
    try:
        yield
    finally:
        logger.removeHandler(printer)


def to_standard_error() -> AbstractContextManager[None]:
    """For a command whose standard output is meant for scripts."""
    return printing_logs(lambda line: click.echo(line, err=True))
