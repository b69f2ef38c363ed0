"""Runs programs and tests in fresh guests. Limits are fuel and memory, so no verdict depends on a clock."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ValidationError

from swarmnode.data.code.rows import CodeTests
from swarmnode.envs.sandbox.release import CRASHED, MARGIN, MEMORY_BYTES
from swarmnode.errors import RepeatedWarnings, Unscorable

if TYPE_CHECKING:
    from swarmnode.envs.sandbox.instance import Guest

_TESTS_FUEL_FACTOR = 4
_warnings = RepeatedWarnings(logging.getLogger(__name__))


class ProgramResult(BaseModel):
    output: str = ""
    error: str = ""
    fuel: int = 0


class TestResults(BaseModel):
    passed: int = 0
    total: int = 0
    error: str = ""  # the first failure
    fuel: int = 0


Result = TypeVar("Result", ProgramResult, TestResults)
_NewGuest = Callable[[int], "Guest"]  # takes the guest's fuel limit


def run_program(code: str, stdin: str, fuel: int, echo: bool = False) -> ProgramResult:
    """Runs a program in a guest. With `echo`, a final expression's value is printed. Raises Unscorable."""
    return _in_one_guest(fuel, op="program", code=code, stdin=stdin, echo=echo)


def run_function(code: str, name: str, arguments: str, fuel: int) -> ProgramResult:
    """Calls a function in a guest. The list of arguments and the output are JSON. Raises Unscorable."""
    return _in_one_guest(fuel, op="call", code=code, name=name, arguments=arguments)


def _in_one_guest(fuel: int, **request: Any) -> ProgramResult:
    def run(new_guest: _NewGuest) -> ProgramResult:
        with new_guest(fuel) as guest:
            result = _parsed(ProgramResult, guest.call(**request))
            return result.model_copy(update={"fuel": guest.fuel_used()})

    return _same_on_every_machine(run)


def run_tests(code: str, tests: CodeTests, fuel: int) -> TestResults:
    """Runs the solution and the tests in separate guests, which exchange only values. Raises Unscorable."""

    def run(new_guest: _NewGuest) -> TestResults:
        with new_guest(fuel) as solution:
            result = _parsed(TestResults, solution.call(op="load", code=code))
            if result.error:
                result = TestResults(error=result.error)
            else:
                with new_guest(_TESTS_FUEL_FACTOR * fuel) as tester:
                    request = tests.model_dump(include={"prelude", "source", "names"})
                    result = _parsed(TestResults, tester.call(solution.send, op="test", **request))
                    tester.fuel_used()
            if solution.failure:
                result = TestResults(error=solution.failure)
            return result.model_copy(update={"fuel": solution.fuel_used()})

    return _same_on_every_machine(run)


def _same_on_every_machine(run: Callable[[_NewGuest], Result]) -> Result:
    """Calls `run`. If memory may have run out, the result must repeat with more, or it is unscorable."""
    # Imported late, so that only nodes that run code load wasmtime.
    from swarmnode.envs.sandbox.instance import Guest, on_large_stack

    guests: list[Guest] = []

    def run_with(memory: int) -> Result:
        def new_guest(fuel: int) -> Guest:
            guests.append(Guest(fuel, memory))
            return guests[-1]

        return on_large_stack(lambda: run(new_guest))

    try:
        result = run_with(MEMORY_BYTES)
        if any(guest.may_lack_memory for guest in guests):
            again = run_with(int(MARGIN * MEMORY_BYTES))
            if again.model_dump(exclude={"fuel"}) != result.model_dump(exclude={"fuel"}):
                raise Unscorable("its memory is too near the limit for nodes to agree")
    except Unscorable as cause:
        _warnings.warn("The sandbox gave no verdict, so the answer is left out: %s.", cause)
        raise
    return result


def _parsed(kind: type[Result], reply: str) -> Result:
    """Parses a guest's reply. An invalid reply counts as a crash, since the guest's code can forge it."""
    try:
        return kind.model_validate_json(reply)
    except ValidationError:
        return kind(error=CRASHED)
