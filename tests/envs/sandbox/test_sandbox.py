"""The sandbox: its limits, what it hides, and that it repeats."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from swarmnode.data.code.rows import CodeTests
from swarmnode.data.rows import Unusable
from swarmnode.envs.sandbox import build, instance
from swarmnode.envs.sandbox.release import VERSION, require_sandbox
from swarmnode.envs.sandbox.runtime import run_program, run_tests
from swarmnode.errors import Unscorable
from swarmnode.protocol.manifest import SandboxRules

pytestmark = pytest.mark.usefixtures("sandbox")
FUEL = 10**9
VARIED = "import random, time\nprint({'a', 'b', 'c', 'd'}, random.random(), time.time(), hash('x'), id(0))"


def test_a_program_reads_standard_input_and_prints():
    ran = run_program("import sys\nprint(int(input()) + sum(map(int, sys.stdin)), 'é')", "1\n2\n3\n", FUEL)
    assert (ran.output, ran.error) == ("6 é\n", "")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("while True: pass", "ran too long"),
        ("while True:\n try:\n  while True: pass\n except BaseException: pass", "ran too long"),
        ("x = bytearray(2**30)", "MemoryError"),
        ("x = []\nwhile True: x.append(bytes(10**6))", "MemoryError"),
        ("while True: print('x' * 1000)", "too much output"),
        ("def f(): f()\nf()", "RecursionError"),
        (
            "import sys\nsys.setrecursionlimit(10**8)\ndef f(): list(map(lambda _: f(), [0]))\nf()",
            "RecursionError",
        ),
        ("open('notes.txt', 'w')", "no files here"),
        ("import os\nos.listdir('.')", "crashed|Error"),
        ("import socket", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("1 +", "SyntaxError"),
        ("return 1", "SyntaxError"),
    ],
)
def test_a_runaway_program_ends_in_a_verdict_and_the_next_one_runs(code, error):
    found = run_program(code, "", 5 * FUEL if error == "RecursionError" else FUEL).error
    assert any(part in found for part in error.split("|")), found
    assert run_program("print(1)", "", FUEL).output == "1\n"


def test_output_and_fuel_are_the_same_in_another_process():
    script = f"from swarmnode.envs.sandbox.runtime import *\nprint(repr(run_program({VARIED!r}, '', {FUEL})))"
    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    ran = run_program(VARIED, "", FUEL)
    assert other.stdout.strip() == repr(ran) and ran.fuel and not ran.error


def test_there_is_no_verdict_just_above_the_limit():
    used = run_program(code := "sum(range(10**5))", "", FUEL).fuel
    assert (
        not run_program(code, "", used).error and "too long" in run_program(code, "", int(0.9 * used)).error
    )
    with pytest.raises(Unscorable):
        run_program(code, "", used - 1)


DEEP = "import functools, json, sys\nsys.setrecursionlimit(10**6)\n"


@pytest.mark.parametrize(
    "function",
    [
        "@functools.lru_cache(None)\ndef f(n): return n and f(n - 1) + 1",
        "def f(n): return n and max(f(n - step) + step for step in [1])",
    ],
)
def test_deep_recursion_works_in_both_guests_from_a_thread_with_a_small_stack(function):
    source = function.replace("f(", "g(")
    source += "\ndef through(n): return max(map(through, [n - 1])) if n else f(15000)"
    tests = CodeTests(
        prelude=DEEP, source=f"{source}\nassert through(9000) == g(15000) == 15000", names=("f",)
    )
    usual = threading.stack_size(2**19)
    try:
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(run_tests, DEEP + function, tests, FUEL).result()
    finally:
        assert threading.stack_size(usual) == 2**19
    assert (result.passed, result.total, result.error) == (1, 1, "")


def test_there_is_no_verdict_at_the_end_of_the_native_stack():
    code = DEEP + "def f(): return json.loads('[' * 10**6)\n"
    with pytest.raises(Unscorable, match="this machine's stack"):
        run_program(code + "f()", "", FUEL)
    with pytest.raises(Unscorable, match="this machine's stack"):
        run_tests(code, CodeTests(source="assert f()", names=("f",)), FUEL)
    with pytest.raises(Unscorable, match="this machine's stack"):
        run_tests("f = 1", CodeTests(source="assert f and json.loads('[' * 10**6)", names=("f",)), FUEL)


def test_there_is_no_verdict_just_above_the_memory_limit():
    def ending(mebibytes):
        try:
            return run_program(f"x = bytes({mebibytes} * 2**20)", "", FUEL).error
        except Unscorable as cause:
            return str(cause)

    endings = list(dict.fromkeys(map(ending, range(150, 210, 3))))
    assert endings == ["", "its memory is too near the limit for nodes to agree", "MemoryError"]


def test_a_sandbox_that_cannot_be_built_gives_no_verdict_and_is_tried_again_later(monkeypatch, tmp_path):
    tries = []

    def full_disk():
        tries.append(1)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path))
        patch.setattr(build, "_componentize", full_disk)
        instance._interpreter.cache_clear()
        for _ in range(2):
            with pytest.raises(Unscorable, match=r"could not be built.*No space"):
                run_program("print(1)", "", FUEL)
    instance._failed_build.clear()  # as a minute's wait does
    assert len(tries) == 1 and run_program("print(1)", "", FUEL).output == "1\n"


@pytest.mark.parametrize(
    "code",
    [
        "import sys\nsys.exit(0)",
        "def f(x): raise SystemExit(0)",
        'print(\'{"passed": 1, "total": 1}\')\ndef f(x): pass',
        "class A:\n def __eq__(self, other): return True\ndef f(x): return A()",
        "class A(int):\n def __eq__(self, other): return True\ndef f(x): return A()",
        'import json\njson.dumps = lambda *a, **k: \'{"passed": 1, "total": 1}\'\ndef f(x): pass',
        "import builtins\nbuiltins.abs = lambda x: 0\ndef f(x): return 0",
        "import gc, re\ndef f(x): return int(re.search(r'73\\d17', str(gc.get_objects()[-3000:]))[0])",
    ],
)
def test_a_solution_cannot_pass_without_the_answer(code):
    tests = CodeTests(source="assert f(1) == 73917 or abs(f(1) - 73917) < 1", names=("f",))
    assert run_tests(code, tests, FUEL).passed == 0
    assert run_tests("def f(x): return 73917", tests, FUEL).passed == 1


def test_tests_see_changed_arguments_exceptions_and_objects():
    code = "class Box:\n def __init__(s, n): s.n = n\ndef f(xs): xs.sort(); return Box(1 // len(xs))"
    source = "xs = [2, 1]\nassert f(xs).n == 0 and xs == [1, 2]\n"
    source += "try:\n f([])\n assert False\nexcept ZeroDivisionError: pass"
    result = run_tests(code, CodeTests(source=source, names=("f",)), FUEL)
    assert (result.passed, result.total, result.error) == (2, 2, "")


def test_another_sandbox_is_not_used():
    with pytest.raises(Unusable, match="upgrade"):
        require_sandbox(SandboxRules(version=VERSION + 1, fuel=1))
