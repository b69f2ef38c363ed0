import json
import re
import sys

import pytest

from swarmnode.config.settings import Settings
from swarmnode.data import importing, rows
from swarmnode.data.readers import json_text
from swarmnode.data.rows import open_rows
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import MAX_TASK_FILE_BYTES
from swarmnode.storage.migrations.task_file import earlier_copy

ROWS = [("Café, half of 7?", "3.5"), ('Say "two"\nplease', "2"), ("Large?", "1234.5")]
STORED = "swarmnode-tasks 2 number 1.000000e-06 0\n" + "".join(f"{q}\x1f\x1f{a}\x1e" for q, a in ROWS)
STORED_1 = "swarmnode-tasks 1 number 1.000000e-06\n" + "".join(f"{q}\x1f{a}\x1e" for q, a in ROWS)
CSV = 'question,answer\n"Café, half of 7?",3.5\n"Say ""two""\nplease",2\nLarge?,1234.5\n'
GERMAN = 'question;answer\nCafé, half of 7?;3,5\n"Say ""two""\nplease";2\nLarge?;1.234,5\n'
RECORDS = [{"question": q, "answer": a} for q, a in ROWS]
NUMBERS = [{"Target": json.loads(a), "id": 1, "Problem": q} for q, a in ROWS]
CHATS = [[{"role": "user", "content": q}, {"role": "assistant", "content": a}] for q, a in ROWS]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


