"""A guest: one fresh instance of the sandboxed interpreter, limited in memory and in fuel (instructions)."""

import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any, NamedTuple, TypeVar

import wasmtime
from cachetools import TTLCache
from wasmtime._bindings import wasmtime_config_async_stack_size_set
from wasmtime.component import Component, Linker

from swarmnode.envs.sandbox.build import load_interpreter
from swarmnode.envs.sandbox.release import CRASHED, MARGIN
from swarmnode.errors import SwarmnodeError, Unscorable

T = TypeVar("T")

# How many calls fit in the native stack differs between CPUs, so overflowing it makes an answer unscorable.
# With this size, ordinary recursion first overflows the guest's own stack, which is the same everywhere.
_NATIVE_STACK_BYTES = 384 * 2**20
_THREAD_STACK_BYTES = 2 * _NATIVE_STACK_BYTES + 8 * 2**20  # tests, the solution that they call, and the host
_OUT_OF_FUEL = "The program ran too long."

_thread = threading.local()  # its `solution` attribute answers the tests' calls on this thread
_loading, _starting = threading.Lock(), threading.Lock()
# A failed build's cause is kept for a minute, so that a lasting fault does not cost a build for each answer.
_failed_build: TTLCache[str, str] = TTLCache(1, ttl=60)


class _Interpreter(NamedTuple):
    engine: wasmtime.Engine
    component: Component
    linker: Linker


class Guest:
    """A fresh interpreter that runs one program. Create and use it only within `on_large_stack`."""

    def __init__(self, fuel: int, memory: int) -> None:
        engine, component, linker = _loaded_interpreter()
        self.failure, self._fuel_limit, self._fuel_given = "", fuel, int(MARGIN * fuel)
        self.may_lack_memory = self._reached_native_limit = False
        self._store = wasmtime.Store(engine)
        self._store.set_limits(memory_size=memory)
        self._store.set_fuel(2**62)
        try:
            run = linker.instantiate(self._store, component).get_func(self._store, "run")
        except wasmtime.WasmtimeError as error:
            raise Unscorable(f"the sandbox did not start: {error}") from None
        assert run
        self._run = run
        self._store.set_fuel(self._fuel_given)

    def __enter__(self) -> "Guest":
        return self

    def __exit__(self, *_: object) -> None:
        self._store.close()

    def call(self, solution: Callable[[str], str] = lambda _: "", **request: Any) -> str:
        return self.send(json.dumps(request), solution)

    def send(self, request: str, solution: Callable[[str], str] = lambda _: "") -> str:
        """Sends a JSON request and returns the reply. After a WebAssembly trap, every reply is an error."""
        outer, _thread.solution = getattr(_thread, "solution", None), solution
        try:
            if not self.failure:
                reply = str(self._run(self._store, request))
                self.may_lack_memory |= "MemoryError" in reply
                return reply
        except wasmtime.WasmtimeError as error:
            self.failure = CRASHED if self._store.get_fuel() else _OUT_OF_FUEL
            self.may_lack_memory |= self.failure == CRASHED
            self._reached_native_limit = "wasm trap: call stack exhausted" in str(error)
        finally:
            _thread.solution = outer
        return json.dumps({"error": self.failure})

    def fuel_used(self) -> int:
        """The fuel used. Raises Unscorable if another machine might have reached another result."""
        if self._reached_native_limit:
            raise Unscorable("it nests its calls deeper than this machine's stack allows")
        used = self._fuel_given - self._store.get_fuel()
        if self._fuel_limit < used < self._fuel_given:
            raise Unscorable("its fuel is too near the limit for nodes to agree")
        return used


def on_large_stack(work: Callable[[], T]) -> T:
    """Runs `work` on a new thread whose stack has room for guests. The stack is freed when `work` ends."""
    result = Future[T]()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:  # noqa: BLE001 - the caller raises it
            result.set_exception(error)

    with _starting:
        usual = threading.stack_size(_THREAD_STACK_BYTES)
        try:
            threading.Thread(target=run, name="sandbox", daemon=True).start()
        except RuntimeError as error:
            raise Unscorable(f"the sandbox did not start: {error}") from None
        finally:
            threading.stack_size(usual)
    return result.result()


def _loaded_interpreter() -> _Interpreter:
    with _loading:
        if (cause := _failed_build.get("cause")) is None:
            try:
                return _interpreter()
            except (SwarmnodeError, OSError) as error:
                cause = _failed_build["cause"] = str(error)
    raise Unscorable(f"the sandbox could not be built: {cause}")


@cache
def _interpreter() -> _Interpreter:
    config = wasmtime.Config()
    config.consume_fuel = True
    config.cranelift_nan_canonicalization = True
    config.max_wasm_stack = _NATIVE_STACK_BYTES
    # The async stack is unused, but wasmtime requires it to be the larger. Config has no property for it.
    wasmtime_config_async_stack_size_set(config.ptr(), _THREAD_STACK_BYTES)
    engine = wasmtime.Engine(config)
    linker = Linker(engine)
    with linker.root() as root:
        root.add_func("solution", lambda _store, request: _thread.solution(request))
    return _Interpreter(engine, load_interpreter(engine), linker)
