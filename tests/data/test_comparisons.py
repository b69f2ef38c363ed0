from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmnode.data.comparisons import READERS, is_right

DEFAULT = Fraction(1, 10**6)


@pytest.mark.parametrize(
    ("check", "truths", "right", "wrong"),
    [
        ("exact", ["Co"], [" Co "], ["CO", "Co."]),
        ("exact", ["a\nb"], ["a b", "a\nb"], ["a  b", "a"]),
        ("text", ["Große Straße"], ["GROSSE  strasse."], ["Große", "Große Straße 1"]),
        ("text", ["007"], ["007."], ["7"]),
        ("text", ["."], ["."], ["x"]),
        ("number", ["1234567"], ["1,234,567", "1234567.0", "1.234567e6"], ["1234568", "1234566+1", "nan"]),
        ("number", ["0.3333333"], ["0.33333333"], ["0.333", "1/3", "9e999999999"]),
        ("fraction", ["11/2"], ["22/4", r"\frac{11}{2}", "5.5"], ["1 1/2", "11/0", "5"]),
        ("choice", ["B"], ["b", "(B)", "B)", "B."], ["A", "AB", "B or C", "(B"]),
        ("any", ["NYC", "New York"], ["nyc", "new york"], ["NYC, New York", "York"]),
        ("json", ['{"a": 1, "b": [2]}'], ['{"b":[2.0],"a":1}'], ['{"a": true, "b": [2]}', "[" * 9999, "NaN"]),
        ("json", ["null"], ["null"], ["1e9999999999999999999999"]),
    ],
)
def test_each_check(check, truths, right, wrong):
    assert [text for text in [*right, *wrong, "", " "] if is_right(check, DEFAULT, truths, text)] == right


def test_a_wide_tolerance_covers_whole_numbers():
    verdicts = [is_right("number", Fraction(5, 100), ["-100"], text) for text in ("-105", "-106", "100")]
    assert verdicts == [True, False, False]


@settings(max_examples=60)
@given(st.sampled_from(list(READERS)), st.text() | st.text('0123456789eE+-.,/\\{}[]"$ frac\n'))
def test_any_text_equals_itself_or_is_unreadable(check, text):
    assert is_right(check, DEFAULT, [text], text) == (READERS[check](text) is not None)
