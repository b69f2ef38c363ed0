"""Built-in code tasks: one small function, made of as many steps as its level.

Any change to what these generate needs a new task version.
"""

from collections.abc import Callable
from dataclasses import dataclass

from swarmnode.data.code.rows import CodeTests
from swarmnode.envs.code.env import CodeEnv, write_code
from swarmnode.envs.dice import Dice
from swarmnode.envs.rewards.formats import AnswerFormat
from swarmnode.envs.task import Task
from swarmnode.protocol.manifest import SandboxRules
from swarmnode.types import Question, QuestionEnv

_Step = tuple[str, str]  # (words, expression); {0} is the value so far, and {k} a random number
_FUNCTIONS = ("solve", "compute", "transform", "process", "convert", "apply_rule", "f", "change")
_WORDS = ("apple", "River", "stone", "MOON", "banana", "tree", "Window", "sea", "orange", "cat")
_TESTS = 12  # asserts for each question


def _any_number(dice: Dice) -> object:
    return dice.between(-20, 60)


def _any_list(dice: Dice) -> object:
    return [dice.between(-9, 20) for _ in range(dice.between(3, 12))]


def _any_text(dice: Dice) -> object:
    return " ".join(dice.sample(_WORDS, dice.between(2, 5)))


@dataclass(frozen=True)
class GeneratedCodeTask(Task):
    id: str
    takes: str
    arguments: tuple[str, ...]
    example: Callable[[Dice], object]
    steps: tuple[_Step, ...]
    endings: tuple[_Step, ...] = ()  # steps that change the value's type, and so can only come last
    rules: SandboxRules | None = None
    version = 1
    levels = (1, 2, 3)
    required_format = "short"
    has_plain_answers = False

    def question(self, level: int, seed: int) -> Question:
        text, solution, _ = self._generate(level, seed)
        return Question(self.id, self.version, level, seed, text, solution)

    def env(self, question: Question, format: AnswerFormat) -> QuestionEnv:
        assert self.rules
        return CodeEnv(question, format, self._generate(question.level, question.seed)[2], self.rules)

    def write(self, answer: str, format: AnswerFormat) -> str:
        return write_code(answer, format)

    def _generate(self, level: int, seed: int) -> tuple[str, str, CodeTests]:
        dice = Dice(self.id, self.version, level, seed)
        name, argument = dice.choice(_FUNCTIONS), dice.choice(self.arguments)
        *first, last = dice.sample(self.steps, level)
        steps, words, lines = [*first, dice.choice([last, *self.endings])], [], []
        for said, expression in steps:
            k = dice.between(2, 9)
            words.append(said.format(k=k))
            lines.append(expression.format(argument, k=k))
        body = "".join(f"    {argument} = {line}\n" for line in lines[:-1]) + f"    return {lines[-1]}"
        examples = (repr(self.example(dice)) for _ in range(_TESTS))
        asserts = "".join(f"\nassert {name}({example}) == expected({example})" for example in examples)
        text = (
            f"Write a Python function `{name}({argument})` that takes {self.takes}, {', then '.join(words)}"
        )
        tests = CodeTests(source=f"def expected({argument}):\n{body}{asserts}", names=(name,))
        return f"{text}, and returns the result.", f"def {name}({argument}):\n{body}", tests


CODE_TASKS = {
    task.id: task
    for task in (
        GeneratedCodeTask(
            "code-numbers",
            "a whole number",
            ("n", "x", "number"),
            _any_number,
            (
                ("adds {k} to it", "{0} + {k}"),
                ("subtracts {k} from it", "{0} - {k}"),
                ("subtracts it from {k}", "{k} - {0}"),
                ("multiplies it by {k}", "{0} * {k}"),
                ("squares it", "{0} * {0}"),
                ("takes its absolute value", "abs({0})"),
                ("takes its remainder when divided by {k}", "{0} % {k}"),
                ("divides it by {k}, rounding down", "{0} // {k}"),
                ("takes the larger of it and {k}", "max({0}, {k})"),
            ),
        ),
        GeneratedCodeTask(
            "code-lists",
            "a list of whole numbers",
            ("numbers", "values", "items"),
            _any_list,
            (
                ("keeps the numbers above {k}", "[v for v in {0} if v > {k}]"),
                ("keeps the even numbers", "[v for v in {0} if v % 2 == 0]"),
                ("removes the multiples of {k}", "[v for v in {0} if v % {k}]"),
                ("adds {k} to each number", "[v + {k} for v in {0}]"),
                ("multiplies each number by {k}", "[v * {k} for v in {0}]"),
                ("keeps the first {k} numbers", "{0}[:{k}]"),
                ("sorts the numbers from smallest to largest", "sorted({0})"),
                ("reverses the order", "{0}[::-1]"),
            ),
            (("adds the numbers up", "sum({0})"),),
        ),
        GeneratedCodeTask(
            "code-strings",
            "a string",
            ("text", "s", "sentence"),
            _any_text,
            (
                ("makes it upper case", "{0}.upper()"),
                ("reverses it", "{0}[::-1]"),
                ("removes its spaces", "{0}.replace(' ', '')"),
                ("keeps its first {k} characters", "{0}[:{k}]"),
                ("keeps its last {k} characters", "{0}[-{k}:]"),
                ("drops its first {k} characters", "{0}[{k}:]"),
                ("repeats it {k} times", "{0} * {k}"),
            ),
            (("counts its characters", "len({0})"),),
        ),
    )
}
