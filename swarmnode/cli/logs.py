"""Prints the library's log messages as a command's output."""

import logging
import re
import shutil
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import click

from swarmnode.cli.display import above_progress, terminal_bars


@contextmanager
def printing_logs(write: Callable[[str], None]) -> Iterator[None]:
    class Printer(logging.Handler):
        def handle(self, record: logging.LogRecord) -> bool:
            """Takes only the display's lock. With a lock of its own too, two threads could deadlock."""
            self.emit(record)
            return True

        def emit(self, record: logging.LogRecord) -> None:
            message = record.getMessage()
            if record.levelno >= logging.WARNING:
                message = f"Warning: {message}"
            with above_progress():
                write(wrapped(message, shutil.get_terminal_size().columns) if terminal_bars() else message)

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


def wrapped(message: str, width: int) -> str:
    """Breaks lines between words. Indented lines and commands in backticks stay whole, to be copied."""

    def wrap(line: str) -> str:
        glued = re.sub("`[^`]*`", lambda command: command[0].replace(" ", "\0"), line)
        return textwrap.fill(glued, width, break_long_words=False, break_on_hyphens=False).replace("\0", " ")

    return "\n".join(line if line.startswith(" ") else wrap(line) for line in message.split("\n"))


def to_standard_error() -> AbstractContextManager[None]:
    """Prints log messages to standard error, for a command whose standard output is read by scripts."""
    return printing_logs(lambda line: click.echo(line, err=True))
