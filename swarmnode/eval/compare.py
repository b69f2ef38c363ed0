"""Compares a model with the one that its run started from, on held-out questions or every row of a file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, cast

from swarmnode.config.settings import Settings
from swarmnode.envs.file_task import FileTask
from swarmnode.envs.taskset import TaskSet
from swarmnode.errors import SwarmnodeError
from swarmnode.eval.base_replies import BaseReplies
from swarmnode.eval.heldout import Accuracy, Comparison, Scores, pass_at, summarise
from swarmnode.eval.labels import LabelReport, given_answer, label_reports
from swarmnode.eval.questions import choose_questions
from swarmnode.eval.weights import in_batches, weights_to_ask
from swarmnode.inference.rollout import rollout
from swarmnode.model.adapter_source import locate_adapter
from swarmnode.model.planning.workload import Workload
from swarmnode.progress import working
from swarmnode.storage.checkpoints import Checkpoints, WhichWeights
from swarmnode.storage.files import FORMAT, json_line
from swarmnode.storage.home import Home
from swarmnode.storage.output import drafting, require_new
from swarmnode.types import Question, SampledGroup, Sampler

if TYPE_CHECKING:
    from swarmnode.trainer.policy import ModelPolicy

log = logging.getLogger(__name__)

Answers = dict[str, list[SampledGroup]]  # for "sampled" and "greedy", each question's group


class Evaluation(Comparison):
    format: int
    model: str
    round: int
    started_from: str | None  # what "base" was; None if a model was measured alone, and has no "base" figures
    pass_at: dict[str, dict[str, Accuracy]]  # `pass_at`, `cut_off`, `unanswered`: by "base" and "trained"
    cut_off: dict[str, float]
    unanswered: dict[str, float]
    by_label: dict[str, LabelReport]  # by task, for greedy replies
    skipped: int
    trained_on: int


@dataclass(frozen=True)
class EvalOptions:
    questions: int = 50
    samples: int = 4
    every_row: bool = False
    greedy: bool = False
    save: Path | None = None
    which: WhichWeights = "result"
    adapter: str | None = None  # it, or else `model`, is measured in place of the home's weights
    model: str | None = None


def compare_with_base(settings: Settings, asking: EvalOptions) -> Evaluation:
    if min(asking.questions, asking.samples) < 1:
        raise SwarmnodeError("--questions and --group-size must each be at least 1.")
    if asking.save and (asking.save.exists() or not asking.save.parent.is_dir()):
        raise SwarmnodeError(
            f"--save needs a new file in a folder that exists, and {asking.save} is not one."
        )
    if asking.save:
        require_new(asking.save.parent, [asking.save.name])
    if settings.test_tasks:
        asking = replace(asking, every_row=True)
        if not settings.tasks:
            settings = settings.model_copy(update={"tasks": settings.test_tasks, "test_tasks": ()})
    home, samples = Home(settings.home), 1 if asking.greedy else asking.samples
    weights = weights_to_ask(home, asking.adapter, asking.model, asking.which)
    profile, is_own = home.profile(), isinstance(weights.origin, Checkpoints)
    tasks, questions, trained_on = choose_questions(
        settings,
        home,
        None if asking.every_row else asking.questions,
        None if is_own else weights.prompting(),
    )
    limit = settings.max_new_tokens or (profile.max_new_tokens if profile else None)
    settings = settings.model_copy(update={"max_new_tokens": limit, "group_size": min(samples, 2)})
    work = Workload.of(settings, tasks.manifest, max(map(tasks.prompt_length, questions)), tasks.max_turns)
    policy = weights.load_base(settings, work)

    def ask(model: str, sampler: Sampler = policy.sampler) -> Answers:
        kind = "questions" if asking.every_row else "held-out questions"
        log.info("Putting %d %s to %s.", len(questions), kind, model)
        modes = {"greedy": 1} if asking.greedy else {"sampled": samples, "greedy": 1}
        answers: Answers = {mode: [] for mode in modes}
        with working("Answering", len(questions) * sum(modes.values()), "replies") as answering:
            for mode, count in modes.items():
                for seed, batch in enumerate(in_batches(questions, policy, count, mode == "greedy")):
                    answers[mode] += rollout(sampler, tasks, batch, count, limit, seed, mode == "greedy")
                    answering.advance(len(batch) * count)
        return answers

    started_from, round = None, None
    if weights.origin is None:
        models = dict.fromkeys(("base", "trained"), ask(weights.source.name))
    else:
        started_from = (_load_start(home, policy) if is_own else None) or "the base model"
        # Episodes of several turns are played afresh, on one cache.
        kept = BaseReplies(policy, home.base_replies) if profile and tasks.max_turns == 1 else None
        models = dict.fromkeys(("base", "trained"), ask(started_from, kept or policy.sampler))
        if kept:
            kept.save()
            if kept.reused:
                log.info("Its replies were kept from an earlier `eval`.")
        round = weights.apply(policy)
        if is_own and round is None:
            log.warning("There is no checkpoint yet, so the trained model is the base model.")
        else:
            other = "the adapter" if asking.adapter else "the team's best model"
            models["trained"] = ask(f"the model of round {round}" if is_own else other)
    if asking.save:
        _save(models if started_from else {"trained": models["trained"]}, tasks, asking.save)
    skipped, scored = _scored(models)
    first = {
        name: [next(iter(answers.values()))[place] for place in scored] for name, answers in models.items()
    }
    episodes = {
        name: [episode for group in groups for episode in group.episodes] for name, groups in first.items()
    }

    def scores(answers: Answers) -> Scores:
        return {mode: [fmean(groups[place].rewards) for place in scored] for mode, groups in answers.items()}

    has_successes = all(tasks.has_successes(question.task) for question in questions)
    result: Evaluation = {
        "format": FORMAT,
        "model": weights.source.name,
        "round": round or 0,
        "started_from": started_from,
        **summarise([questions[place] for place in scored], samples, *map(scores, models.values())),
        "pass_at": {name: pass_at(groups, samples) for name, groups in first.items() if has_successes},
        "cut_off": {name: fmean(episode.truncated for episode in found) for name, found in episodes.items()},
        "unanswered": {
            name: fmean(
                not episode.truncated
                and tasks.task(episode.question.task).has_plain_answers
                and not given_answer(episode, tasks)
                for episode in found
            )
            for name, found in episodes.items()
        },
        "by_label": label_reports(tasks, *([one["greedy"][at] for at in scored] for one in models.values())),
        "skipped": skipped,
        "trained_on": trained_on,
    }
    return result if started_from else _without_base(result)


def _load_start(home: Home, policy: "ModelPolicy") -> str | None:
    """Loads the adapter that the home's run started from, and returns its name. None if it had none."""
    if not (given := home.trained_profile().from_adapter):
        return None
    if not home.starting_adapter.is_dir():
        log.warning(
            "This home kept no copy of %s, which it started from. The gain includes that adapter's.", given
        )
        return None
    policy.start_from(locate_adapter(str(home.starting_adapter)))
    return f"the starting adapter {given}"


