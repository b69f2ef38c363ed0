"""When a run checks its model, leaves a file's answers for RL, and ends; and which weights are its result."""

import math
from types import SimpleNamespace

import pytest

from swarmnode.algorithm.loading import LoadedRecipe
from swarmnode.config.settings import Settings
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.node import run_end
from swarmnode.node.check_schedule import CheckSchedule
from swarmnode.node.run_end import RunEnd
from swarmnode.node.train_loop import TrainLoop
from swarmnode.node.training import Training
from swarmnode.storage.checkpoints import BEST_WEIGHTS, Checkpoints
from swarmnode.storage.home import Home
from swarmnode.types import Trainer, Turn, UpdateReport
from tests.support.swarms import ListedSwarm


def rows(numbers):
    return "question,answer,steps\n" + "".join(f"Say {n},{n},It is to say {n}.\n" for n in numbers)


class Scripted(Trainer):
    """Its weights are a count of updates, and `accuracy` says how good each count is. It keeps the time."""

    version, hidden_size = 0, 64

    def __init__(self, accuracy, logprob):
        self.accuracy, self.logprob, self.weights, self.kept, self.now = accuracy, logprob, 0, None, 0.0
        self.checked, self.trained = set(), set()

    def sample(self, prompts, count, max_new_tokens, seed, greedy=False):
        self.now += 3
        numbers = [int(prompt.messages[-1].content.split()[1]) for prompt in prompts]
        self.checked.update(numbers if greedy else ())
        right = self.accuracy(self.weights) * len(prompts)
        answers = [number if place < right else -1 for place, number in enumerate(numbers)]
        return [[Turn(f"\\boxed{{{answer}}}", True)] * count for answer in answers]

    def update(self, steps):
        groups = [group for step in steps for group in step.groups]
        self.weights, self.now = self.weights + 1, self.now + 10
        self.trained.update(int(group[0].episode.question.answer) for group in groups if group)
        return UpdateReport(tuple(map(bool, groups)), logprobs=[self.logprob] * len(groups))

    def mark_good(self):
        self.kept = self.weights

    def roll_back(self):
        self.weights = self.kept

    def swap_with_good(self):
        self.weights, self.kept = self.kept, self.weights

    def mark_start(self):
        self.start = self.weights

    def swap_with_start(self):
        self.weights, self.start = self.start, self.weights

    def save(self, folder):
        (folder / BEST_WEIGHTS).touch()


@pytest.fixture
def train(task_set, save, store, tmp_path, monkeypatch):
    files = task_set(save("say.csv", rows(range(640))), test_tasks=[save("test.csv", rows(range(640, 700)))])

    def run(accuracy, answer_format="short", logprob=-1.0, peers=0, **given):
        tasks = TaskSet(files.manifest.model_copy(update={"answer_format": answer_format}), (), store)
        model, settings, lines = Scripted(accuracy, logprob), Settings(**given), []
        monkeypatch.setattr(run_end, "time", SimpleNamespace(monotonic=lambda: model.now))
        loop = TrainLoop(model, model, LoadedRecipe(settings), settings, 0, lambda: model.now)
        (home := Home(tmp_path / "home")).make()
        swarm = ListedSwarm(peers=peers)
        end = RunEnd(settings, 0.0, is_own_swarm=True)
        Training(loop, settings, home, swarm, lambda: tasks, lines.append, end).run(
            Checkpoints(home.checkpoints).latest()
        )
        checks = {line.round: line.heldout for line in lines if line.heldout is not None}
        return SimpleNamespace(
            model=model, lines=lines, checks=checks, home=home, saved=Checkpoints(home.checkpoints).latest()
        )

    return run


