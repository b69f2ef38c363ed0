"""Comparing two LaTeX answers with math-verify, in a worker that is killed when it takes too long."""

import logging
import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from swarmnode.envs.python.worker import CallFailed, shared_worker
from swarmnode.errors import RepeatedWarnings, Unscorable

log = logging.getLogger(__name__)

_warnings = RepeatedWarnings(log)
# Other usual notations, and their LaTeX.
_RESPELLINGS = {
    r"\A(-?[\d.]+)[eE]\+?(-?\d{1,3})\Z": r"\1 \\times 10^{\2}",
    r"(?:\u221a|(?<![\\\w])(?:np\.|math\.)?sqrt)\(([^()]*)\)": r"\\sqrt{\1}",
    r"\u221a ?(\d+|\w)": r"\\sqrt{\1}",
    r"\b(?:np|math)\.(?=[a-z])": r"\\",
    r"\*\*(?:\(([^()]*)\)|(-?[\w.]+))": r"^{\1\2}",
    "\u00b2": "^2",
    "\u00b3": "^3",
    " or ": ", ",
}
_SMALL = 1e-3
_NUMBER_OR_NAME = re.compile(r"[-+\d.,/ eE]*|[A-Za-z][A-Za-z\d]*")


@lru_cache(maxsize=4096)
def same_math(truth: str, given: str) -> bool:
    """Whether two LaTeX answers are mathematically equal. Raises Unscorable if the worker fails."""
    try:
        return bool(shared_worker(runner=f"{__name__}:MathRunner").call("compare", truth, given))
    except CallFailed as failure:
        _warnings.warn("The math check gave no score to %r, which is left out: %s.", given[:60], failure)
        raise Unscorable(str(failure)) from None


class MathRunner:
    """Compares answers with math-verify, inside the worker."""

    def load(self, _target: dict[str, str]) -> dict[str, str]:
        from sympy.parsing import sympy_parser

        translate = sympy_parser.stringify_expr

        def only_numbers_and_names(text: str, *rest: Any) -> Any:
            if not _NUMBER_OR_NAME.fullmatch(text):
                raise ValueError("not a number or a name")
            return translate(text, *rest)

        # Every text that sympy would evaluate as Python passes through here, and answers come from peers.
        sympy_parser.stringify_expr = only_numbers_and_names
        self.compare("\\frac{x+x}{\\sqrt{2}}", "(x \\cdot \\sqrt 2, 1)")  # the first call loads the grammar
        return {"name": "math"}

    def compare(self, truth: str, given: str) -> bool:
        from math_verify import LatexExtractionConfig, parse, verify

        def read(text: str) -> Any:
            for pattern, latex in _RESPELLINGS.items():
                text = re.sub(pattern, latex, text)
            latex = f"\\boxed{{{text}}}"
            config = [LatexExtractionConfig(boxed_match_priority=0)]
            # math-verify's own time limits use alarm signals, and would count a slow answer as wrong.
            return parse(latex, config, extraction_mode="first_match", parsing_timeout=None)

        # math-verify would read only part of an answer that has a stray brace or its own box.
        is_whole = _is_balanced(given) and not re.search(r"\\(?:boxed|fbox)", given)
        if not is_whole:
            return False
        true, found = read(truth), read(given)
        return bool(verify(true, found, timeout_seconds=None)) and not _are_other_numbers(true[0], found[0])


def _are_other_numbers(true: Any, found: Any) -> bool:
    """math-verify rounds to six decimals, which makes all very small numbers equal."""
    true, found = (getattr(one, "rhs", one) for one in (true, found))
    with suppress(TypeError, AttributeError, ValueError):  # not two real numbers
        a, b = float(true), float(found)
        return max(abs(a), abs(b)) < _SMALL and not math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-100)
    return False


def _is_balanced(text: str) -> bool:
    depth = 0
    for brace in re.findall(r"\\.|[{}]", text):
        depth += {"{": 1, "}": -1}.get(brace, 0)
        if depth < 0:
            return False
    return not depth
