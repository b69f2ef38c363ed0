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
from filelock import FileLock
from wasmtime.component import Component

from swarmnode.envs.sandbox.release import RELEASES
from swarmnode.errors import SwarmnodeError
from swarmnode.machine import cache_folder
from swarmnode.storage.files import write_atomically

log = logging.getLogger(__name__)


_GUEST = Path(__file__).with_name("guest")
_WORLD = """package swarmnode:sandbox;
world sandbox {
  import solution: func(request: string) -> string;
  export run: func(request: string) -> string;
}"""
# Each build would have its own hash seed, and so its own order of sets. componentize-py passes no variables
# on, but it links extension modules, and this one's constructor runs before CPython starts.
_FIXED_HASH_SEED = r"""(module
  (@dylink.0 (mem-info (memory 32 0)) (needed "libc.so"))
  (import "env" "memory" (memory 1))
  (import "env" "__memory_base" (global $base i32))
  (import "env" "putenv" (func $putenv (param i32) (result i32)))
  (data (global.get $base) "PYTHONHASHSEED=0\00")
  (func (export "_initialize") (drop (call $putenv (global.get $base)))))"""


def load_interpreter(engine: wasmtime.Engine) -> Component:
    sources = [_WORLD, _FIXED_HASH_SEED, str(RELEASES), *(one.read_text() for one in _guest_files())]
    path = cache_folder() / "sandbox" / f"{hashlib.sha256(''.join(sources).encode()).hexdigest()[:32]}.cwasm"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            return Component.deserialize_file(engine, str(path))
        except wasmtime.WasmtimeError:  # absent, damaged, or compiled for another CPU
            log.info("Building the sandbox. This happens once, and takes up to a minute.")
            write_atomically(path, bytes(Component(engine, _componentize()).serialize()))
            return Component.deserialize_file(engine, str(path))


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
        (folder / "seed.cpython-314-wasm32-wasi.so").write_bytes(wasmtime.wat2wasm(_FIXED_HASH_SEED))
        tool = [sys.executable, "-P", "-c", "import componentize_py; componentize_py.script()"]
        done = subprocess.run(
            [*tool, "-d", "world.wit", "-w", "sandbox", "componentize", "--stub-wasi", "app"],
            cwd=folder,
            env=os.environ | {"VIRTUAL_ENV": str(folder / "empty")},  # or it adds this machine's packages
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SwarmnodeError(f"The sandbox could not be built: {done.stderr.strip()[-500:]}")
        return (folder / "index.wasm").read_bytes()
