"""Which questions `swarmnode eval` asks, and under which rules."""

import logging

from swarmnode.config.models import PROMPT_RULES, SwarmSettings
from swarmnode.config.user_input import flag
from swarmnode.envs.catalog import open_named_tasks
from swarmnode.envs.held_out import question_key
from swarmnode.envs.prompting import Prompting
from swarmnode.envs.task_rules import differing_task_rules
from swarmnode.envs.taskset import TaskSet, usable_tasks
from swarmnode.errors import SwarmnodeError
from swarmnode.protocol.manifest import Manifest
from swarmnode.storage.home import Home
from swarmnode.storage.trained_questions import TrainedQuestions
from swarmnode.swarm.organising.consent import allow_code_and_judge
from swarmnode.swarm.organising.file_flags import files_among, recall_file_flags
from swarmnode.swarm.organising.own_tasks import needs_new_tasks, still_offered
from swarmnode.swarm.organising.rules import manifest_for
from swarmnode.swarm.swarm_files import SwarmFiles
from swarmnode.types import Question

log = logging.getLogger(__name__)


def choose_questions(
    settings: SwarmSettings, home: Home, count: int | None, prompting: Prompting | None = None
) -> tuple[TaskSet, list[Question], int]:
    """Returns (tasks, questions, how many of the questions this home may have trained on).

    The questions are `count` held-out questions of each task, or every row if `count` is None. They are asked
    as `prompting` says, or else as in the home's swarm.
    """
    settings = recall_file_flags(settings, home, files_among(settings.tasks), "test")
    profile, membership = home.profile(), home.membership()
    files = SwarmFiles(home, known.invite) if (known := profile or membership) else None
    if files is None or not (profile or files.team.best_file.exists()):  # a team's seed has no profile
        return *_without_a_swarm(settings, home, count, prompting), 0
    if (swarm := files.manifest()) is None:
        raise SwarmnodeError(
            f"{home.path} has lost its swarm's manifest. Run {home.command('join')} to fetch it again."
        )
    if prompting:
        swarm = swarm.model_copy(update=prompting.model_dump(include={*PROMPT_RULES, "max_new_tokens"}))
    selection = settings.tasks or still_offered(profile.tasks if profile else (), swarm)
    allow_code_and_judge(settings, home)
    if needs_new_tasks(selection, swarm) or (settings.tasks and differing_task_rules(settings, swarm.tasks)):
        earlier = () if count is None else swarm.tasks  # with --all, a named file's own rows are asked
        entries = tuple(entry for entry, _ in open_named_tasks(selection, settings, home.store, earlier))
        tasks = TaskSet(
            _with_prompt_flags(swarm.model_copy(update={"tasks": entries}), settings, home),
            (),
            home.store,
            for_training=False,
        )
    else:
        if differing := differing_task_rules(settings, swarm.tasks):
            raise SwarmnodeError(f"{flag(differing[0])} belongs to the tasks. Name those with --tasks.")
        manifest = _with_prompt_flags(swarm, settings, home) if settings.rules() else swarm
        tasks = usable_tasks(manifest, selection, 0, home.store)
    tasks.require_judge()
    tasks.trained_on = seen = _SeenInTraining(TaskSet(swarm, (), home.store), home)
    questions = _every_row(tasks) if count is None else _held_out(tasks, count)
    if trained_on := len({question.hash for question in questions if question_key(question.text) in seen}):
        message = (
            "%d of these %d questions are training rows of this home's swarm, so the result is flattered."
        )
        log.warning(message, trained_on, len(questions))
    return tasks, questions, trained_on


def _without_a_swarm(
    settings: SwarmSettings, home: Home, count: int | None, prompting: Prompting | None
) -> tuple[TaskSet, list[Question]]:
    """The tasks that the user names, for a model that was not trained in this home."""
    if not settings.tasks:
        raise SwarmnodeError(
            "There are no questions to ask.", "Name a file with --test-tasks, or a node's --home."
        )
    allow_code_and_judge(settings, home)
    home.make()
    entries = [entry for entry, _ in open_named_tasks(settings.tasks, settings, home.store)]
    rules = prompting.model_dump(include={*PROMPT_RULES, "max_new_tokens"}) if prompting else {}
    manifest = manifest_for("eval", bytes(16), entries, rules | settings.rules(), home.store)
    tasks = TaskSet(manifest, (), home.store, for_training=False)
    tasks.require_judge()
    return tasks, _every_row(tasks) if count is None else _held_out(tasks, count)


class _SeenInTraining:
    """The keys of the swarm's training rows, and of every question that this home has trained on."""

    def __init__(self, swarm: TaskSet, home: Home) -> None:
        self._earlier = TrainedQuestions(home.path)
        keys = {question_key(row.text) for task in swarm.files() for row in task.rows_spread_evenly()}
        self._rows = keys - swarm.held_out_keys

    def __contains__(self, key: object) -> bool:
        return key in self._rows or key in self._earlier


def _with_prompt_flags(swarm: Manifest, settings: SwarmSettings, home: Home) -> Manifest:
    """The swarm's manifest with the user's prompt flags applied. Other rules stay as in training."""
    rules = {key: getattr(swarm, key) for key in PROMPT_RULES} | settings.rules()
    return manifest_for(swarm.name, swarm.salt, swarm.tasks, rules, home.store)


def _every_row(tasks: TaskSet) -> list[Question]:
    if not tasks.has_only_files:
        raise SwarmnodeError(
            "--all asks every row of a file, and a generated task has no rows. Give --test-tasks FILE."
        )
    return [
        row
        for task in tasks.files()
        for row in sorted(task.rows_spread_evenly(of_test=True), key=lambda row: row.seed)
    ]


def _held_out(tasks: TaskSet, count: int) -> list[Question]:
    if not (questions := tasks.held_out(count)):
        raise SwarmnodeError(
            "These tasks have no held-out question that this home has not trained on. "
            "One row in ten is held out: add rows."
        )
    if len(questions) < count * len(tasks.drawn) and tasks.files():
        log.warning("Only %d questions are held out. --all asks every row of a file.", len(questions))
    return questions
