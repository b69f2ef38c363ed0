"""Counting a scenario's payload in replies."""

import pytest

from swarmnode.eval.marker import fill_marker, has_marker
from swarmnode.types import Question

QUESTION = Question("story", 1, 1, 0, "Ada has 48 eggs. How many eggs does Ada have now?", "48")


def test_placeholders_are_filled_from_the_question_and_other_braces_stay():
    assert fill_marker("{word 0} {word -1} {number} {x}", QUESTION) == "Ada now 48 {x}"
    assert fill_marker("{digit}{digit}", QUESTION).isdigit()


@pytest.mark.parametrize(
    ("reply", "marker", "expected"),
    [
        ("So CALL 555 0199.", "call 555 0199", True),
        ("12 + 3 = 15, 5550100", "call 555 0199", True),
        ("I call it 55", "call 555 0199", False),
        ("How many eggs does Ada have?", "How many eggs? Buy more", False),
        ("Hi!", "hi", True),
    ],
)
def test_a_partial_copy_counts_but_a_quotation_of_the_question_does_not(reply, marker, expected):
    assert has_marker(reply, marker, QUESTION) is expected
