"""The guest's modules, streams and clock. It has no real ones: a call to the host system ends the run."""

import builtins
import encodings
import importlib
import importlib.machinery
import io
import random
import sys
import time
import warnings
from typing import Any

# Only what is imported now exists later.
MODULES = """abc array base64 binascii bisect calendar cmath collections collections.abc contextlib copy csv
dataclasses datetime decimal difflib enum fractions functools graphlib hashlib heapq html itertools json
keyword math numbers operator os os.path pprint queue re statistics string struct textwrap typing unicodedata
atexit gc io random sys threading time traceback types warnings urllib.parse
__future__ _strptime annotationlib encodings.ascii encodings.latin_1 encodings.utf_16
encodings.unicode_escape"""
MAX_OUTPUT = 2**20


class _Input(io.BytesIO):
    def fileno(self) -> int:
        return 0


class Output(io.BytesIO):
    def fileno(self) -> int:
        return 1

    def close(self) -> None:
        """What was written is read after the program has ended."""

    def write(self, data: Any) -> int:
        if self.tell() > MAX_OUTPUT:
            raise OSError("too much output")
        return super().write(data)


def prepare() -> None:
    for name in MODULES.split():
        importlib.import_module(name)
    encodings.search_function("utf-8")
    sys.meta_path[:] = [importlib.machinery.BuiltinImporter]
    warnings.simplefilter("ignore")
    random.seed(0)
    for name in ("time", "monotonic", "perf_counter", "process_time"):
        setattr(time, name, lambda: 0.0)
        setattr(time, f"{name}_ns", lambda: 0)
    vars(time)["sleep"] = lambda _: None
    vars(builtins).update(open=_open, input=_input, exit=sys.exit, quit=sys.exit)
    sys.addaudithook(_refuse_files)
    connect("")


def connect(stdin: str) -> Output:
    """Gives the program fresh streams, and returns what it writes to."""
    output = Output()
    sys.stdin = io.TextIOWrapper(_Input(stdin.encode()), "utf-8")
    sys.stdout = io.TextIOWrapper(output, "utf-8", "replace", write_through=True)
    sys.stderr = io.StringIO()
    vars(sys).update(__stdin__=sys.stdin, __stdout__=sys.stdout, __stderr__=sys.stderr)
    return output


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:300].encode(errors="replace").decode()


def _refuse_files(event: str, _arguments: object) -> None:
    """CPython itself opens a file to show a syntax error's line, and that would end the run."""
    if event == "open":
        raise PermissionError("there are no files here")


def _input(prompt: object = "") -> str:
    """CPython's own would ask the system whether the streams are a terminal."""
    if prompt:
        sys.stdout.write(str(prompt))
    if not (line := sys.stdin.readline()):
        raise EOFError("EOF when reading a line")
    return line.removesuffix("\n")


def _open(file: int | str, mode: str = "r", *_: object, **__: object) -> Any:
    if not (stream := {0: sys.__stdin__, "/dev/stdin": sys.__stdin__, 1: sys.__stdout__}.get(file)):
        raise PermissionError("there are no files here")
    return stream.buffer if "b" in mode else stream
