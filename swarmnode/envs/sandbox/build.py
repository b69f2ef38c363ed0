"""Builds the interpreter from componentize-py's CPython and the guest package, once for each user."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import wasmtime
from wasmtime.component import Component

from swarmnode.envs.sandbox.release import CACHE_FOLDER, RELEASES
from swarmnode.errors import SwarmnodeError, first_line
from swarmnode.storage.cache import load_cached

log = logging.getLogger(__name__)


_GUEST = Path(__file__).with_name("guest")
_WORLD = """package swarmnode:sandbox;
world sandbox {
  import solution: func(request: string) -> string;
  export run: func(request: string) -> string;
}"""
# componentize-py has no options for these two, but it links extension modules, and this module's constructor
# runs before CPython starts.
# 1. It fixes the hash seed. Each build would otherwise have its own, and so its own order of sets.
# 2. It moves the C stack from the linker's 1 MiB to 64 MiB, for recursion through functools.cache or
#    generators. __wasi_init_tp has libc read the new bounds, from which CPython takes its own limit.
#    The stack is filled with ones: wasmtime maps a guest's memory from its file only if most of it is not
#    zero, and otherwise copies it at every start.
_BEFORE_PYTHON = r"""(module
  (@dylink.0 (mem-info (memory 32 0)) (needed "libc.so"))
  (import "env" "memory" (memory 1))
  (import "env" "__memory_base" (global $base i32))
  (import "env" "__stack_pointer" (global $pointer (mut i32)))
  (import "GOT.mem" "__stack_low" (global $low (mut i32)))
  (import "GOT.mem" "__stack_high" (global $high (mut i32)))
  (import "env" "putenv" (func $putenv (param i32) (result i32)))
  (import "env" "malloc" (func $malloc (param i32) (result i32)))
  (import "env" "__wasi_init_tp" (func $read_stack_bounds))
  (global $stack_bytes i32 (i32.const 0x4000000))
  (data (global.get $base) "PYTHONHASHSEED=0\00")
  (func (export "_initialize")
    (drop (call $putenv (global.get $base)))
    (global.set $low (call $malloc (global.get $stack_bytes)))
    (memory.fill (global.get $low) (i32.const 1) (global.get $stack_bytes))
    (global.set $high (i32.add (global.get $low) (global.get $stack_bytes)))
    (global.set $pointer (global.get $high))
    (call $read_stack_bounds)))"""


def load_interpreter(engine: wasmtime.Engine) -> Component:
    """Loads the compiled interpreter, building it if it is not cached. Raises SwarmnodeError or OSError."""

    def build() -> bytes:
        log.info("Building the sandbox, which takes up to a minute.")
        try:
            return bytes(Component(engine, _componentize()).serialize())
        except (OSError, wasmtime.WasmtimeError) as error:
            raise SwarmnodeError(first_line(error)) from None

    sources = [_WORLD, _BEFORE_PYTHON, str(RELEASES), *(file.read_text() for file in _guest_files())]
    name = f"{CACHE_FOLDER}/{hashlib.sha256(''.join(sources).encode()).hexdigest()[:32]}.cwasm"
    return load_cached(name, build, lambda path: Component.deserialize_file(engine, str(path)))


def _guest_files() -> list[Path]:
    return sorted(_GUEST.glob("*.py"))


def _componentize() -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("guest", "empty/site-packages"):
            (folder / part).mkdir(parents=True)
        for file in _guest_files():
            shutil.copy(file, folder / "guest")
        (folder / "app.py").write_text("from guest.main import WitWorld")
        (folder / "world.wit").write_text(_WORLD)
        (folder / "start.cpython-314-wasm32-wasi.so").write_bytes(wasmtime.wat2wasm(_BEFORE_PYTHON))
        tool = [sys.executable, "-P", "-c", "import componentize_py; componentize_py.script()"]
        done = subprocess.run(
            [*tool, "-d", "world.wit", "-w", "sandbox", "componentize", "--stub-wasi", "app"],
            cwd=folder,
            # Without an empty virtual environment, componentize-py would add this machine's packages.
            env=os.environ | {"VIRTUAL_ENV": str(folder / "empty")},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SwarmnodeError(done.stderr.strip()[-500:] or "componentize-py was killed")
        return (folder / "index.wasm").read_bytes()
