"""`swarmnode tasks check`: whether tasks are sound, and whether a model can learn from them."""

import logging
from statistics import fmean

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import open_named_tasks
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.heldout import mean_reward
from swarmnode.eval.survey import TaskReport, TaskSample, has_full_marks, is_gameable, survey
from swarmnode.eval.weights import load_for_answering
from swarmnode.inference.rollout import rollout
from swarmnode.model.planning.workload import Workload
from swarmnode.model.source import locate
from swarmnode.progress import working
from swarmnode.storage.blobs import BlobStore
from swarmnode.swarm.organising.rules import describe_answers, manifest_for

log = logging.getLogger(__name__)

_FEWEST_USEFUL = 0.1
_HIGHEST_PASS_RATE = 0.9


def check_tasks(settings: Settings, store: BlobStore, questions: int) -> TaskReport:
    """Checks `settings.tasks`. If `settings.model` is set, also asks that model `questions` questions."""
    samples = [
        TaskSample.of(entry, task) for entry, task in open_named_tasks(settings.tasks, settings, store)
    ]
    entries = [sample.entry for sample in samples]
    rules = settings.rules() | {"max_new_tokens": settings.max_new_tokens}
    tasks = TaskSet(manifest_for("check", bytes(16), entries, rules, store), (), store)
    log.info("%s", describe_answers(tasks.manifest))
    tasks.require_judge()
    with working("Checking the tasks"):
        report = survey(samples, TaskSet(tasks.manifest, (), store, for_training=False))
    if not settings.model:
        return report
    for name, advice in tasks.missing.items():
        raise SwarmnodeError(f"No model can train on {name}: {advice}.")
    drawn = tasks.draw(Dice("check"), questions)
    work = Workload.of(settings, tasks.manifest, max(map(tasks.prompt_length, drawn)), tasks.max_turns)
    sampler = load_for_answering(locate(str(settings.model)), settings, work).sampler
    log.info("Asking %d questions, %d times each.", questions, settings.group_size)
    with working("Answering"):
        groups = rollout(sampler, tasks, drawn, settings.group_size, settings.max_new_tokens, seed=0)
    if mean_reward(groups) is None and any(group.unscored for group in groups):
        raise SwarmnodeError("None of the model's answers could be scored.", "See the warnings above.")
    report["pass_rate"] = mean_reward(groups) or 0.0
    report["useful_groups"] = fmean(not group.zero_variance for group in groups)
    report["verdict"] = verdict(report)
    if report["verdict"] in ("too easy", "too hard"):
        report["faults"].append(report["verdict"])
    return report


def verdict(report: TaskReport) -> str:
    if is_gameable(report):
        return "gameable"
    if not has_full_marks(report):
        return "too hard" if report["useful_groups"] < _FEWEST_USEFUL else "suitable"
    if report["useful_groups"] < _FEWEST_USEFUL or report["pass_rate"] > _HIGHEST_PASS_RATE:
        return "too easy" if report["pass_rate"] > 0.5 else "too hard"
    return "suitable"
