"""One fresh instance of the interpreter, with its own fuel and memory."""

import json
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import wasmtime
from wasmtime.component import Component, Linker

from swarmnode.envs.sandbox.build import load_interpreter
from swarmnode.envs.sandbox.release import CRASHED
from swarmnode.errors import Unscorable

MEMORY_BYTES = 128 * 2**20
# Builds differ slightly in their heaps, and so in fuel. Within this margin above the limit there is no
# verdict, so that two nodes never reach opposite ones.
_MARGIN = 1.05
_OUT_OF_FUEL = "The program ran too long."

_thread = threading.local()  # `solution` answers the tests' calls on this thread
_loading = threading.Lock()


class _Interpreter(NamedTuple):
    engine: wasmtime.Engine
    component: Component
    linker: Linker


class Guest:
    def __init__(self, fuel: int) -> None:
        with _loading:
            engine, component, linker = _interpreter()
        self.failure, self._limit, self._given = "", fuel, int(_MARGIN * fuel)
        self._store = wasmtime.Store(engine)
        self._store.set_limits(memory_size=MEMORY_BYTES)
        self._store.set_fuel(2**62)
        try:
            run = linker.instantiate(self._store, component).get_func(self._store, "run")
        except wasmtime.WasmtimeError as error:
            raise Unscorable(f"the sandbox did not start: {error}") from None
        assert run
        self._run = run
        self._store.set_fuel(self._given)

    def __enter__(self) -> "Guest":
        return self

    def __exit__(self, *_: object) -> None:
        self._store.close()

    def call(self, solution: Callable[[str], str] = lambda _: "", **request: Any) -> str:
        return self.send(json.dumps(request), solution)

    def send(self, request: str, solution: Callable[[str], str] = lambda _: "") -> str:
        """After a trap, every reply is an error."""
        outer, _thread.solution = getattr(_thread, "solution", None), solution
        try:
            if not self.failure:
                return str(self._run(self._store, request))
        except wasmtime.WasmtimeError:
            self.failure = CRASHED if self._store.get_fuel() else _OUT_OF_FUEL
        finally:
            _thread.solution = outer
        return json.dumps({"error": self.failure})

    def settled_fuel(self) -> int:
        used = self._given - self._store.get_fuel()
        if self._limit < used < self._given:
            raise Unscorable("its fuel is too near the limit for nodes to agree")
        return used


@cache
def _interpreter() -> _Interpreter:
    config = wasmtime.Config()
    config.consume_fuel = True
    config.cranelift_nan_canonicalization = True
    config.max_wasm_stack = 2**20
    engine = wasmtime.Engine(config)
    linker = Linker(engine)
    with linker.root() as root:
        root.add_func("solution", lambda _store, request: _thread.solution(request))
    return _Interpreter(engine, load_interpreter(engine), linker)
