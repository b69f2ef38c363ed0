"""The part of numpy that the tests of HumanEval+ and MBPP+ use: comparing numbers within a tolerance."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

__all__ = [
    "allclose",
    "array_equal",
    "float32",
    "float64",
    "inf",
    "isclose",
    "isnan",
    "nan",
    "ndarray",
    "testing",
]

inf, nan, isnan, float64, float32 = math.inf, math.nan, math.isnan, float, float


class ndarray:
    """No value is one. Tests only ask whether it is."""


def _pairs(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    """The numbers of two nested sequences, side by side."""
    is_a_list, is_b_list = (isinstance(one, list | tuple) for one in (a, b))
    if not (is_a_list or is_b_list):
        yield a, b
    elif not (is_a_list and is_b_list):
        # numpy would spread the number over the list, so that 0 would pass for [] and for [0, 0].
        raise ValueError("a number is compared with a list")
    else:
        for pair in zip(a, b, strict=True):
            yield from _pairs(*pair)


def allclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return all(
        x == y or (equal_nan and x != x and y != y) or abs(x - y) <= atol + rtol * abs(y) < inf
        for x, y in _pairs(a, b)
    )


isclose = allclose


def array_equal(a: Any, b: Any) -> bool:
    return allclose(a, b, 0, 0)


def _assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 0, **_: object) -> None:
    assert allclose(actual, desired, rtol, atol, equal_nan=True), "the result is not close enough"


testing = SimpleNamespace(assert_allclose=_assert_allclose)