@pytest.mark.parametrize("cost", [0.5, 8, 40])
@pytest.mark.parametrize("limit", [math.inf, 1200])
def test_checks_begin_within_a_minute_and_take_at_most_a_tenth_of_the_time(cost, limit):
    schedule, times = CheckSchedule(limit), []
    while schedule.seconds < 1200:
        schedule.add_round(5)
        if schedule.is_due:
            times.append(schedule.seconds)
            schedule.add_check(cost)
    assert times[0] == 45 and len(times) >= 2
    assert schedule.checking + (cost if limit == 1200 else 0) <= 0.1 * schedule.seconds


def test_minutes_include_a_last_check_of_the_newest_weights(train):
    run = train(lambda weights: weights / 40, minutes=5)
    assert 280 < run.model.now <= 300 and max(run.checks) == len(run.lines) == run.saved.weights()[1]
    assert sum(line.seconds_checking for line in run.lines) <= 30


def test_checks_ask_rows_that_are_neither_trained_on_nor_from_the_test_file(train):
    run = train(lambda weights: weights / 40, epochs=2)
    assert len(run.model.checked) == 64 and run.model.trained == set(range(640)) - run.model.checked
    assert sum(line.answers_used for line in run.lines) == 2 * (640 - 64)
    assert train(lambda _: 1, epochs=2).lines == []
    assert train(lambda _: 1, "boxed", epochs=1).lines  # other rules are counted anew


def test_a_run_that_has_stopped_improving_ends_and_its_best_weights_are_the_result(train):
    run = train(lambda weights: min(weights / 20, 0.8) if weights < 25 else 0.75)
    best = max(run.checks, key=lambda round: (run.checks[round], round))
    assert len(run.lines) < 80 and 16 <= best < 25
    assert [run.saved.weights(which)[1] for which in ("result", "best", "last")] == [
        best,
        best,
        len(run.lines),
    ]
    assert all(line.answers_used for line in run.lines)  # one-line answers never give way to RL

    unchecked = train(lambda _: 1, rounds=len(run.lines) + 1, eval_every=0)
    assert unchecked.saved.weights()[1] == len(run.lines) + 1


@pytest.mark.parametrize(
    "given", [{"peers": 1, "minutes": 30}, {"patience": 0, "minutes": 30}, {"rounds": 150}], ids=str
)
def test_a_node_with_peers_or_a_set_length_does_not_stop_early(train, given):
    assert train(lambda _: 0.5, **given).model.now > 1500


def test_worked_solutions_give_way_to_rl_from_the_best_weights(train):
    run = train(lambda weights: min(weights / 20, 0.5) if weights < 15 else 0.48, "boxed", rounds=60)
    switch = max(line.round for line in run.lines if line.answers_used)
    assert 25 < switch < 50 and 10 <= run.lines[switch - 1].rolled_back_to < 15
    assert all(line.groups_local for line in run.lines[switch:])
    assert not any(line.groups_local for line in run.lines[:switch])


def test_answers_that_harm_a_good_model_are_undone(train, told):
    run = train(lambda weights: 0.9 if weights == 0 else 0.3, rounds=12)
    assert "Measuring the starting model" in told.text and run.home.baseline_file.exists()
    undone = next(line.round for line in run.lines if line.rolled_back_to == 0)
    assert undone == sorted(run.checks)[1] and not any(line.answers_used for line in run.lines[undone:])


@pytest.mark.parametrize(("minutes", "is_measured"), [(5, False), (90, True)])
def test_a_starting_model_that_may_write_at_length_is_measured_only_in_a_long_run(
    train, minutes, is_measured
):
    run = train(lambda weights: weights / 600, "boxed", minutes=minutes, max_new_tokens=256, patience=0)
    assert run.home.baseline_file.exists() == is_measured


def test_a_starting_model_that_cannot_give_the_answers_is_not_measured(train):
    run = train(lambda weights: weights / 40, logprob=-20.0, minutes=2)
    assert run.checks and not run.home.baseline_file.exists()


def test_epochs_need_files(task_set):
    with pytest.raises(SwarmnodeError, match="passes over task files"):
        RunEnd(Settings(epochs=1)).require_files(task_set("calendar"))
