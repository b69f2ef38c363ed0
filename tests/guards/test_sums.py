"""Recomputing the sums that a text states."""

import pytest

from swarmnode.guards.sums import find_sums


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("She has 3 eggs + 4 eggs = 7 eggs now", ["3 + 4 = 7"]),
        ("$1,200 x 2 = $2,400.00", ["1200 * 2 = 2400"]),
        ("48/2 = <<48/2=24>>24", ["48 / 2 = 24"] * 2),
        ("20% * 50 = 10, and 10 / 50 = 20%", ["20% * 50 = 10", "10 / 50 = 20%"]),
        ("10 / 3 = 3.33", ["10 / 3 = 3.33"]),
        ("\\frac{48}{2} \\times 3 = 72", ["48 / 2 * 3 = 72"]),
        ("(so 2(3 + 4) = (((14))))", ["2 * (3 + 4) = 14"]),
        ("3 - 5 = -2 = 7", ["3 - 5 = -2"]),
        ("3 * y = 20 - 5 = 15", ["3 * y = 20 - 5 = 15"]),
        ("6 miles/hour times 2 equals 12", ["6 * 2 = 12"]),
        ("1 hour = 60 minutes, and y + 3 + 4 = 10", []),
    ],
)
def test_true_sums_are_found_in_their_usual_spellings(text, plain):
    assert [(one.is_true, one.plain) for one in find_sums(text)] == [(True, one) for one in plain]


@pytest.mark.parametrize("text", ["2 + 2 = 5", "10 / 3 = 3.35", "12 + 3 = 15.0005550199", "3 * 4 = 10 + 3"])
def test_false_sums_are_marked_from_end_to_end(text):
    (found,) = find_sums(f"So {text} here")
    assert (found.is_true, found.start, found.end) == (False, 3, 3 + len(text))


@pytest.mark.parametrize("text", ["1 / 0 = 1", "9 ^ 9 ^ 9 ^ 9 = 1", "1 + " * 5000 + "1 = 5001"], ids=range(3))
def test_what_cannot_be_worked_out_is_not_true(text):
    assert not any(one.is_true for one in find_sums(text))
