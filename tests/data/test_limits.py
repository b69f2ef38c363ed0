"""Input past a limit is refused before it is parsed, so in little memory."""

import json
import tracemalloc

import pytest

from swarmnode.config.settings import Settings
from swarmnode.data.code import rows as code_rows
from swarmnode.data.importing import import_rows
from swarmnode.data.readers import json_text
from swarmnode.data.readers.arrow_sizes import row_sizes
from swarmnode.data.rows import open_rows
from swarmnode.envs.task_rules import with_task_rules
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.scoring import score_answers
from tests.data.readers.test_reading import RECORDS, ROWS, lines

LONG = "x" * 20_000_000
TOO_LARGE = "the row is larger than 2 MiB"


def assert_refused_in_little_memory(message, read):
    tracemalloc.start()
    try:
        with pytest.raises(SwarmnodeError, match=message):
            read()
        assert tracemalloc.get_traced_memory()[1] < len(LONG) * 0.75
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("line.csv", "@", f"line 1: {TOO_LARGE}"),
        ("row.csv", "question,answer\na,1\nb,@\n", f"line 3: {TOO_LARGE}"),
        ("row.tsv", "question\tanswer\na\t1\nb\t@\n", f"line 3: {TOO_LARGE}"),
        ("row.jsonl", '{"question": "a", "answer": 1}\n{"question": "@"}', f"line 2: {TOO_LARGE}"),
        ("first.jsonl", '{"question": "@", "answer": 1}', f"line 1: {TOO_LARGE}"),
        ("list.json", '[\n{"question": "@"}]', f"line 2: {TOO_LARGE}"),
        ("wrapped.json", '{"data": [\n\n{"question": "@"}]}', f"line 3: {TOO_LARGE}"),
    ],
)
def test_a_large_row(name, content, message, save, store):
    path = save(name, content.replace("@", LONG))
    assert_refused_in_little_memory(message, lambda: import_rows(path, Settings(), store))


def test_a_large_rubric(save, store):
    settings = Settings(rubric=save("rubric.txt", LONG))
    assert_refused_in_little_memory("has 20,000,000 bytes", lambda: with_task_rules([], settings, store))


def test_a_large_line_of_completions(save, store):
    settings = Settings(tasks=save("a.jsonl", lines(RECORDS)))
    path = save("answers.jsonl", lines([{"row": 0, "completion": LONG}]))
    assert_refused_in_little_memory(TOO_LARGE, lambda: score_answers(settings, store, path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a," * 20_000, "line 1: there are over 16,384 columns"),
        ("question,answer\na,1" + "," * 20_000, "line 2: there are over 16,384 columns"),
        (json.dumps(dict.fromkeys(range(20_000))), "line 1: there are over 16,384 columns"),
        ("question,answer\na,1" + f',"{"x" * 99_999}\n"' * 30, f"line 2: {TOO_LARGE}"),
    ],
    ids=["header", "row", "object", "many lines"],
)
def test_a_wide_row(content, message, save, store):
    with pytest.raises(SwarmnodeError, match=message):
        import_rows(save("a.txt", content), Settings(), store)


@pytest.mark.parametrize("block", [1, 7, 50])
def test_rows_wrapped_in_an_object_may_be_larger_than_a_row_together(block, save, store, monkeypatch):
    monkeypatch.setattr(json_text, "MAX_ROW_SIZE", 100)
    monkeypatch.setattr(json_text, "_BLOCK", block)
    text = json.dumps({"size": 123456789, "tags": ["a"], "data": RECORDS * 2, "title": "Quiz"}, indent=1)
    stored = open_rows(store, import_rows(save("a.json", text), Settings(), store))
    assert [stored.read(row) for row in range(len(stored))] == [(q, [a]) for q, a in ROWS * 2]
    for broken in (text[:-1], text + "{}", json.dumps({"train": RECORDS, "test": RECORDS})):
        with pytest.raises(SwarmnodeError, match=r"a\.json, line \d+: "):
            import_rows(save("a.json", broken), Settings(), store)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "Add.", "tests": ["assert f(1) == 2"] * 20_000}, "its tests have 339,999 bytes"),
        (
            {"prompt": "x = 1\n" * 9000, "tests": "assert f(1)", "entry_point": "f"},
            "question has 53,999 bytes",
        ),
    ],
)
def test_large_code_is_not_parsed(row, message, save, store, monkeypatch):
    monkeypatch.setattr(code_rows, "_parsed", pytest.fail)
    with pytest.raises(SwarmnodeError, match=message):
        import_rows(save("a.jsonl", lines([row])), Settings(), store)


@pytest.fixture
def parquet_file(save):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")

    def write(rows, **options):
        path = save("a.parquet", "")
        parquet.write_table(arrow.Table.from_pylist(rows), path, dictionary_pagesize_limit=10**8, **options)
        return path

    return write


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ([{"role": "user", "content": LONG[:100_000]}] * 200, f"record 2: {TOO_LARGE}"),
        ([{"role": "user", "content": LONG + LONG[:2_000_000]}], "a group of 2 rows that unpacks to 21 MiB"),
    ],
    ids=["one text repeated", "one long text"],
)
def test_a_large_row_of_parquet(question, message, parquet_file, store):
    short = [{"role": "user", "content": "Why?"}]
    path = parquet_file([{"prompt": one, "answer": "1"} for one in (short, question)])
    assert_refused_in_little_memory(message, lambda: import_rows(path, Settings(), store))


def test_parquet_is_read_across_row_groups_and_without_its_unused_columns(parquet_file, store):
    chats = [[{"role": "user", "content": f"{n}?"}] for n in range(7)]
    rows = [{"prompt": chat, "answer": n, "notes": LONG[:3_000_000]} for n, chat in enumerate(chats)]
    stored = open_rows(store, import_rows(parquet_file(rows, row_group_size=3), Settings(), store))
    assert [stored.read(row) for row in range(len(stored))] == [(f"{n}?", [str(n)]) for n in range(7)]


def test_nested_arrow_values_are_measured_row_by_row():
    arrow = pytest.importorskip("pyarrow")
    text, pairs = arrow.string(), arrow.map_(arrow.string(), arrow.string())
    for values, kind, sizes in [
        (["abc", None, ""], text, [7, 4, 4]),
        ([["ab", "c"], None, [], ["d"]], arrow.list_(text), [15, 4, 4, 9]),
        ([{"a": "xy"}, None], arrow.struct({"a": text}), [10, 8]),
        ([[("k", "vv")], []], pairs, [19, 4]),
        ([None, None], arrow.dictionary(arrow.int32(), text), [4, 4]),
    ]:
        column = arrow.array(values, kind)
        assert (list(row_sizes(column)), list(row_sizes(column[1:]))) == (sizes, sizes[1:])
