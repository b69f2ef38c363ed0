"""A file of texts and labels needs no flags, and the user is told what the model will be shown."""

import datasets
import pytest

from swarmnode.config.settings import Settings
from swarmnode.data.importing import read_questions
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.swarm.organising.rules import manifest_for
from swarmnode.types import Message

TEXTS = [f"Request {n}" for n in range(60)]


@pytest.fixture
def first_row(task_set, store):
    """Returns the messages and the answer of a file's first row, under the rules that a new swarm chooses."""

    def read(name, **rules):
        tasks = TaskSet(
            manifest_for("own", bytes(16), task_set(name).manifest.tasks, rules, store), (), store
        )
        question = tasks.files()[0].row_at(0)
        prompt = tasks.format.prompt(question)
        return list(prompt.messages), prompt.opening, question.answer

    return read


@pytest.mark.parametrize("header", ["text,category", "Sentence,Label", "review,sentiment", "question,answer"])
def test_texts_and_labels_are_recognised(first_row, save, told, header):
    name = save(
        "t.csv", header + "".join(f"\n{text},{('refund', 'other')[n % 2]}" for n, text in enumerate(TEXTS))
    )
    system = "Reply with one of these labels: other, refund"
    assert first_row(name) == ([Message("system", system), Message("user", "Request 0")], "", "refund")
    assert (
        f"t is a classification task with 2 labels. The model is shown the system prompt '{system}'"
        in told.text
    )
    assert first_row(name, instruction="Which?")[:2] == ([Message("user", "Request 0\nWhich?")], "Answer:")


@pytest.mark.parametrize("spelling", ["REFUND", "refund."])
def test_a_label_is_listed_once_in_its_commonest_spelling(first_row, save, spelling):
    labels = [spelling, *(("refund", "other")[n % 2] for n in range(1, len(TEXTS)))]
    name = save("t.csv", "text,label" + "".join(map("\n{},{}".format, TEXTS, labels)))
    assert first_row(name)[0][0] == Message("system", "Reply with one of these labels: other, refund")


def test_a_long_list_of_labels_is_left_out(first_row, save):
    name = save(
        "t.csv", "text,intent" + "".join(f"\n{text},the_long_label_{n % 20}" for n, text in enumerate(TEXTS))
    )
    assert first_row(name)[0][0] == Message("system", "Reply with the right label.")


def test_numbered_labels_are_read_by_their_names(first_row, save, tmp_path):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"])
    )
    datasets.Dataset.from_dict({"text": TEXTS, "label": [1, 0] * 30}, features).to_parquet(
        tmp_path / "t.parquet"
    )
    spelt = save(
        "t.csv",
        "text,label,label_text"
        + "".join(f"\n{text},{label}" for text, label in zip(TEXTS, ["1,good", "0,bad"] * 30, strict=True)),
    )
    assert first_row(str(tmp_path / "t.parquet"))[2] == first_row(spelt)[2] == "good"


@pytest.mark.parametrize(
    ("header", "cause"),
    [("text,topic,intent", "could be the answer"), ("question,category,reply", "no answer column")],
)
def test_a_column_of_labels_is_never_guessed_among_others(task_set, save, header, cause):
    with pytest.raises(SwarmnodeError, match=cause):
        task_set(save("t.csv", f"{header}\na,b,c\n"))


@pytest.mark.parametrize(
    ("content", "asked"),
    [
        ('text\n"Late, again"\nBroken; twice, too\n', ["Late, again", "Broken; twice, too"]),
        ('Question\n"Late" you say, sir?\n', ['"Late" you say, sir?']),
        ("question,A,B\nWhich?,cat,dog\n", ["Which?\nA. cat\nB. dog"]),
    ],
)
def test_questions_without_answers_are_read_as_training_asks_them(save, content, asked):
    assert [row.question for row, _ in read_questions(save("q.csv", content), Settings())] == asked
