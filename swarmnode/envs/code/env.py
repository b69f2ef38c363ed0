"""One episode of a code task: find the code in a reply, and run its tests."""

from dataclasses import dataclass, replace

from swarmnode.data.answers.markup import END_OF_THINKING, FENCE, after_thinking
from swarmnode.data.code.rows import CodeTests
from swarmnode.envs.code.finding import find_code
from swarmnode.envs.code.outputs import is_same_output, is_same_result
from swarmnode.envs.rewards.formats import AnswerFormat
from swarmnode.envs.sandbox.runtime import TestResults, run_function, run_program, run_tests
from swarmnode.protocol.manifest import SandboxRules
from swarmnode.types import Message, Prompt, Question, Step

_OPENING = f"{FENCE}python\n"
_INSTRUCTION = "Give the Python code in one code block."


@dataclass(frozen=True)
class CodeEnv:
    question: Question
    format: AnswerFormat
    tests: CodeTests
    rules: SandboxRules

    def reset(self, seed: int) -> Prompt:
        return code_format(self.format).prompt(self.question)

    def step(self, text: str) -> Step:
        if self.format.is_one_line and FENCE not in text.rstrip().removesuffix(FENCE):
            text = _OPENING + text
        is_thinking = self.format.thinking and END_OF_THINKING not in text
        code = find_code("" if is_thinking else after_thinking(text), self.tests.names)
        result = (
            grade(code, self.tests, self.rules) if code.strip() else TestResults(error="There is no code.")
        )
        share = result.passed / result.total if result.total else 0.0
        summary = f"{result.passed} of {result.total} tests passed. " if result.total else ""
        reward = share if self.rules.partial_credit else float(share == 1)
        return Step({"tests": reward}, (Message("user", (summary + result.error).strip()),))


def code_format(format: AnswerFormat) -> AnswerFormat:
    """How code is asked for. With a one-line answer format, the model's turn is limited to one code block."""
    asking = format.with_instruction(_INSTRUCTION)
    return replace(asking, opening=_OPENING, stop=FENCE) if format.is_one_line else replace(asking, stop=None)


def write_code(code: str, format: AnswerFormat) -> str:
    """The shortest completion that gives this code."""
    closed = f"{END_OF_THINKING}\n\n" if format.thinking else ""
    return f"{closed}{'' if format.is_one_line else _OPENING}{code}\n{FENCE}"


def grade(code: str, tests: CodeTests, rules: SandboxRules) -> TestResults:
    """Runs `code` against its tests in the sandbox. Raises Unscorable."""
    if not tests.cases:
        return run_tests(tests.prelude + code, tests, rules.fuel)
    result = TestResults(total=len(tests.cases))
    for number, (given, expected) in enumerate(tests.cases, 1):
        if tests.names:
            ran = run_function(code, tests.names[0], given, rules.fuel)
            is_right = is_same_result(ran.output, expected, tests.may_be_wrapped)
        else:
            ran = run_program(code, given, rules.fuel)
            is_right = is_same_output(ran.output, expected)
        result.fuel += ran.fuel
        if is_right and not ran.error:
            result.passed += 1
            continue
        result.error = result.error or f"Test {number}: {ran.error or 'The output is wrong.'}"
        if not rules.partial_credit or ran.fuel > rules.fuel:
            break
    return result
