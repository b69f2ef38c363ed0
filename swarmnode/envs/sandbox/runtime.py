"""Runs programs and tests in fresh guests. Limits are fuel and memory, so no verdict depends on a clock."""

from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from swarmnode.data.code_rows import CodeTests
from swarmnode.envs.sandbox.release import CRASHED

if TYPE_CHECKING:
    from swarmnode.envs.sandbox.instance import Guest

_TESTS_FUEL_FACTOR = 4


class ProgramResult(BaseModel):
    output: str = ""
    error: str = ""
    fuel: int = 0


class TestResults(BaseModel):
    passed: int = 0
    total: int = 0
    error: str = ""  # the first
    fuel: int = 0


Result = TypeVar("Result", ProgramResult, TestResults)


def run_program(code: str, stdin: str, fuel: int, echo: bool = False) -> ProgramResult:
    """With `echo`, the value of a closing expression is printed. Raises Unscorable."""
    with _guest(fuel) as guest:
        result = _parsed(ProgramResult, guest.call(op="program", code=code, stdin=stdin, echo=echo))
        return result.model_copy(update={"fuel": guest.settled_fuel()})


def run_tests(code: str, tests: CodeTests, fuel: int) -> TestResults:
    """The tests run in a guest of their own, and only values pass between the two. Raises Unscorable."""
    with _guest(fuel) as solution:
        result = _parsed(TestResults, solution.call(op="load", code=code))
        if result.error:
            result = TestResults(error=result.error)
        else:
            with _guest(_TESTS_FUEL_FACTOR * fuel) as tester:
                request = tests.model_dump(include={"prelude", "source", "names"})
                result = _parsed(TestResults, tester.call(solution.send, op="test", **request))
                tester.settled_fuel()
        if solution.failure:
            result = TestResults(error=solution.failure)
        return result.model_copy(update={"fuel": solution.settled_fuel()})


def _guest(fuel: int) -> "Guest":
    from swarmnode.envs.sandbox.instance import Guest  # only nodes that run code load wasmtime

    return Guest(fuel)


def _parsed(kind: type[Result], reply: str) -> Result:
    """The code in a guest may have replaced whatever writes the reply."""
    try:
        return kind.model_validate_json(reply)
    except ValidationError:
        return kind(error=CRASHED)
