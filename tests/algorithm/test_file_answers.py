"""Which of a task file's answers a node imitates, how many, and at what learning rate."""

import json
import subprocess
import sys

import pytest

import swarmnode
from swarmnode.algorithm.ability import Ability
from swarmnode.algorithm.file_answers import FileAnswers
from swarmnode.config.settings import Settings
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.protocol.skills import Skill
from tests.support.processes import succeed

LABELS = {"close": "terminate_account", "open": "new_account"}


def requests(numbers):
    rows = (f"Please {verb} account {n}.,{label}\n" for verb, label in LABELS.items() for n in numbers)
    return "question,answer\n" + "".join(rows)


@pytest.fixture
def tasks(task_set, save):
    return task_set(save("bank.csv", requests(range(100))))


def test_one_pass_has_every_training_row_once_and_no_held_out_row(tasks):
    files = FileAnswers()
    batches = [files.draw(20, tasks, Ability(), Dice(round)) for round in range(10)]
    drawn = [one for batch in batches for one in batch]
    training = [one for one in tasks.files()[0].rows_spread_evenly() if not tasks.is_held_out(one)]
    assert sorted(one.question.seed for one in drawn) == sorted(one.seed for one in training)
    assert 150 < len(training) < 200
    assert all(one.rewards == [1] and one.episodes[0].text == f" {one.question.answer}" for one in drawn)
    # The file is sorted by label, and yet each round has both.
    assert all({one.question.answer for one in batch} == set(LABELS.values()) for batch in batches)


@pytest.mark.parametrize(("rate", "rows"), [(0.0, 40), (0.75, 10), (1.0, 0)])
def test_imitation_fades_as_the_node_succeeds(tasks, rate, rows):
    files, ability = FileAnswers({"bank": 0}), Ability({Skill("bank", 1): (8 * rate, 8.0)})
    files.draw(40, tasks, ability, Dice(0))
    assert files.positions == {"bank": rows}


@pytest.mark.parametrize(
    "rules", [{"answer_format": "reasoning"}, {"answer_format": "boxed"}, {"thinking": True}], ids=str
)
def test_a_model_that_should_reason_is_not_taught_bare_answers(tasks, store, rules):
    reasoning = TaskSet(tasks.manifest.model_copy(update=rules), (), store)
    assert FileAnswers().draw(20, reasoning, Ability(), Dice(0)) == []


def test_a_generated_task_has_no_answers_to_imitate(task_set):
    assert FileAnswers().draw(20, task_set("calendar"), Ability(), Dice(0)) == []


def test_the_rate_warms_up_decays_and_is_lower_for_a_wider_model():
    def rate(imitated, hidden_size=576, **given):
        return FileAnswers(imitated=imitated - 4).learning_rate(4, Settings(**given), hidden_size)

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
    quiet = {"eval_every": 0, "threads": 1, "local_discovery": False, "seed": 0, "imitation_rate": 1e-2}
    swarmnode.join(
        home=home, model=pupil, tasks=train, test_tasks=test, rounds=12, on_round=lines.append, **quiet
    )
    assert (lines[0]["reward_local"], lines[0]["answers_used"]) == (0, 80)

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
