"""Runs a row's tests. The solution is in another guest, so it sees only the arguments that it is given."""

import ast
import builtins
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import little_numpy, system, values

_send: Callable[[str], str]


class Reference:
    """An object in the solution's guest. It equals nothing but itself, whatever its `__eq__` says."""

    def __init__(self, number: int) -> None:
        vars(self)["_number"] = number

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return _act("call", self, *arguments, **named)

    def __getattr__(self, name: str) -> Any:
        return _act("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _act("setattr", self, name, value)

    def __iter__(self) -> Iterator[Any]:
        return iter(list(_act("list", self)))

    def __bool__(self) -> bool:
        return bool(_act("bool", self))


class _Tally:
    """Stands around each test. A test in a loop counts once, and so does a function that is called twice."""

    def __init__(self) -> None:
        self.total, self.error = 0, ""
        self.outcomes: dict[int, bool] = {}

    def __call__(self, number: int) -> "_Tally":
        self._number = number
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> bool:
        self.outcomes[self._number] = self.outcomes.get(self._number, True) and error is None
        if error and not self.error:
            self.error = f"Test {self._number + 1}: {system.describe(error)}"
        return True

    def around_tests(self, body: list[ast.stmt], helpers: set[str]) -> list[ast.stmt]:
        return [self._around(one) if _asserts(one, helpers) else one for one in body]

    def _around(self, statement: ast.stmt) -> ast.stmt:
        (block,) = ast.parse(f"with __tally__({self.total}): pass").body
        assert isinstance(block, ast.With)
        block.body, self.total = [statement], self.total + 1
        return block


def run(send: Callable[[str], str], prelude: str, source: str, names: list[str]) -> dict[str, Any]:
    global _send
    _send, tally, tree = send, _Tally(), ast.parse(source, "<tests>")
    functions = [one for one in tree.body if isinstance(one, ast.FunctionDef) and _is_test(one.name)]
    helpers, sys.modules["numpy"] = _asserting_helpers(tree), little_numpy
    tree.body = tally.around_tests(tree.body, helpers)
    used = {one.id for one in ast.walk(tree) if isinstance(one, ast.Name)}
    for function in functions:
        function.body = tally.around_tests(function.body, helpers)
        if function.name not in used:
            tree.body += ast.parse(f"{function.name}({names[0] if function.args.args else ''})").body
    scope: dict[str, Any] = {name: sys.modules[name] for name in used & sys.modules.keys()}
    try:
        exec(compile(prelude, "<prelude>", "exec"), scope)  # noqa: S102
        scope |= {name: getattr(Reference(0), name) for name in names} | {"__tally__": tally}
        exec(compile(tree, "<tests>", "exec"), scope)  # noqa: S102
    except BaseException as error:  # noqa: BLE001
        tally.total += len(tally.outcomes) == tally.total  # so that it never counts as passing them all
        tally.error = tally.error or system.describe(error)
    return {"passed": sum(tally.outcomes.values()), "total": tally.total, "error": tally.error}


def _is_test(name: str) -> bool:
    return name == "check" or name.startswith("test")


def _asserting_helpers(tree: ast.Module) -> set[str]:
    """The functions that assert for a test, themselves or through another."""
    functions = [one for one in ast.walk(tree) if isinstance(one, ast.FunctionDef) and not _is_test(one.name)]
    helpers = set[str]()
    while (
        found := {one.name for one in functions if any(_asserts(line, helpers) for line in one.body)}
        - helpers
    ):
        helpers |= found
    return helpers


def _asserts(statement: ast.stmt, helpers: set[str]) -> bool:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return False
    nodes = list(ast.walk(statement))
    called = [
        getattr(one.func, "id", None) or getattr(one.func, "attr", "")
        for one in nodes
        if isinstance(one, ast.Call)
    ]
    has_call = any(name in helpers or name.startswith("assert") for name in called)
    return has_call or any(isinstance(one, ast.Assert) for one in nodes)


def _act(action: str, /, *arguments: Any, **named: Any) -> Any:
    sent = {"arguments": values.encode(arguments, _number), "named": values.encode(named, _number)}
    reply = json.loads(_send(json.dumps({"op": "act", "action": action, **sent})))
    if "error" in reply:
        kind = getattr(builtins, str(reply.get("kind")), None)
        is_known = isinstance(kind, type) and issubclass(kind, Exception)
        message = str(reply["error"])
        raise kind(message.partition(": ")[2]) if kind and is_known else RuntimeError(message)
    for ours, theirs in zip(arguments, values.decode(reply["arguments"], Reference), strict=True):
        if type(ours) in (list, dict, set) and ours != theirs:
            ours.clear()
            (ours.extend if type(ours) is list else ours.update)(theirs)
    return values.decode(reply["value"], Reference)


def _number(value: Any) -> int:
    if not isinstance(value, Reference):
        raise TypeError(f"a test cannot pass its own {type(value).__name__} to the solution")
    return int(vars(value)["_number"])
