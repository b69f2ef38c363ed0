"""Runs a model's code: as a program, or as a module that tests in another guest call."""

import ast
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from . import system, values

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
    output, error = system.connect(stdin), ""
    scope = vars(sys.modules.setdefault("__main__", ModuleType("__main__")))
    try:
        tree = ast.parse(code, "<program>")
        last = tree.body.pop() if echo and tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "<program>", "exec"), scope)  # noqa: S102
        if last:
            exec(compile(ast.Interactive([last]), "<program>", "single"), scope)  # noqa: S102
    except SystemExit as end:
        error = system.describe(end) if end.code else ""
    except BaseException as failure:  # noqa: BLE001
        error = system.describe(failure)
    return {"output": output.getvalue()[: system.MAX_OUTPUT].decode(errors="replace"), "error": error}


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


OPERATIONS: dict[str, Callable[..., dict[str, Any]]] = {"program": program, "load": load, "act": act}
