"""The errors that cross packages, and how failures are reported."""

import logging
import traceback
from collections import Counter
from pathlib import Path


class SwarmnodeError(Exception):
    """Something the user can put right. It prints as one line: the cause, then the fix."""

    def __init__(self, cause: str = "", fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".rstrip())
        self.cause, self.fix = cause, fix


class StepFailed(SwarmnodeError):
    """This round was abandoned, and the weights are unchanged. The next one may work."""


class Unscorable(Exception):
    """A scorer hung, crashed or returned no number. That says nothing about the answer."""


class RepeatedWarnings:
    """Logs only the 1st, 2nd, 4th, 8th... use of each template, so a lasting fault cannot flood the log."""

    def __init__(self, log: logging.Logger) -> None:
        self._log, self._counts = log, Counter[str]()

    def warn(self, template: str, *values: object) -> None:
        self._counts[template] += 1
        if (count := self._counts[template]).bit_count() == 1:
            self._log.warning(template + " Times so far: %d.", *values, count)


def first_line(error: BaseException) -> str:
    """Another library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def innermost(error: BaseException) -> BaseException:
    """The first error inside nested exception groups, of which trio adds one for each nursery."""
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def describe_failure(error: BaseException, caller: str) -> str:
    """Describes an error in a user's code as "it raised ...". Skips frames in our own file `caller`."""
    if isinstance(error, SwarmnodeError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [one for one in frames if one.filename != caller and not one.filename.startswith("<")]
    place = f" in {Path(own[0].filename).name}, line {own[0].lineno}" if own else ""
    return f"it raised {type(error).__name__}{place} ({first_line(error)})"
