"""`swarmnode tasks check`: whether tasks are sound, and whether a model can learn from them."""

import logging
from statistics import fmean
from typing import Any

from swarmnode.config.settings import Settings
from swarmnode.envs.catalog import compose, gather
from swarmnode.envs.dice import Dice
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.survey import TaskSample, is_gameable, survey
from swarmnode.model.source import locate
from swarmnode.node.round import attempt
from swarmnode.node.setup import load_policy
from swarmnode.protocol.manifest import FormatName
from swarmnode.storage.blobs import BlobStore

log = logging.getLogger(__name__)

_FEWEST_USEFUL = 0.1
_HIGHEST_PASS_RATE = 0.9


def check_tasks(
    settings: Settings, store: BlobStore, answer_format: FormatName, questions: int
) -> dict[str, Any]:
    """The report on `settings.tasks`. With `settings.model`, that model is asked `questions` of them."""
    specimens = [TaskSample.of(entry, task) for entry, task in gather(settings.tasks, settings, store)]
    entries = [specimen.entry for specimen in specimens]
    tasks = TaskSet(compose("check", bytes(16), entries, answer_format, settings.max_new_tokens), (), store)
    report = survey(specimens, tasks.format)
    if not settings.model:
        return report
    for name, advice in tasks.missing.items():
        raise SwarmnodeError(f"No model can train on {name}: {advice}.")
    drawn = tasks.draw(Dice("check"), questions)
    settings = settings.model_copy(update={"sampler": "builtin"})
    longest = max(len(question.text) for question in drawn)
    _, policy = load_policy(locate(str(settings.model)), settings, tasks.manifest, 0, log.info, longest)
    log.info("Asking %d questions, %d times each.", questions, settings.group_size)
    lessons = attempt(policy, tasks, drawn, settings.group_size, settings.max_new_tokens, seed=0)
    report["pass_rate"] = fmean(reward for lesson in lessons for reward in lesson.rewards)
    report["useful_groups"] = fmean(not lesson.flat for lesson in lessons)
    return report | {"verdict": verdict(report)}


def verdict(report: dict[str, Any]) -> str:
    if is_gameable(report):
        return "gameable"
    if report["useful_groups"] < _FEWEST_USEFUL or report["pass_rate"] > _HIGHEST_PASS_RATE:
        return "too easy" if report["pass_rate"] > 0.5 else "too hard"
    return "suitable"
