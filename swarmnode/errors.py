"""The one exception that users and callers are meant to see."""


class SwarmnodeError(Exception):
    """Something the user can put right. The message is one line: the cause, then the fix."""


def first_line(error: BaseException) -> str:
    """Another library's error, cut down to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def innermost(error: BaseException) -> BaseException:
    """trio wraps a task's error in a group for each nursery that it passes."""
    return innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
