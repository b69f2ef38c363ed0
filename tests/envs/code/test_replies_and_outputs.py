"""Which code of a reply runs, the habits that it may have, and which outputs count as right."""

import pytest

from swarmnode.data.code.rows import CodeTests
from swarmnode.envs.code.env import grade
from swarmnode.envs.code.finding import find_code
from swarmnode.envs.code.outputs import is_same_output, is_same_result
from swarmnode.protocol.manifest import SandboxRules

RULES = SandboxRules(version=1, fuel=5 * 10**9)
FINAL = "def f(x):\n    return g(x)\n"


@pytest.mark.parametrize(
    ("reply", "names", "code"),
    [
        ("- Code:\n\n    ```py\n    def f(x):\n        return g(x)\n    ```", ["f"], FINAL),
        (f"~~~python\n{FINAL}~~~", ["f"], FINAL),
        (f"````python title=a.py\n{FINAL}````\n```python\nprint(f(2))\n```", ["f"], FINAL),
        ("```\nprint(0)\n```\nNo:\n```\nprint(1)\n```\nIt gives\n```\n1\n```", [], "print(1)\n"),
        ("```python\nprint(1)\n```\n```bash\npython a.py | print\n```", [], "print(1)\n"),
        (
            f"```python\nimport math\nimport os\nK = 2\nn = int(input())\n"
            f"def g(x):\n    return math.pow(x, K)\ndef f(x): return 0\nprint(g(n))\n```\n"
            f"```python\n{FINAL}```",
            ["f"],
            f"import math\nK = 2\ndef g(x):\n    return math.pow(x, K)\n{FINAL}",
        ),
    ],
)
def test_the_final_code_is_found_with_its_helpers(reply, names, code):
    assert find_code(reply, names) == code


HABITS = {
    "a thread": "import threading\nthreading.stack_size(2**27)\ndef main(): print(int(input()) * 2)\n"
    "t = threading.Thread(target=main)\nt.start()\nt.join()",
    "deep memoised recursion": "from functools import lru_cache\n@lru_cache(None)\n"
    "def f(n): return n and 2 + f(n - 1)\nprint(f(int(input())))",
    "a limit on the stack": "import resource as r\nr.setrlimit(r.RLIMIT_STACK, (-1, -1))\nprint(200000)",
    "reading and writing by descriptor": "import io, os, sys\n"
    "read = io.BytesIO(os.read(sys.stdin.fileno(), os.fstat(0).st_size)).readline\n"
    "os.write(1, b'%d' % (2 * int(read())))",
    "output that is written at exit": "import atexit, io, sys\nsys.stdout = kept = io.StringIO()\n"
    "atexit.register(lambda: sys.__stdout__.write(kept.getvalue()))\nprint(2 * int(input()))\nexit()",
    "a file if there is one": "import os, sys\nif os.path.exists('in.txt'): sys.stdin = open('in.txt')\n"
    "print(2 * int(open(0).read()))\nsys.stdout.close()",
    "names that were not imported": "print(pow(2, 1, 5) * Counter(a=int(sys.stdin.read()))['a'] + floor(.5))",
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_contest_program_keeps_its_habits(habit, sandbox):
    result = grade(HABITS[habit], CodeTests(cases=(("100000\n", "200000\n"),)), RULES)
    assert (result.passed, result.error) == (1, "")


@pytest.mark.parametrize(
    "cheat",
    [
        "class Any:\n    def __eq__(self, other): return True\ndef f(x): return Any()",
        "def f(x): return float('nan')",
        "def f(x): return []",
        "import sys\ndef f(x): sys.exit(0)",
        "def f(x): print(0.5)",
    ],
)
def test_a_function_earns_nothing_without_the_right_value(cheat, sandbox):
    source = "import numpy as np\nassert np.allclose(f(1), 0.5)"
    for tests in (CodeTests(names=("f",), cases=(("[1]", "0.5"),)), CodeTests(names=("f",), source=source)):
        assert (grade("def f(x): return x / 2", tests, RULES).passed, grade(cheat, tests, RULES).passed) == (
            1,
            0,
        )


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("0.333333333\n", ["0.3333333333333333", "3.33333e-1"], ["0.333", "1/3", "nan", ""]),
        ("1 2\n3\n", ["1 2 \r\n3", "1.0 2 3"], ["1 2", "1 2 3 4", "01 2 3"]),
        ("50000000000000001", [], ["50000000000000000", "5e16", "50000000000000000.0"]),
        ("Yes abc", ["YES abc"], ["Yes ABC"]),
    ],
)
def test_printed_output_is_compared_word_by_word(expected, right, wrong):
    assert [one for one in right + wrong if is_same_output(one, expected)] == right


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("[0.3]", ["[0.30000000000000004]", "0.3"], ["0.31", "[0.3, 0.3]", '"0.3"']),
        ('{"1": [2]}', ['{"1": [2.0]}'], ['{"1": ["2"]}', '{"1": [2.000001]}', "{}"]),
        ("true", ["1"], ["2", '"true"', "null", ""]),
    ],
)
def test_results_are_compared_by_value(expected, right, wrong):
    assert [one for one in right + wrong if is_same_result(one, expected, True)] == right
    assert not is_same_result("0.3", "[0.3]", False)