def _without_base(result: Evaluation) -> Evaluation:
    """Removes the comparison from the result of a model that was measured alone."""
    blocks = result["overall"], *result["tasks"].values(), *result["levels"].values()
    labels = (score for report in result["by_label"].values() for score in report["labels"].values())
    for figures in (result, result["pass_at"], result["cut_off"], result["unanswered"], *blocks, *labels):
        for key in ("base", "gain"):
            cast(dict[str, object], figures).pop(key, None)
    return result


def _scored(models: dict[str, Answers]) -> tuple[int, Sequence[int]]:
    """Returns (how many questions were too long, the indices of questions scored in every model and mode)."""
    tries = list(zip(*(groups for answers in models.values() for groups in answers.values()), strict=True))
    skipped = sum(groups[0].skipped for groups in tries)
    scored = [place for place, groups in enumerate(tries) if all(group.episodes for group in groups)]
    if skipped == len(tries):
        raise SwarmnodeError("Every question is too long for this model. Lower --max-new-tokens.")
    if not scored:
        raise SwarmnodeError("No held-out question could be scored. Repair the task's scorer.")
    if skipped:
        log.warning("%d questions are too long for this model, and are left out.", skipped)
    if unscored := len(tries) - skipped - len(scored):
        log.warning("%d questions could not be scored, and are left out.", unscored)
    return skipped, scored


def _save(models: dict[str, Answers], tasks: TaskSet, path: Path) -> None:
    def about(question: Question) -> dict[str, object]:
        fields = {
            "task": question.task,
            "row": question.seed,
            "question": question.text,
            "answer": question.answer,
        }
        if isinstance(task := tasks.task(question.task), FileTask):
            fields["file"], fields["row"] = task.source_row(question)
        return fields

    lines = (
        {"model": name, "mode": mode, **about(episode.question)}
        | {"completion": [turn.text for turn in episode.turns] if len(episode.turns) > 1 else episode.text}
        | {"finished": episode.turns[-1].finished, "reward": episode.reward}
        for name, answers in models.items()
        for mode, groups in answers.items()
        for group in groups
        for episode in group.episodes
    )
    with drafting(path.parent) as draft:
        (draft / path.name).write_bytes(b"".join(map(json_line, lines)))
