"""Runs a model's code: as a program, or as a module that tests in another guest call."""

import ast
import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from . import contest, system, values

_module = ModuleType("solution")
_referred: list[Any] = [_module]  # what the tests hold references to
_ACTIONS: dict[str, Callable[..., Any]] = {
    "call": lambda target, *arguments, **named: target(*arguments, **named),
    "getattr": getattr,
    "setattr": setattr,
    "list": list,
    "bool": bool,
}


def program(code: str, stdin: str, echo: bool) -> dict[str, str]:
    """With `echo` it is a tool's snippet, whose last value is shown. Otherwise it is a contest's program."""
    output, error = system.connect(stdin), ""
    scope = vars(sys.modules.setdefault("__main__", ModuleType("__main__")))
    if not echo:
        contest.begin()
    try:
        tree = ast.parse(code, "<program>")
        last = tree.body.pop() if echo and tree.body and isinstance(tree.body[-1], ast.Expr) else None
        try:
            exec(compile(tree, "<program>", "exec"), scope)  # noqa: S102
            if last:
                exec(compile(ast.Interactive([last]), "<program>", "single"), scope)  # noqa: S102
        except SystemExit as end:
            if end.code:
                raise
        contest.end()
        with suppress(AttributeError, ValueError):  # the program may have put a buffer of its own there
            sys.stdout.flush()
    except BaseException as failure:  # noqa: BLE001
        error = system.describe(failure)
    return {"output": output.getvalue()[: system.MAX_OUTPUT].decode(errors="replace"), "error": error}


def call(code: str, name: str, arguments: str) -> dict[str, str]:
    """Calls a function, or that method of a class `Solution`. The arguments and the output are JSON."""
    contest.begin()
    load(code)
    owner = _module.Solution() if hasattr(getattr(_module, "Solution", None), name) else _module
    result = getattr(owner, name)(*json.loads(arguments, object_hook=_with_whole_keys))
    return {"output": json.dumps(result, default=_as_list)[: system.MAX_OUTPUT]}


def _with_whole_keys(mapping: dict[str, Any]) -> dict[Any, Any]:
    """JSON has made texts of a dictionary's numbers, which APPS's grader undoes too."""
    is_numbered = all(re.fullmatch(r"0|-?[1-9][0-9]*", key) for key in mapping)
    return {int(key): value for key, value in mapping.items()} if is_numbered else mapping


def _as_list(value: Any) -> list[Any]:
    return sorted(value) if isinstance(value, set | frozenset) else list(value)


def load(code: str) -> dict[str, str]:
    sys.modules[_module.__name__] = _module
    exec(compile(code, "<solution>", "exec"), vars(_module))  # noqa: S102
    return {}


def act(action: str, arguments: Any, named: Any) -> dict[str, Any]:
    """The arguments go back as well, since a function may have changed them."""
    arguments, named = (values.decode(one, _referred.__getitem__) for one in (arguments, named))
    result = _ACTIONS[action](*arguments, **named)
    changeable = [one if type(one) in (list, dict, set) else None for one in arguments]
    return {"value": values.encode(result, _refer), "arguments": values.encode(changeable, _refer)}


def _refer(value: Any) -> int:
    _referred.append(value)
    return len(_referred) - 1


OPERATIONS: dict[str, Callable[..., dict[str, Any]]] = {
    "program": program,
    "call": call,
    "load": load,
    "act": act,
}
