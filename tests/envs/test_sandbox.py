"""The sandbox: its limits, what it hides, and that it repeats."""

import subprocess
import sys

import pytest

from swarmnode.data.code_rows import CodeTests
from swarmnode.data.rows import Unusable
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
            "Recursion|crashed",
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
    found = run_program(code, "", FUEL).error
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
