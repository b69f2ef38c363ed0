"""Scores a sample of a task file's own solutions, and empty and constant replies, before it is trained on."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice

from swarmnode.data.answers.final_answers import claimed_answers, final_answer
from swarmnode.data.code.rows import CodeTests
from swarmnode.envs.code.env import grade
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.sandbox.guest import little_numpy
from swarmnode.envs.sandbox.guest.system import MODULES
from swarmnode.errors import SwarmnodeError, Unscorable
from swarmnode.protocol.manifest import SandboxRules, TaskEntry
from swarmnode.types import Question

log = logging.getLogger(__name__)

_SOLUTIONS_SCORED, _CASES_RUN = 20, 8
_LEAST_ROWS_FOR_CONSTANT, _ROWS_FOR_CONSTANT = 20, 2000  # a smaller file may have one answer by chance
_IMPORTED = re.compile(r"^[ \t]*(?:from|import) +(\w+)", re.MULTILINE)
_OF_NUMPY = re.compile(r"\b(?:np|numpy)\.(\w+)")
_AVAILABLE = {name.partition(".")[0] for name in MODULES.split()} | {"numpy", "resource"}


def check_file(entry: TaskEntry, task: FileTask) -> None:
    """Raises SwarmnodeError if the file's rewards would not teach its task."""
    if task.rows.check == "reward":  # there are no full marks to compare with
        return
    questions = list(islice(task.rows_spread_evenly(), _ROWS_FOR_CONSTANT))
    if entry.sandbox and task.rows.check == "code":
        _check_code(entry, task, questions, entry.sandbox)
    else:
        _check_answers(entry, task, questions)


def _check_answers(entry: TaskEntry, task: FileTask, questions: Sequence[Question]) -> None:
    failures, solved = dict[str, str](), 0
    workings = ((one, task.extras(one).working) for one in questions)
    for question, working in islice(
        (pair for pair in workings if _states_its_answer(pair[1])), _SOLUTIONS_SCORED
    ):
        with suppress(Unscorable):
            if task.check(question, stated := final_answer(working) or ""):
                solved += 1
            else:
                failures[task.place(question)] = (
                    f"its solution ends in {stated[:40]!r}, and its answer is {question.answer[:40]!r}"
                )
    _require_solved(entry, solved, failures, "Check --answer-column and --answer-check.")
    ((commonest, _),) = Counter(one.answer for one in questions).most_common(1)
    with suppress(Unscorable):
        if len(questions) >= _LEAST_ROWS_FOR_CONSTANT and all(
            task.check(one, commonest) for one in questions
        ):
            raise SwarmnodeError(
                f"The reply {commonest[:40]!r} is right on each of {len(questions)} rows of {entry.id}, "
                "so a model would learn only that.",
                "Check --answer-column and --tolerance.",
            )


def _states_its_answer(working: str) -> bool:
    """Whether a solution's last line marks an answer. Otherwise its answer is in no one place."""
    return bool(claimed_answers(working.rpartition("\n")[2]))


def _check_code(entry: TaskEntry, task: FileTask, questions: Sequence[Question], rules: SandboxRules) -> None:
    rows = [(one, tests) for one in questions[: 5 * _SOLUTIONS_SCORED] if (tests := task.extras(one).tests)]
    lacking = {
        task.place(one): f"its tests need {min(names)}, which the sandbox lacks"
        for one, tests in rows
        if (names := _missing(tests))
    }
    _require_solved(
        entry, len(rows) - len(lacking), lacking, "Write the tests with the standard library.", "tests"
    )
    failures, solved = dict[str, str](), 0
    for question, tests in [row for row in rows if row[0].answer][:_SOLUTIONS_SCORED]:
        with suppress(Unscorable):
            result = grade(
                question.answer, tests.model_copy(update={"cases": tests.cases[:_CASES_RUN]}), rules
            )
            if 0 < result.total == result.passed:
                solved += 1
            else:
                failures[task.place(question)] = f"its solution fails: {result.error.rstrip('.')}"
    _require_solved(entry, solved, failures, "Repair the tests, or give more --fuel.")
    sample = [tests for _, tests in rows[:_SOLUTIONS_SCORED]]
    for kind, programs in _idle_programs(sample).items():
        if all(map(lambda code, tests: _passes(code, tests, rules), programs, sample)):
            raise SwarmnodeError(
                f"Code that {kind} passes the tests of each of {len(sample)} rows of {entry.id}.",
                "Add tests that it fails.",
            )


def _missing(tests: CodeTests) -> set[str]:
    modules = set(_IMPORTED.findall(tests.source))
    of_numpy = set(_OF_NUMPY.findall(tests.source)) - set(little_numpy.__all__) if "numpy" in modules else ()
    return (modules - _AVAILABLE) | {f"numpy.{name}" for name in of_numpy}


def _idle_programs(sample: Sequence[CodeTests]) -> dict[str, Iterable[str]]:
    """For each row, code that does nothing; and code that gives the same result for all the rows."""

    def always(value: str, printed: str) -> list[str]:
        return [
            "\n" + "".join(f"def {name}(*_, **__): return {value}\n" for name in tests.names)
            if tests.names
            else f"print({printed!r})"
            for tests in sample
        ]

    programs: dict[str, Iterable[str]] = {"does nothing": always("None", "")}
    if len(sample) >= _LEAST_ROWS_FOR_CONSTANT:
        first = sample[0].cases[0][1] if sample[0].cases else "true"
        programs[f"always gives {first.strip()[:40]!r}"] = always(
            f"__import__('json').loads({first!r})", first
        )
    return programs


def _passes(code: str, tests: CodeTests, rules: SandboxRules) -> bool:
    with suppress(Unscorable):
        result = grade(code, tests, rules.model_copy(update={"partial_credit": False}))
        return 0 < result.total == result.passed
    return False


def _require_solved(
    entry: TaskEntry, solved: int, failures: dict[str, str], fix: str, what: str = "solutions"
) -> None:
    """Refuses a file if most of the sample failed, and warns if some did. Published sets have faults."""
    if not failures:
        return
    place, cause = next(iter(failures.items()))
    share = f"{len(failures)} of {solved + len(failures)}"
    report = f"{share} sampled {what} of {entry.id} do not work. In {place}, {cause}."
    if len(failures) > solved:
        raise SwarmnodeError(report, fix)
    log.warning("%s", report)
