"""Which of a task file's answers a node imitates, how many, and at what learning rate."""

import json
import subprocess
import sys

import pytest

import swarmnode
from swarmnode.algorithm.file_answers import FileAnswers, FileProgress
from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.swarm.organising.rules import manifest_for
from tests.support.processes import succeed

LABELS = {"close": "terminate_account", "open": "new_account"}


def requests(numbers):
    rows = (f"Please {verb} account {n}.,{label}\n" for verb, label in LABELS.items() for n in numbers)
    return "question,answer\n" + "".join(rows)


@pytest.fixture
def tasks(task_set, save):
    return task_set(save("bank.csv", requests(range(100))))


def drawn(files, tasks, most=20):
    return files.draw(most, tasks, Dice(0))[0]


def replies(tasks):
    return {one.question.text: one.episodes[0].text for one in drawn(FileAnswers(), tasks, 1000)}


@pytest.fixture
def own_rules(task_set, save, store):
    """The tasks of a file of JSON rows, under the rules that a new swarm would choose."""

    def build(rows, **rules):
        entries = task_set(save("rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows))).manifest.tasks
        return TaskSet(manifest_for("own", bytes(16), entries, rules, store), (), store)

    return build


def test_one_pass_has_every_training_row_once_and_no_held_out_row(tasks):
    files, batches = FileAnswers(), []
    while not files.has_seen_every_row(tasks):
        batches.append(drawn(files, tasks))
    rows = [one for batch in batches for one in batch]
    training = [one for one in tasks.files()[0].rows_spread_evenly() if not tasks.is_held_out(one)]
    assert sorted(one.question.seed for one in rows) == sorted(one.seed for one in training)
    assert 150 < len(training) < 200
    assert all(one.rewards == [1] and one.episodes[0].text == f" {one.question.answer}" for one in rows)
    # The file is sorted by label, and yet each whole round has both.
    assert all({one.question.answer for one in batch} == set(LABELS.values()) for batch in batches[:-1])


def test_rows_that_the_model_knows_are_skipped_for_three_passes(tasks):
    files = FileAnswers()
    everything = [one.question for one in drawn(files, tasks, 200)]
    files.observe(tasks, everything, [-0.01 if "close" in one.text else -0.5 for one in everything])
    assert files.share(200, tasks) == sum("open" in one.text for one in everything) / 200
    passes = [{one.question.answer for one in drawn(files, tasks, 200)} for _ in range(4)]
    assert passes == [{"new_account"}] * 3 + [set(LABELS.values())]


def test_a_changed_file_is_imitated_anew(tasks, task_set, save):
    files = FileAnswers()
    drawn(files, tasks)
    files.stop()
    assert drawn(files, tasks) == [] and files.share(20, tasks) == 0
    assert len(drawn(files, task_set(save("bank.csv", requests(range(101)))))) == 20


@pytest.mark.parametrize(
    "rules", [{"answer_format": "reasoning"}, {"answer_format": "boxed"}, {"thinking": True}], ids=str
)
def test_a_model_that_should_reason_is_not_taught_bare_answers(tasks, store, rules):
    assert replies(TaskSet(tasks.manifest.model_copy(update=rules), (), store)) == {}


@pytest.mark.parametrize(
    ("cells", "rules", "reply"),
    [
        ({"answer": "He has 2 + 3 = <<2+3=5>>5 pens.\n#### 5"}, {}, "He has 2 + 3 = 5 pens.\n\\boxed{5}"),
        ({"Answer": 5, "Steps": "2 + 3 = 5"}, {}, "2 + 3 = 5\n\\boxed{5}"),
        ({"solution": "Adding both gives $\\boxed{5}$."}, {}, "Adding both gives $\\boxed{5}$."),
        (
            {"answer": 5, "rationale": "2 + 3 = 5"},
            {"answer_format": "reasoning"},
            "2 + 3 = 5\n<answer>5</answer>",
        ),
        ({"answer": 5, "steps": "2 + 3 = 5"}, {"thinking": True}, "2 + 3 = 5\n</think>\n\n\\boxed{5}"),
        ({"answer": 5, "steps": "2 + 3 = 5"}, {"answer_format": "short"}, " 5"),
        ({"answers": ["five", "5"]}, {}, " five"),
        ({"answer": {"pens": 5}}, {}, '{"pens": 5}'),
    ],
)
def test_a_row_teaches_its_worked_solution_in_the_swarms_format(own_rules, cells, rules, reply):
    assert replies(own_rules([{"question": "2 and 3 pens?", **cells}], **rules)) == {"2 and 3 pens?": reply}


def test_a_transcript_teaches_its_last_reply_with_its_lines_and_after_its_earlier_turns(own_rules):
    said = ["Hello.", "Hi.", "How can I reset it?", "Hold the button.\n\nThen wait."]
    chat = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(said)]
    (taught,) = drawn(FileAnswers(), own_rules([{"messages": chat}]))
    assert [text for _, text in taught.episodes[0].prompt.messages] == said[:3]
    assert taught.episodes[0].text == said[3]


def test_reference_code_is_taught_only_if_it_passes_its_tests(own_rules, sandbox, told):
    rows = [
        {
            "text": f"Write add{n}.",
            "code": f"def add(x): return x {sign} {n}",
            "test_list": [f"assert add(0) == {n}"],
        }
        for n, sign in ((1, "+"), (2, "-"))
    ]
    assert list(replies(own_rules(rows)).values()) == ["```python\ndef add(x): return x + 1\n```"]
    assert "Not imitating row 2 of rows" in told.text


def test_a_generated_task_has_no_answers_to_imitate(task_set):
    assert replies(task_set("calendar")) == {}


def test_the_rate_warms_up_decays_and_is_lower_for_a_wider_model(tasks):
    def rate(imitated, hidden_size=576, **given):
        files = FileAnswers({"bank": FileProgress(0, 0, imitated=imitated - 4)})
        return files.learning_rate([tasks.files()[0].row_at(0)] * 4, Settings(**given), hidden_size)

    assert [rate(rows, imitation_rate=1) for rows in (4, 32, 256, 1024)] == [0.125, 1, 1, 0.5]
    assert rate(32, learning_rate=0.5) == 1.5
    assert rate(32, 576) == pytest.approx(4 * rate(32, 4 * 576)) and rate(32, tuning="full") < rate(32) / 10


@pytest.mark.parametrize("flags", [{"recipe": "rl"}, {"recipe": "sapo"}, {"role": "contribute"}], ids=str)
def test_other_recipes_and_roles_imitate_no_answers(pupil, save, tmp_path, flags):
    lines, file = [], save("bank.csv", requests(range(20)))
    quiet = {"eval_every": 0, "threads": 1, "local_discovery": False}
    swarmnode.join(
        home=tmp_path / "h", model=pupil, tasks=file, rounds=1, on_round=lines.append, **quiet, **flags
    )
    assert [line["answers_used"] for line in lines] == [0]


def test_labels_that_the_model_never_guesses_are_learned_measured_and_exported(pupil, save, tmp_path):
    home, saved, lines = tmp_path / "home", tmp_path / "saved.jsonl", []
    train, test = save("bank.csv", requests(range(40))), save("test.csv", requests(range(40, 45)))
    quiet = {"eval_every": 0, "threads": 1, "local_discovery": False, "seed": 0}
    swarmnode.join(
        home=home, model=pupil, tasks=train, test_tasks=test, rounds=24, on_round=lines.append, **quiet
    )
    # A tenth of the 80 rows is set aside for checks, and a round that has rows enough samples nothing.
    assert [(line["groups_local"], line["answers_used"]) for line in lines[:2]] == [(0, 64), (0, 8)]

    result = json.loads(
        succeed("eval", "--home", home, "--greedy", "--threads", 1, "--json", "--save", saved)
    )
    assert (result["base"], result["trained"], result["overall"]["gain"]["greedy"]["gain"]) == (0, 1, 1)
    score = {"questions": 5, "base": 0, "trained": 1}
    assert result["by_label"] == {"bank": {"labels": dict.fromkeys(LABELS.values(), score), "confusions": []}}
    rows = [json.loads(line) for line in saved.read_text().splitlines()]
    written = requests(range(40, 45)).splitlines()[1:]
    assert all(
        row["file"] == "test" and written[row["row"]] == f"{row['question']},{row['answer']}" for row in rows
    )

    out = swarmnode.export(tmp_path / "out", home)
    code = "\n".join(
        block.partition("```")[0] for block in (out / "README.md").read_text().split("```python")[1:]
    )
    script = code.replace("path/to/this/folder", str(out)).replace("YOUR QUESTION", "Please open account 43.")
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert said.stdout == "new_account\n"
