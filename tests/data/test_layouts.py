"""Data sets in the layouts that they are published in, and the rules that are chosen for them."""

import gzip

import pytest

from swarmnode.config.settings import Settings
from swarmnode.data import importing
from swarmnode.envs.catalog import entries_for
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.swarm.organising.rules import manifest_for
from tests.data.readers.test_reading import lines

BOXED = r"Think step by step, then give the final answer in \boxed{}."
WORKED = [{"question": f"Double {n}?", "answer": f"We add {n} to itself.\n#### {2 * n}"} for n in range(40)]


def chat(*pairs):
    return [{"role": role, "content": content} for role, content in pairs]


@pytest.fixture
def swarm(save, store):
    def tasks_of(name, content, **flags):
        settings = Settings(**flags)
        entries = entries_for([name if content is None else save(name, content)], settings, store)
        return TaskSet(manifest_for("own", bytes(16), entries, settings.rules(), store), (), store)

    return tasks_of


def first(tasks):
    return min(tasks.files()[0].rows_spread_evenly(), key=lambda question: question.seed)


def messages(tasks):
    return [tuple(message) for message in tasks.format.prompt(first(tasks)).messages]


def test_verls_parquet(swarm, tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    asked = 'Double 9? Output the final answer after "####".'
    row = {
        "data_source": "sums",
        "prompt": chat(("user", asked)),
        "reward_model": {"style": "rule", "ground_truth": "18"},
        "extra_info": {"index": 0, "answer": "So.\n#### 18", "question": "Double 9?"},
    }
    parquet.write_table(arrow.Table.from_pylist([row]), tmp_path / "train.parquet")
    tasks = swarm(str(tmp_path / "train.parquet"), None)
    assert messages(tasks) == [("user", asked)]  # it has its own instruction
    assert tasks.score(first(tasks), "9 + 9 = 18\n#### 18", True) == 1


def test_trls_chats_keep_their_system_prompt_and_examples(swarm):
    turns = [("system", "Be brief."), ("user", "Double 1?"), ("assistant", "2"), ("user", "Double 9?")]
    rows = lines([{"prompt": chat(*turns), "solution": "18"}])
    assert messages(swarm("a.jsonl", rows, instruction="", system_prompt="Be kind.")) == turns


def test_the_swarms_system_prompt_and_instruction(swarm):
    tasks = swarm("a.csv", "question,answer\nDouble 9?,18\n", system_prompt="Be kind.", instruction="Go.")
    assert messages(tasks) == [("system", "Be kind."), ("user", "Double 9?\nGo.")]
    tasks = swarm("b.csv", "System,question,answer\nBe brief.,Double 9?,18\n", instruction="")
    assert messages(tasks) == [("system", "Be brief."), ("user", "Double 9?")]


CHOICES = [{"text": text, "label": label} for text, label in zip(("cat", "dog"), "12", strict=True)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "arc.jsonl",
            lines([{"id": "x", "question": {"stem": "Pick", "choices": CHOICES}, "answerKey": "2"}]),
        ),
        ("mmlu.csv", "Pick,cat,dog,B\n"),
        ("mmlu.csv", "Pick;cat;dog;b;\r\n\r\n"),
        ("under.csv", 'question,answer\n"Pick\nA. cat\nB. dog",B. dog\n'),
    ],
)
def test_multiple_choice(swarm, name, content):
    tasks = swarm(name, content)
    assert (first(tasks).text, first(tasks).answer) == ("Pick\nA. cat\nB. dog", "B")
    assert [tasks.score(first(tasks), text, True) for text in (" B. dog", " B. cat", " A")] == [1, 0, 0]


def test_a_gzipped_file_is_the_same_task_and_a_bad_one_is_named(swarm, store, monkeypatch):
    packed = gzip.compress(lines(WORKED).encode())
    assert swarm("a.jsonl.gz", packed).manifest == swarm("a.jsonl", lines(WORKED)).manifest
    with pytest.raises(SwarmnodeError, match="cannot be unpacked"):
        swarm("a.jsonl.gz", packed[:-20])
    monkeypatch.setattr(importing, "MAX_TASK_FILE_BYTES", len(packed))
    with pytest.raises(SwarmnodeError, match="too large when unpacked"):
        swarm("a.jsonl.gz", packed)
    assert len(list(store.folder.iterdir())) == 1


@pytest.mark.parametrize(
    ("rows", "flags", "expected"),
    [
        ([{"question": "Double 9?", "answer": 18}], {}, ("number", "short", 16)),
        (WORKED, {}, ("number", "boxed", 512)),
        (WORKED, {"thinking": True}, ("number", "boxed", 2048)),
        ([{"problem": "Double 9?", "answer": r"2\sqrt{2}"}], {}, ("math", "boxed", 1024)),
    ],
)
def test_the_check_the_format_and_the_length_fit_the_file(swarm, rows, flags, expected):
    tasks = swarm("a.jsonl", lines(rows), **flags)
    assert (
        tasks.files()[0].rows.check,
        tasks.manifest.answer_format,
        tasks.manifest.max_new_tokens,
    ) == expected
    assert messages(tasks)[0][1].endswith(BOXED) == (expected[1] == "boxed")


def test_a_solution_with_several_boxes_asks_for_them_all(swarm, told):
    tasks = swarm(
        "a.jsonl", lines([{"problem": "Double 9?", "solution": r"So $\boxed{2}$ and $\boxed{3}$."}])
    )
    assert [tasks.score(first(tasks), rf"\boxed{{{text}}}", True) for text in ("3", "3, 2")] == [0, 1]
    assert "several boxes" in told.text


def test_with_thinking_only_what_follows_it_counts(swarm):
    tasks = swarm("a.jsonl", lines(WORKED[9:]), thinking=True)
    said = [r"\boxed{17}</think>\boxed{18}", r"\boxed{18}", r"\boxed{18}</think>\boxed{17}"]
    assert [tasks.score(first(tasks), text, True) for text in said] == [1, 0, 0]
    with pytest.raises(SwarmnodeError, match="no room for thinking"):
        swarm("a.jsonl", lines(WORKED), thinking=True, answer_format="short")


def test_a_test_file_is_the_whole_held_out_set_even_where_the_files_overlap(swarm, save):
    tasks = swarm("a.jsonl", lines(WORKED[:32]), test_tasks=save("test.jsonl", lines(WORKED[30:])))
    texts = [row["question"] for row in WORKED]
    assert sorted(question.text for question in tasks.held_out(100)) == texts[30:]
    set_aside = {question.text for question in tasks.validation_questions(100)}
    assert len(set_aside) == 3 and set_aside < set(texts[:30])
    assert {question.text for question in tasks.draw(Dice(0), 1000)} == set(texts[:30]) - set_aside


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ([{"role": "sistem", "content": "Be brief."}, {"role": "user", "content": "Why?"}], "role 'sistem'"),
        ({"stem": "Why?", "choices": [{"label": "A"}, {"label": "B", "text": "So"}]}, "choice is empty"),
    ],
)
def test_a_broken_chat_or_choice_is_named_and_not_guessed_at(question, message, save, task_set):
    with pytest.raises(SwarmnodeError, match=f"line 1.*{message}"):
        task_set(save("rows.jsonl", lines([{"question": question, "answer": "B"}])))
