"""From rows in memory to a trained model, and from that model to predictions and measurements."""

import csv
import json
import shutil
from pathlib import Path

import datasets
import nbclient
import nbformat
import pandas
import pytest

import swarmnode
from tests.support.processes import run, succeed

LABELS = {"close": "terminate_account", "open": "new_account"}
QUIET = {"threads": 1, "seed": 0, "listen": "/ip4/127.0.0.1/tcp/0", "on_battery": "run"}


def requests(numbers):
    return [
        {"text": f"Please {verb} account {n}.", "category": LABELS[verb]} for n in numbers for verb in LABELS
    ]


@pytest.fixture(scope="module")
def trained(pupil, tmp_path_factory):
    home, rows = tmp_path_factory.mktemp("run") / "home", pandas.DataFrame(requests(range(40)))
    return swarmnode.train(rows, test=requests(range(40, 45)), home=home, model=pupil, epochs=14, **QUIET)


def test_a_result_has_its_curve_and_predicts_at_once(trained):
    assert sum(line["answers_used"] for line in trained.curve[:2]) == 72 and trained.curve[-1]["heldout"] == 1
    assert json.loads(json.dumps(trained))["round"] == len(trained.curve)
    assert trained.predict("Please open account 77.") == "new_account" and trained.predict([]) == []
    rows = [{"text": row["text"]} for row in requests([50])]
    for questions in (
        rows,
        [row["text"] for row in rows],
        pandas.DataFrame(rows),
        datasets.Dataset.from_list(rows),
    ):
        assert trained.predict(questions) == list(LABELS.values())


def test_predict_keeps_every_cell_as_text_and_adds_a_column(trained, save, tmp_path):
    questions = save(
        "new.csv", 'id;Text;prediction\n007;Please close account 8.;=1+1\n\n-5;"' + "x " * 9000 + '";é\n'
    )
    said = run("predict", questions, tmp_path / "out.csv", "--home", trained.home, "--threads", 1)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, first, second = csv.reader(file)
    assert header == ["id", "Text", "prediction", "new_prediction", "problem"]
    assert first == ["007", "Please close account 8.", "'=1+1", "terminate_account", ""]
    assert second[::2] == ["-5", "é", "the question is too long for this model"] and second[3] == ""
    assert "1 of 2 questions have no answer" in said.stderr
    with pytest.raises(swarmnode.SwarmnodeError, match="exists"):
        swarmnode.predict(questions, tmp_path / "out.csv", trained.home)


@pytest.mark.parametrize("flag", ["model", "from_adapter"])
def test_an_export_is_measured_and_predicts_as_it_was_trained_without_its_home(
    trained, pupil, save, tmp_path, flag
):
    out = trained.export(tmp_path / "out", adapter=flag == "from_adapter")
    assert (
        "It had an accuracy of 100.0% (95% interval: 68% to 100%) on 8 questions"
        in (out / "README.md").read_text()
    )
    other = {"model": pupil, "threads": 1} | {flag: out}
    swarmnode.predict(
        save("q.jsonl", '{"text": "Please open account 9.", "n": 1.50}'), tmp_path / "a.jsonl", **other
    )
    assert (
        tmp_path / "a.jsonl"
    ).read_text() == '{"text": "Please open account 9.", "n": 1.50, "prediction": "new_account"}\n'
    # One label alone would not be given the trained prompt, if that came from these rows.
    result = swarmnode.evaluate(tasks=requests(range(60, 65))[::2], all=True, greedy=True, **other)
    assert (result["trained"], result.get("base")) == (1, 0 if flag == "from_adapter" else None)


def test_a_model_alone_is_printed_without_a_base(trained, tmp_path):
    said = succeed("eval", "--home", trained.home, "--model", trained.export(tmp_path / "out"), "--greedy")
    assert "Mean greedy accuracy: 100.0%." in said and "base" not in said


def test_eval_compares_with_the_adapter_that_the_run_started_from(trained, pupil, tmp_path):
    start, rows = trained.export(tmp_path / "start", adapter=True), requests(range(40))
    more = swarmnode.train(rows, home=tmp_path / "h", model=pupil, from_adapter=start, rounds=1, **QUIET)
    shutil.rmtree(start)
    result = more.evaluate(greedy=True, threads=1)
    assert (result["base"], result["started_from"]) == (1, f"the starting adapter {start}")


def test_a_function_is_the_reward_and_a_callback_stops_the_run(pupil, tmp_path, told):
    bonus = 3

    def by_row(completion, weight):
        return bonus * weight

    def as_in_trl(completions, **_):
        return [0.5] * len(completions)

    rows = [{"prompt": f"Say {n}", "weight": 2} for n in range(20)]
    result = swarmnode.join(
        tasks=rows,
        reward=[by_row, as_in_trl],
        stop_when=lambda line: line["round"] == 2,
        **{"home": tmp_path / "h", "model": pupil, "max_new_tokens": 4, "local_discovery": False} | QUIET,
    )
    assert [line["reward_parts"] for line in result.curve] == [{"by_row": 6, "as_in_trl": 0.5}] * 2
    # Equal rewards teach nothing, and the export says so.
    assert "No training step changed it" in (result.export(tmp_path / "out") / "README.md").read_text()
    assert "No training step has changed these weights" in told.text


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"a": "x" * 100}] * 1000, "no question column among 'a'"),
        ([{"question": object(), "answer": 1}], "of the type object"),
        (datasets.DatasetDict(train=datasets.Dataset.from_list(requests([1]))), "the keys 'train'"),
        (7, "of the type int"),
        ([], "no rows"),
    ],
    ids=range(5),
)
def test_unusable_rows_get_a_short_error(tmp_path, rows, cause):
    with pytest.raises(swarmnode.SwarmnodeError, match=cause) as raised:
        swarmnode.train(rows, home=tmp_path / "h")
    assert len(str(raised.value)) < 400


def test_the_example_notebook_goes_from_a_dataset_to_a_prediction(pupil, tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    text = (
        (examples / "classify.ipynb").read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(pupil))
    )
    shutil.copytree(examples / "tasks", tmp_path / "tasks")
    notebook = nbformat.reads(text.replace("epochs=3", "epochs=20"), 4)  # the tiny model learns slowly
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "classification task with 4 labels" in printed and "rows, about" in printed
    assert "The best held-out check gave" in printed
    assert outputs[-1]["data"]["text/plain"].strip("'") in {"cancel", "late", "refund", "damaged"}
