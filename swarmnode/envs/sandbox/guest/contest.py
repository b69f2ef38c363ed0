"""Lets programs keep the habits of contests and of the published graders, in a guest that has no system."""

import atexit
import builtins
import importlib
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

# The graders of APPS and LiveCodeBench import all of these before a solution. A later name wins.
_ALL_NAMES_OF = """string re datetime collections heapq bisect copy math random statistics itertools functools
operator io sys json typing"""
_RECURSION_LIMIT = 200_000
_unimported: dict[str, Any] = {}
_at_exit: list[Callable[[], object]] = []


def prepare() -> None:
    modules = {name: importlib.import_module(name) for name in _ALL_NAMES_OF.split()}
    for module in modules.values():
        public = getattr(module, "__all__", None) or [
            name for name in vars(module) if not name.startswith("_")
        ]
        _unimported.update({name: getattr(module, name) for name in public})
    # typing has aliases of these, which cannot be called.
    _unimported.update(
        {name: getattr(modules["collections"], name) for name in ("Counter", "OrderedDict", "ChainMap")}
    )
    _unimported.update(modules)
    for name in vars(builtins):
        _unimported.pop(name, None)

    thread: Any = threading.Thread
    thread.start, thread.join = _run_thread, lambda *_, **__: None
    vars(threading)["stack_size"] = lambda *_: 0
    vars(atexit)["register"] = _register
    resource = sys.modules["resource"] = ModuleType("resource")
    vars(resource).update(
        RLIMIT_STACK=3, RLIMIT_AS=9, RLIM_INFINITY=-1, setrlimit=lambda *_: None, getrlimit=lambda _: (-1, -1)
    )
    vars(os).update(read=_read, write=_write, fstat=_status)
    vars(os.path).update(dict.fromkeys(("exists", "isfile", "isdir"), lambda _: False))


def begin() -> None:
    """Gives a solution the names that it may use without importing them, and room for deep recursion."""
    vars(builtins).update(_unimported)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    sys.set_int_max_str_digits(0)


def end() -> None:
    while _at_exit:
        _at_exit.pop()()


def _register(function: Callable[..., object], *arguments: Any, **named: Any) -> Callable[..., object]:
    _at_exit.append(lambda: function(*arguments, **named))
    return function


def _run_thread(thread: threading.Thread) -> None:
    with suppress(SystemExit):
        thread.run()


def _read(_descriptor: int, size: int) -> bytes:
    return bytes(_stream(0).read(size))


def _write(descriptor: int, data: bytes) -> int:
    return int(_stream(1).write(data)) if descriptor == 1 else len(data)


def _status(_descriptor: int) -> os.stat_result:
    return os.stat_result((0, 0, 0, 0, 0, 0, len(_stream(0).getvalue()), 0, 0, 0))


def _stream(descriptor: int) -> Any:
    return vars(sys)["__stdout__" if descriptor else "__stdin__"].buffer
