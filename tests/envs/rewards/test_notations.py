# ruff: noqa: RUF001
"""Equal values in other notations and languages are equal. Other units and other small numbers are not."""

from fractions import Fraction

import pytest

from swarmnode.data.answers.final_answers import final_answer
from swarmnode.envs.rewards.checks import Check

CHINESE, GERMAN, CHOICES = (
    "小明有多少个苹果？",
    "Wie viele Äpfel hat er?",
    "Which?\nA. red\nB. blue\nC. green",
)


@pytest.mark.parametrize(
    ("check", "question", "truth", "right", "wrong"),
    [
        (
            "number",
            CHINESE,
            "18",
            ["所以答案是18。", "答案：18个", r"\boxed{１８}"],
            ["答案是18或19。", "答案不是18。", "答案是18万。"],
        ),
        ("number", "いくつですか？", "18", ["答えは18ドルです。"], ["答えは18ではない。"]),
        (
            "number",
            GERMAN,
            "70000",
            ["Die Antwort lautet 70.000 Euro."],
            ["Antwort: nicht 70000", "Antwort: 70000 Millionen"],
        ),
        ("number", GERMAN, "3.5", ["Antwort: 3,5 Äpfel"], ["Antwort: 35"]),
        ("number", "Combien de pommes ?", "1250", ["La réponse est 1 250 $."], ["Réponse : au moins 1250"]),
        ("number", "Сколько яблок?", "18", ["Ответ: 18 яблок."], ["Ответ: не 18"]),
        ("number", "কতগুলো?", "18", ["উত্তর হল ১৮।"], ["উত্তর হল ১৯।"]),
        ("math", CHINESE, r"5\text{ cm}", [r"\boxed{5厘米}"], [r"\boxed{5米}"]),
        ("math", CHINESE, "1,2", [r"\boxed{2,1}"], [r"\boxed{1.2}"]),
        ("math", "Find it.", r"3\times10^{-7}", ["3e-7", "0.0000003"], [r"4\times10^{-7}", "0"]),
        ("math", "Find it.", "10^{-7}", ["1e-7"], ["0.0000002"]),
        ("math", "Find it.", r"\frac{1}{3000000}", [], ["0.0000004"]),
        (
            "math",
            "Find it.",
            r"5\text{ cm}^2",
            ["5", r"5\,\mathrm{cm}^{2}"],
            [r"5\text{ cm}^3", r"5\text{ m}^2"],
        ),
        ("math", "Find it.", r"5\text{ m/s}", [r"5 \text{ m/s}"], [r"5\text{ m/h}"]),
        ("math", "Find it.", "2√3", [r"\sqrt{12}", "2*sqrt(3)"], [r"3\sqrt{2}"]),
        ("math", "Find it.", "np.arcsin(10/13)", [r"\arcsin(\frac{10}{13})"], [r"\frac{10}{13}"]),
        ("math", "Find it.", "x^2+1", ["x²+1", "1+x**2"], ["x³+1"]),
        ("number", "Find it.", "1.5", [r"1\frac{1}{2}", "1 1/2", "1½"], [r"1\frac{1}{3}", "11/2"]),
        ("number", "Find it.", "0.5", ["50%"], ["0.5%"]),
        ("number", "How many subsets?", "1024", ["2^{10}", r"\sqrt{1048576}"], ["2^{11}"]),
        ("number", "What is 2^10?", "1024", [], ["2^{10}"]),
        (
            "choice",
            CHOICES,
            "C",
            [
                "The answer is C. Both others are warmer.",
                "\\boxed{12}\nAnswer: C",
                "\\boxed{A}\nSo the correct option is (C) green.",
            ],
            ["The answer is C. red", "\\boxed{C}\nAnswer: A", "\\boxed{A}\nOr the answer is C"],
        ),
    ],
)
def test_only_an_equal_value_is_right(check, question, truth, right, wrong):
    accepts = Check(check, question, Fraction(1, 10**6)).accepts
    assert [reply for reply in right + wrong if accepts([truth], final_answer(reply) or "")] == right