SPELLINGS = {
    "clean.csv": CSV,
    "mark.CSV": CSV.encode("utf-8-sig"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16-unmarked.csv": CSV.encode("utf-16-be"),
    "utf16-unmarked-title.csv": f"Тест\n{CSV}".encode("utf-16-le"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "mac.csv": CSV.replace("\n", "\r").replace("é", "e\u0301"),
    "german.csv": "sep=;\n" + GERMAN,
    "german.txt": GERMAN.replace(";", "\t").encode("utf-16"),
    "title.csv": 'My "quiz, 2nd draft\n\n' + CSV.replace("question,answer", " Question , ANSWER"),
    "gaps.csv": CSV.replace("\nLarge?,", "\n\n  \n,\nquestion,answer\n Large? , ") + ",,\n",
    "lines.jsonl": lines(RECORDS).replace("\n", "\r\n\n"),
    "numbers.jsonl": lines(NUMBERS),
    "list.json": json.dumps(NUMBERS, indent=2),
    "pandas.jsonl": lines(record | {"note": float("nan")} for record in RECORDS),
    "joined.json": "".join(json.dumps(record, indent=2) for record in RECORDS),
    "joined-marks.jsonl": b"".join(lines([record]).encode("utf-8-sig") for record in RECORDS),
    "last-comma.json": json.dumps(RECORDS).removesuffix("]") + ",]",
    "list.jsonl": json.dumps(RECORDS),
    "wrapped.json": json.dumps({"title": "Quiz", "data": RECORDS}),
    "no-extension": lines(RECORDS),
    "chat.jsonl": lines({"messages": chat} for chat in CHATS),
    "prompt.jsonl": lines({"prompt": chat[:1], "completion": chat[1:]} for chat in CHATS),
    "gsm8k.jsonl": lines({"question": q, "answer": f"So <<1+1=2>>.\n#### {a}"} for q, a in ROWS),
    "math.jsonl": lines({"problem": q, "solution": rf"$\boxed{{0}}$? No: $\boxed{{{a}}}$."} for q, a in ROWS),
}


@pytest.fixture
def read(save, store):
    def rows_of(name, content, **settings):
        loaded = open_rows(store, importing.import_rows(save(name, content), Settings(**settings), store))
        return loaded.check, [loaded.read(row) for row in range(len(loaded))]

    return rows_of


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_stored_as_the_same_bytes(name, save, store):
    file = importing.import_rows(save(name, SPELLINGS[name]), Settings(), store)
    tokens = 512 if name in ("gsm8k.jsonl", "math.jsonl") else 0  # these hold worked solutions
    stored, solutions = re.subn(rb'\{"working": ".*?"\}', b"", store.path(file).read_bytes())
    assert (stored, solutions) == (
        STORED.replace(" 0\n", f" {tokens}\n").encode(),
        len(ROWS) if tokens else 0,
    )
    assert list(store.folder.iterdir()) == [store.path(file)]
    assert earlier_copy(file, store) is None
    stored_earlier = store.put([STORED_1.encode()])
    assert earlier_copy(file, store) == stored_earlier
    old, new = open_rows(store, stored_earlier), open_rows(store, file)
    assert [old.read(row) for row in range(len(old))] == [new.read(row) for row in range(len(new))]


@pytest.mark.parametrize("block", [1, 7, 60, 130])
def test_json_reads_alike_wherever_a_block_ends(block, read, monkeypatch):
    monkeypatch.setattr(json_text, "_BLOCK", block)
    for text in (lines(NUMBERS), json.dumps(NUMBERS), json.dumps(RECORDS, indent=1)):
        assert read("a.json", text)[1] == [(question, [answer]) for question, answer in ROWS]
    with pytest.raises(SwarmnodeError, match="line 7: the answer is empty"):
        read("a.json", lines([*RECORDS, *RECORDS, {"question": "?", "answer": None}, *RECORDS]))


@pytest.mark.parametrize("number", ["2.50", "1e3", "1E+3", "-0", "0.0000001", "9" * 40])
def test_a_json_number_is_stored_as_written(number, read):
    assert read("a.json", f'[{{"question": "?", "answer": {number}}}]')[1] == [("?", [number])]


@pytest.mark.parametrize(
    "text", ["£5", "5 €", "½ of 8", "3 \N{MULTIPLICATION SIGN} 4", "Größe", "niño", "naïve"]
)
def test_a_short_windows_1252_file_keeps_its_characters(text, read):
    assert read("a.csv", f"question,answer\n{text},1\n".encode("cp1252"))[1] == [(text, ["1"])]


def test_parquet_and_a_data_set_give_those_bytes_too(save, store, tmp_path, monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    questions, answers = zip(*ROWS, strict=True)
    table = arrow.table({"prompt": questions, "answer": arrow.array(map(float, answers), arrow.float32())})
    parquet.write_table(table, path := save("set/train.parquet", ""))
    for name in (path, f"hf:{tmp_path / 'set'}"):
        assert store.path(importing.import_rows(name, Settings(), store)).read_bytes() == STORED.encode()
    save("codes/test.csv", "question,answer\nAgent?,007\nNext?,008\n")
    loaded = open_rows(store, importing.import_rows(f"hf:{tmp_path / 'codes'}:test", Settings(), store))
    assert loaded.read(0) == ("Agent?", ["007"])
    for name, message in {
        f"hf:{tmp_path / 'set'}:dev": "no split dev. End it in :train",
        "hf:gsm8k": "Write hf:OWNER/NAME",
        save("bad.parquet", "question,answer\n"): "not readable as Parquet",
    }.items():
        with pytest.raises(SwarmnodeError, match=message):
            importing.import_rows(name, Settings(), store)


def test_a_missing_extra_is_named(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(SwarmnodeError, match="`pip install pyarrow`"):
        read("a.parquet", "")


@pytest.mark.parametrize(
    ("answers", "check", "stored"),
    [
        (["007", "12"], "text", [["007"], ["12"]]),
        (["1,000", "-2.50", "1e3"], "number", [["1,000"], ["-2.50"], ["1e3"]]),
        (["3/4", r"\boxed{\frac{1}{2}}", "2"], "fraction", [["3/4"], [r"\frac{1}{2}"], ["2"]]),
        (["A", "(c)"], "choice", [["A"], ["(c)"]]),
        ([["NYC", "New York"], "a|b"], "any", [["NYC", "New York"], ["a|b"]]),
        ([{"b": 1.0, "a": None}, "[1,2]"], "json", [['{"a": null, "b": 1.0}'], ["[1, 2]"]]),
        ([True, "1,2"], "text", [["true"], ["1,2"]]),
        (["#### Title\nC#", "#1"], "text", [["#### Title\nC#"], ["#1"]]),
    ],
)
def test_the_check_follows_from_the_answers(answers, check, stored, read, told):
    chosen, found = read("a.jsonl", lines({"question": f"{n}?", "answer": a} for n, a in enumerate(answers)))
    assert (chosen, [answers for _, answers in found]) == (check, stored)
    assert f"a.jsonl: {check}" in told.text


def test_options_name_the_columns_and_the_check(read):
    table = "Frage,answer,Lösung\nWo?,x,Rom|Roma\n"
    options = {"question_column": "frage", "answer_column": "Lösung", "answer_check": "any"}
    assert read("a.csv", table, **options) == ("any", [("Wo?", ["Rom", "Roma"])])
    nested = lines([{"prompt": "?", "reward": {"truth": 4}}])
    assert read("a.jsonl", nested, answer_column="reward.truth") == ("number", [("?", ["4"])])
    assert read("a.csv", 'question,answer\n?,"3,5"\n', answer_check="number")[1] == [("?", ["3.5"])]
    assert read("a.csv", "question;answer\n?;3,5\n", answer_check="text")[1] == [("?", ["3,5"])]


def test_a_tsv_need_not_quote(read):
    assert read("a.tsv", 'question\tanswer\n"Cat" in French?\tchat\n')[1] == [('"Cat" in French?', ["chat"])]


@pytest.mark.parametrize(
    "text",
    [
        "question,A,B,C,answer\nPick,1,0,,b\n",
        lines([{"question": "Pick", "choices": ["1", "0"], "answer": 1}]),
        lines([{"question": "Pick", "options": [1, 0], "answer": 0}]),
        lines([{"question": "Pick", "choices": {"text": ["1", "0"], "label": ["1", "2"]}, "answerKey": "2"}]),
    ],
)
def test_choices_join_their_question(text, read):
    assert read("a.txt", text) == ("choice", [("Pick\nA. 1\nB. 0", ["B"])])


def test_doubtful_rows_are_kept_with_a_warning(read, told):
    _, found = read("a.csv", f"question,answer\na,1\na,1\na,2\nb,{'n/a ' * 20}\nTotal,4\n")
    assert len(found) == 5
    for warning in ("in 2 of its rows, 1 with another", "line 5: the answer 'n/a", "line 6, looks like"):
        assert warning in told.text
    assert "line 5, has an answer of 79 bytes" in told.text


GOOD = '{"question": "a", "answer": "b"}'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("question,answer\n", "has no rows"),
        ("Quiz\nword;reply\na;b\n", "line 2: there is no question column among 'word', 'reply'"),
        ("question,problem,answer\n", "line 1: both 'question' and 'problem' .* --question-column"),
        ('question,answer\n"a\nb",1\nc, d,2\n', "line 4: the row has 3 values, and the header 2"),
        ("question,answer,note\nc, d,2,\n", "line 2: the row has 4 values"),
        ("question,answer\na\n", "line 2: the row has 1 value"),
        ("question,answer\na,1\n\nb, \n", "line 4: the answer is empty"),
        ('question,answer\na,1\n"b,2\nc,3\n', "line 3: a quote is not closed"),
        ("question,answer\na,#DIV/0!\n", "line 2: .* spreadsheet error"),
        ("question,answer\na\x1eb,1\n", "line 2: .* U.001E"),
        ("question,answer\na,\\boxed{1\n", "line 2: .* never closed"),
        pytest.param(f"question,answer\na,{'b' * 5000}\n", "line 2: .* limits", id="long"),
        ("question;answer\na;2\nb;1,234\n", "line 3: the answer '1,234' may have a decimal comma"),
        ("question;answer\na;2.5\nb;1,5\n", "line 3: .* '2.5' on line 2"),
        ('question,answer\na,"1,5"\n', "line 2: .* a number or a list"),
        ("question,answer\né,1\n".encode() + "é,2\n".encode("cp1252"), "line 3: .* Save it as UTF-8"),
        (b"PK\x03\x04", "a workbook"),
        (b"\x1f\x8b\x08", "compressed"),
        ("version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (f'{GOOD}\n{{"question": "c"\n{GOOD}\n', "line 2: this is not valid JSON"),
        (f'{GOOD}\n{{"question": "c"}}\n', "line 2: there is no answer column"),
        (f'{GOOD}\n{{"question": "c", "solution": "d"}}\n', "line 2: .* unlike in the first row"),
        (f'{GOOD}\n{{"question": "c", "answer": 1, "answer": 2}}\n', "line 2: .*'answer' comes twice"),
        (f'{GOOD}\n{{"question": "\\ud800", "answer": 1}}\n', "line 2: .* U.D800"),
        (f"[{GOOD}, 3]", r"line 1 \(record 2\): this is not an object"),
        (f"[{GOOD},\n{GOOD},", "line 2: the list is cut off"),
        pytest.param(f"{GOOD}\n{'[' * 10**6}", "line 2: .*nested too deeply", id="deep"),
        pytest.param(  # from Python 3.14 the parser itself takes this
            f'{GOOD}\n{{"question": "c", "answer": {"[" * 9999}{"]" * 9999}}}',
            "line 2: .*nested too deeply",
            id="deep answer",
        ),
        (lines([{"messages": CHATS[0][1:] + CHATS[1]}]), "line 1: a chat must be a system message"),
        (lines([{"question": "?", "choices": ["x", "y"], "answer": 2}]), "line 1: .* none of the choices"),
    ],
)
def test_a_broken_file_is_refused_with_line_and_cause(content, message, read, store):
    with pytest.raises(SwarmnodeError, match=rf"quiz\.txt.*{message}") as refusal:
        read("quiz.txt", content)
    assert "\n" not in str(refusal.value)
    assert not list(store.folder.iterdir())


def test_an_answer_that_the_chosen_check_cannot_read_is_refused(read):
    with pytest.raises(SwarmnodeError, match="line 3: the answer 'many' is not a number"):
        read("a.csv", "question,answer\na,1\nb,many\n", answer_check="number")


def test_a_file_past_a_limit_is_refused(read, save, store, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_TASK_FILE_BYTES + 1)
    with pytest.raises(SwarmnodeError, match="at most 256 MiB"):
        importing.import_rows(file.name, Settings(), store)
    monkeypatch.setattr(rows, "MAX_ROWS", 2)
    with pytest.raises(SwarmnodeError, match="line 5: a task file holds at most"):
        read("a.csv", CSV)


def test_a_small_parquet_file_that_unpacks_large_is_refused_at_its_first_row(save, store):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    repeated = arrow.DictionaryArray.from_arrays(arrow.array([0] * 2048, arrow.int32()), ["a" * 2_000_000])
    table, path = arrow.table({"question": repeated, "answer": ["1"] * 2048}), save("large.parquet", "")
    parquet.write_table(table, path, store_schema=False, dictionary_pagesize_limit=10**8)
    with pytest.raises(SwarmnodeError, match="record 1: the question has 2,000,000 bytes"):
        importing.import_rows(path, Settings(), store)
